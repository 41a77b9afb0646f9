use seawall_cache::CacheConfig;
use tokio::time::advance;

use crate::rig::*;

/// Checks that a response is reused until `lifetime` has passed, and no longer.
async fn assert_lives(rig: Rig, lifetime: u64) {
    rig.get(&[]).await;
    advance(secs(lifetime) - MS).await;
    assert!(rig.get(&[]).await.is_hit(), "stale before {lifetime} s");
    advance(MS).await;
    assert!(!rig.get(&[]).await.is_hit(), "fresh at {lifetime} s");
}

#[tokio::test(start_paused = true)]
async fn the_most_specific_statement_sets_the_lifetime() {
    let (now, later) =
        (("date", "Fri, 01 Jan 2100 00:00:00 GMT"), ("expires", "Fri, 01 Jan 2100 00:00:30 GMT"));
    assert_lives(Rig::saying(&[now, later]), 30).await;
    assert_lives(
        Rig::saying(&[now, ("expires", "MONDAY, 01-jan-69 00:00:00 gmt"), cc("MAX-AGE=\"10\"")]),
        10,
    )
    .await;
    assert_lives(Rig::saying(&[now, ("expires", "fri, 01 JAN 2100 00:00:09 gmt")]), 9).await;
    assert_lives(Rig::saying(&[now, later, cc("max-age=10"), cc("s-maxage=20")]), 20).await;
    assert_lives(Rig::saying(&[cc("max-age=10, max-age=5, max-age=7")]), 5).await;
    assert_lives(Rig::saying(&[cc(r#"x="a\", max-age=1", max-age=8"#)]), 8).await;
    let private = CacheConfig::default().private(true);
    assert_lives(Rig::with(private, &[cc("max-age=10, s-maxage=20")]), 10).await;
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_that_cannot_be_read_is_zero_even_with_a_ttl() {
    for header in [
        cc("max-age=-1"),
        cc("max-age=ten"),
        cc("max-age"),
        ("expires", "0"),
        cc("no-cache"),
        ("pragma", "no-cache"),
    ] {
        assert!(
            !Rig::with(CacheConfig::default().ttl(secs(60)), &[header]).reuses(&[], &[]).await,
            "{header:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn huge_lifetimes_do_not_overflow() {
    assert_lives(Rig::saying(&[cc("max-age=99999999999999999999999")]), 1 << 31).await;
    let config = CacheConfig::default()
        .ttl(std::time::Duration::MAX)
        .stale_if_error(std::time::Duration::MAX);
    assert!(Rig::with(config, &[("age", "5")]).reuses(&[], &[]).await);
}

#[tokio::test(start_paused = true)]
async fn age_counts_time_upstream_in_transit_and_here() {
    let rig = Rig::slow(CacheConfig::default(), secs(2), 200, &[FRESH, ("age", "10")]);
    rig.get(&[]).await;
    advance(secs(5)).await;
    assert_eq!(rig.get(&[]).await.header("age"), Some("17"));
    assert_lives(Rig::saying(&[FRESH, ("age", "45")]), 15).await;
    assert!(!Rig::saying(&[FRESH, ("date", &date(-61))]).reuses(&[], &[]).await);
}

#[tokio::test(start_paused = true)]
async fn a_ttl_runs_from_arrival_whatever_the_wall_clocks_say() {
    for offset in [-3600, 0, 3600] {
        let config = CacheConfig::default().ttl(secs(1800));
        assert_lives(Rig::with(config, &[("date", &date(offset))]), 1800).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_ttl_gives_way_to_the_responses_own_word() {
    assert_lives(Rig::with(CacheConfig::default().ttl(secs(600)), &[FRESH]), 60).await;
}

#[tokio::test(start_paused = true)]
async fn a_ttl_of_zero_stores_nothing() {
    let rig = Rig::with(CacheConfig::default().ttl(secs(0)), &[]);
    rig.get(&[]).await;
    assert_eq!(rig.events(), ["miss"]);
}

#[tokio::test(start_paused = true)]
async fn the_heuristic_is_a_tenth_of_the_time_since_the_last_change_up_to_a_limit() {
    let now = ("date", "Fri, 01 Jan 2100 00:10:00 GMT");
    assert_lives(Rig::saying(&[now, ("last-modified", "Fri, 01 Jan 2100 00:00:00 GMT")]), 60).await;
    assert_lives(Rig::saying(&[now, ("last-modified", &date(0))]), 300).await;
    assert!(!Rig::saying(&[]).reuses(&[], &[]).await);
}

#[tokio::test(start_paused = true)]
async fn a_request_can_ask_for_fresher_or_accept_staler() {
    for (age, header, is_hit) in [
        (10, cc("max-age=10"), true),
        (10, cc("max-age=9"), false),
        (0, cc("max-age=0"), false),
        (10, cc("min-fresh=50"), true),
        (10, cc("min-fresh=51"), false),
        (10, cc("no-cache"), false),
        (10, cc("no-store"), false),
        (10, ("pragma", "no-cache"), false),
        (70, cc("max-stale=10"), true),
        (70, cc("max-stale=9"), false),
        (999, cc("max-stale"), true),
    ] {
        let rig = Rig::saying(&[FRESH]);
        rig.get(&[]).await;
        advance(secs(age)).await;
        assert_eq!(rig.get(&[header]).await.is_hit(), is_hit, "{header:?} at {age} s");
    }
    let deaf = Rig::with(CacheConfig::default().request_directives(false), &[FRESH]);
    assert!(deaf.reuses(&[cc("no-store")], &[cc("no-cache")]).await);
}

#[tokio::test(start_paused = true)]
async fn only_if_cached_never_reaches_the_upstream() {
    let rig = Rig::saying(&[FRESH]);
    assert_eq!(rig.get(&[cc("only-if-cached")]).await.head.status, 504);
    assert_eq!(rig.calls(), 0);
    assert!(rig.reuses(&[], &[cc("only-if-cached")]).await);
}

#[tokio::test(start_paused = true)]
async fn cache_status_says_what_happened_after_any_cache_further_in() {
    let rig = Rig::saying(&[FRESH, ("cache-status", "cdn; hit")]);
    let ours = |got: Got| {
        let lines: Vec<_> = got.head.headers.get_all("cache-status").iter().cloned().collect();
        assert_eq!((lines.len(), &lines[0]), (2, &"cdn; hit".parse().unwrap()));
        lines[1].clone()
    };
    assert_eq!(ours(rig.get(&[]).await), "seawall; fwd=miss; stored");
    assert_eq!(ours(rig.get(&[]).await), "seawall; hit");
    assert_eq!(ours(rig.get(&[cc("no-cache")]).await), "seawall; fwd=request; stored");
    assert_eq!(ours(rig.get(&[cc("no-store")]).await), "seawall; fwd=bypass");
    advance(secs(63)).await;
    assert_eq!(ours(rig.get(&[cc("max-stale")]).await), "seawall; hit; ttl=-3");
    assert_eq!(ours(rig.get(&[]).await), "seawall; fwd=stale; stored");
    assert_eq!(ours(rig.at("PUT", "/").await), "seawall; fwd=method");
}
