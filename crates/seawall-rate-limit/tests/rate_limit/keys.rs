use std::net::SocketAddr;

use seawall_core::Key;

use super::*;

fn keyed(key: &str) -> RateLimitConfig {
    limit(1, 1000).key(key.parse::<Key>().unwrap())
}

async fn passes(layer: &RateLimitLayer, tenant: impl ToString) -> bool {
    let request = Request::get("/").header("x-tenant", tenant.to_string());
    send(layer, request.body(()).unwrap()).await.is_ok()
}

async fn passes_from(layer: &RateLimitLayer, peer: &str, forwarded: &[&str]) -> bool {
    let request = Request::get("/").extension(SocketAddr::new(peer.parse().unwrap(), 4000));
    let request =
        forwarded.iter().fold(request, |request, line| request.header("x-forwarded-for", *line));
    send(layer, request.body(()).unwrap()).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_limit_and_calls_without_one_share_another() {
    let layer = keyed("header:x-tenant").build().unwrap();
    assert!(passes(&layer, "a").await && passes(&layer, "b").await && !passes(&layer, "a").await);
    assert_eq!(drain(&layer).await, 1);
}

#[tokio::test(start_paused = true)]
async fn keys_stay_bounded_and_newcomers_are_not_locked_out() {
    let layer = keyed("header:x-tenant").max_keys(100).build().unwrap();
    for tenant in 0..20_000 {
        assert!(passes(&layer, tenant).await);
    }
    assert_eq!(layer.snapshot().keys, 100);
}

#[tokio::test(start_paused = true)]
async fn an_idle_key_is_forgotten_before_one_that_is_at_its_limit() {
    let layer = keyed("header:x-tenant").max_keys(2).build().unwrap();
    assert!(passes(&layer, "busy").await && passes(&layer, "idle").await);
    sleep(ms(1000)).await;
    assert!(passes(&layer, "busy").await && passes(&layer, "new").await);
    assert!(!passes(&layer, "busy").await);
}

#[tokio::test(start_paused = true)]
async fn a_peer_is_one_key_whatever_it_forwards_and_however_it_is_written() {
    let layer = keyed("peer").build().unwrap();
    assert!(passes_from(&layer, "192.0.2.1", &["198.51.100.1"]).await);
    assert!(!passes_from(&layer, "::ffff:192.0.2.1", &["198.51.100.2"]).await);
    assert!(passes_from(&layer, "2001:db8::1", &[]).await);
    assert!(!passes_from(&layer, "2001:db8::2", &[]).await);
    assert!(passes_from(&layer, "2001:db8:0:1::1", &[]).await);
}

#[tokio::test(start_paused = true)]
async fn behind_proxies_the_key_is_read_from_the_right() {
    let layer = keyed("peer:10.0.0.0/8").build().unwrap();
    assert!(passes_from(&layer, "10.0.0.1", &["198.51.100.1, 192.0.2.1", "10.0.0.2"]).await);
    assert!(!passes_from(&layer, "10.0.0.1", &["198.51.100.2", "192.0.2.1"]).await);
    assert!(passes_from(&layer, "10.0.0.1", &["192.0.2.2"]).await);
}

/// Has each of `tenants` call in turn, `rounds` times, and counts the calls that pass.
async fn cycle(layer: &RateLimitLayer, tenants: u32, rounds: u32) -> u32 {
    let mut passed = 0;
    for _ in 0..rounds {
        for tenant in 0..tenants {
            passed += u32::from(passes(layer, tenant).await);
        }
        sleep(ms(1)).await;
    }
    passed
}

#[tokio::test(start_paused = true)]
async fn a_hundred_thousand_callers_each_have_their_limit() {
    let layer = keyed("header:x-tenant").build().unwrap();
    assert_eq!(cycle(&layer, 100_000, 2).await, 100_000);
}

#[tokio::test(start_paused = true)]
async fn past_the_bound_only_the_excess_of_keys_escapes_the_limit() {
    for (rate, tenants) in [(5, 1200), (1, 1200), (5, 3000)] {
        let layer = keyed("header:x-tenant").rate(rate).max_keys(1000).build().unwrap();
        // A tenth of the places may go to newcomers.
        let most = 900 * rate + (tenants - 900) * 20;
        let passed = cycle(&layer, tenants, 20).await;
        assert!(passed <= most, "{tenants} tenants at {rate}: {passed} passed");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_being_limited_outlasts_a_flood_of_new_ones() {
    for rate in [1, 5] {
        let layer = keyed("header:x-tenant").rate(rate).max_keys(100).build().unwrap();
        cycle(&layer, 200, 1).await;
        while passes(&layer, "greedy").await {}
        for tenant in 200..5000 {
            assert!(passes(&layer, tenant).await);
        }
        assert!(!passes(&layer, "greedy").await, "at {rate}");
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_have_left_make_room_before_the_map_grows_to_its_bound() {
    let layer = keyed("header:x-tenant").build().unwrap();
    for tenant in 0..30_000 {
        assert!(passes(&layer, tenant).await);
        tokio::time::advance(ms(1)).await;
    }
    assert!(layer.snapshot().keys < 20_000);
}

#[tokio::test(start_paused = true)]
async fn the_waiters_of_all_keys_have_a_bound() {
    let layer = keyed("header:x-tenant").max_wait(Duration::MAX).build().unwrap();
    let from = |tenant: u32| Request::get("/").header("x-tenant", tenant).body(()).unwrap();
    let _calls: Vec<_> = (0..80_000).map(|call| send(&layer, from(call % 8))).collect();
    assert!((50_000..=65_536).contains(&layer.snapshot().waiting));
}
