//! No caller gets another's response.

use seawall_cache::{CacheConfig, CacheScope};
use seawall_core::Key;

use crate::rig::*;

fn ttl() -> CacheConfig {
    CacheConfig::default().ttl(secs(60))
}

#[tokio::test(start_paused = true)]
async fn a_response_to_credentials_is_shared_only_if_it_says_so() {
    // The header, what the response adds to `max-age`, and whether the same caller and another reuse it.
    for (name, extra, same, other) in [
        ("authorization", "", false, false),
        ("authorization", "public", true, true),
        ("authorization", "s-maxage=60", true, true),
        ("authorization", "must-revalidate", true, true),
        ("cookie", "", true, false),
        ("cookie", "must-revalidate", true, false),
        ("cookie", "public", true, true),
        ("x-api-key", "", true, false),
        ("proxy-authorization", "", true, false),
    ] {
        let rig = || Rig::saying(&[FRESH, cc(extra)]);
        assert_eq!(rig().reuses(&[(name, "a")], &[(name, "a")]).await, same, "{name} {extra}");
        assert_eq!(rig().reuses(&[(name, "a")], &[(name, "b")]).await, other, "{name} {extra}");
        assert_eq!(rig().reuses(&[(name, "a")], &[]).await, other, "{name} {extra}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_marked_sensitive_is_a_credential() {
    let rig = Rig::saying(&[FRESH]);
    let mut secret = request("GET", "/", &[("x-request-id", "a")]);
    secret.headers_mut().values_mut().for_each(|value| value.set_sensitive(true));
    rig.send(secret).await.unwrap();
    assert!(!rig.get(&[]).await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn a_private_cache_keeps_private_responses_for_the_same_credentials() {
    let rig = Rig::with(CacheConfig::default().private(true), &[cc("private, max-age=60")]);
    assert!(rig.reuses(&[("authorization", "a")], &[("authorization", "a")]).await);
    assert!(!rig.get(&[("authorization", "b")]).await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn with_inferred_freshness_any_unknown_header_tells_callers_apart() {
    let old = date(-86_400);
    for rig in [
        Rig::with(ttl(), &[]),
        Rig::with(ttl(), &[cc("public")]),
        Rig::saying(&[("last-modified", &old)]),
    ] {
        let (a, b) = (("x-whatever", "a"), ("x-whatever", "b"));
        assert!(!rig.reuses(&[a], &[b]).await);
        assert!(!rig.get(&[]).await.is_hit());
        assert!(!rig.get(&[a, b]).await.is_hit());
        assert_eq!(rig.get(&[a, ("traceparent", "1"), ("x-request-id", "2")]).await.body, "1");
        assert!(rig.reuses(&[a, ("accept", "x")], &[("accept", "x"), a]).await);
    }
}

#[tokio::test(start_paused = true)]
async fn headers_can_be_ignored_but_a_wildcard_spares_credentials() {
    let ignoring = |name: &str| Rig::with(ttl().ignore_headers(vec![name.to_owned()]), &[]);
    assert!(ignoring("X-Build").reuses(&[("x-build", "1")], &[("x-build", "2")]).await);
    assert!(ignoring("*").reuses(&[("x-build", "1")], &[]).await);
    assert!(!ignoring("*").reuses(&[("cookie", "a")], &[("cookie", "b")]).await);
}

#[tokio::test(start_paused = true)]
async fn a_cookie_is_never_replayed_and_needs_the_upstreams_word_to_be_cached_at_all() {
    let rig = Rig::saying(&[cc("public, max-age=60"), ("set-cookie", "id=a")]);
    assert_eq!(rig.get(&[]).await.header("set-cookie"), Some("id=a"));
    assert_eq!(rig.get(&[]).await.header("set-cookie"), None);
    assert!(!Rig::with(ttl(), &[("set-cookie", "id=a")]).reuses(&[], &[]).await);
}

#[tokio::test(start_paused = true)]
async fn variants_live_side_by_side_even_on_an_ignored_header() {
    let config = CacheConfig::default().ignore_headers(vec!["x-tenant".to_owned()]);
    let rig = Rig::with(config, &[FRESH, ("vary", "Accept"), ("vary", "X-Tenant")]);
    for _ in 0..2 {
        for tenant in 1..=100 {
            let tenant = tenant.to_string();
            assert_eq!(rig.get(&[("x-tenant", &tenant)]).await.body, tenant);
        }
    }
    assert_eq!(rig.calls(), 100);
}

#[tokio::test(start_paused = true)]
async fn vary_matches_spellings_of_one_value_and_nothing_else() {
    let cases: [(Headers<'_>, Headers<'_>, bool); 7] = [
        (&[("x-a", "1, 2")], &[("x-a", "1"), ("x-a", "2")], true),
        (&[("x-a", "1"), ("x-a", "2")], &[("x-a", "1"), ("x-a", "3")], false),
        (&[("x-a", "1, 2")], &[("x-a", "2, 1")], false),
        (&[("x-a", "\"1, 2\"")], &[("x-a", "\"1,2\"")], false),
        (&[("x-a", "")], &[], false),
        (&[("accept-encoding", "gzip, BR")], &[("accept-encoding", "br,gzip")], true),
        (&[("x-token", "a, b")], &[("x-token", "a,b")], false),
    ];
    for (first, second, is_hit) in cases {
        let rig = Rig::saying(&[FRESH, cc("public"), ("vary", "x-a, accept-encoding, x-token")]);
        assert_eq!(rig.reuses(first, second).await, is_hit, "{first:?} {second:?}");
    }
    for vary in ["*", "x-a, *", "not a name"] {
        assert!(!Rig::saying(&[FRESH, ("vary", vary)]).reuses(&[], &[]).await, "{vary}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_serves_any_request_that_puts_its_language_first() {
    for (first, second, is_hit) in [
        ("fr, it;q=0.5", "en;q=0.1, FR;q=0.9", true),
        ("fr, it;q=0.5", "en, fr;q=0.9", false),
        ("fr, it;q=0.5", "en, fr", false),
        ("fr, it;q=0.5", "fr;q=0", false),
        ("fr-CA", "fr", false),
    ] {
        let rig = Rig::saying(&[FRESH, ("vary", "accept-language"), ("content-language", "fr")]);
        let reused =
            rig.reuses(&[("accept-language", first)], &[("accept-language", second)]).await;
        assert_eq!(reused, is_hit, "{first} then {second}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_part_of_the_target_is_in_the_key() {
    let rig = Rig::saying(&[FRESH, cc("public")]);
    let targets = [
        "/a",
        "/a?",
        "/a?b",
        "/a/",
        "http://h/a",
        "https://h/a",
        "http://h:81/a",
        "http://i/a",
        "http://u:p@h/a",
    ];
    for target in targets {
        assert!(!rig.at("GET", target).await.is_hit(), "{target}");
    }
    for (target, host) in [("/a", "h"), ("/a", "i"), ("http://h/a", "i")] {
        assert!(!rig.send(request("GET", target, &[("host", host)])).await.unwrap().is_hit());
    }
}

async fn get_with<T: Clone + Send + Sync + 'static>(rig: &Rig, extension: T) -> Got {
    let mut request = request("GET", "/", &[]);
    request.extensions_mut().insert(extension);
    rig.send(request).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn scopes_share_nothing_even_if_it_is_public() {
    let rig = Rig::saying(&[FRESH, cc("public")]);
    rig.get(&[]).await;
    let scopes = [
        CacheScope::unique(),
        CacheScope::unique(),
        CacheScope::named("a"),
        CacheScope::named("b"),
    ];
    for is_hit in [false, true] {
        for scope in scopes {
            assert_eq!(get_with(&rig, scope).await.is_hit(), is_hit);
        }
        assert!(!get_with(&rig, CacheScope::unknown()).await.is_hit());
    }
    assert_eq!(get_with(&rig, CacheScope::named("a")).await.body, "4");
    assert_eq!(format!("{:?}", scopes[2]), "CacheScope::named");
}

#[tokio::test(start_paused = true)]
async fn a_key_keeps_callers_apart_and_one_without_it_is_not_cached() {
    let rig = Rig::with(CacheConfig::default().per_extension(u32::to_string), &[FRESH]);
    for (user, body) in [(1_u32, "1"), (2, "2"), (1, "1")] {
        assert_eq!(get_with(&rig, user).await.body, body);
    }
    assert!(!rig.reuses(&[], &[]).await);

    let rig =
        Rig::with(CacheConfig::default().key("header:x-shop".parse::<Key>().unwrap()), &[FRESH]);
    assert!(!rig.reuses(&[("x-shop", "a")], &[("x-shop", "b")]).await);
    assert!(rig.get(&[("x-shop", "a")]).await.is_hit());
}
