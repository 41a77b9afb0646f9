use std::time::Duration;

use seawall_cache::CacheConfig;
use seawall_core::{Error, ErrorKind, Overrides, Redirected, Report, Source, Verdict};

use crate::rig::*;

fn ttl() -> CacheConfig {
    CacheConfig::default().ttl(secs(60))
}

#[tokio::test(start_paused = true)]
async fn a_ban_holds_in_any_spelling() {
    for ban in [
        "private",
        "PRIVATE",
        "No-Store",
        "private=\"x\"",
        "public; private",
        "x=\", no-store",
        "public no-store",
    ] {
        assert!(!Rig::with(ttl(), &[FRESH, cc(ban)]).reuses(&[], &[]).await, "{ban}");
    }
    assert!(Rig::saying(&[FRESH, cc("x=\"a, private\"")]).reuses(&[], &[]).await);
}

#[tokio::test(start_paused = true)]
async fn a_ttl_keeps_successes_only() {
    for (status, is_kept) in [
        (200, true),
        (204, true),
        (301, true),
        (302, false),
        (404, false),
        (429, false),
        (500, false),
    ] {
        let rig = Rig::slow(ttl(), Duration::ZERO, status, &[]);
        assert_eq!(rig.reuses(&[], &[]).await, is_kept, "{status}");
    }
    let judged = ttl().judge(|_| Some(Verdict::FAILURE));
    assert!(!Rig::with(judged, &[]).reuses(&[], &[]).await);
}

#[tokio::test(start_paused = true)]
async fn the_upstream_can_have_most_statuses_kept() {
    for (status, directives, is_kept) in [
        (404, "max-age=60", true),
        (503, "max-age=60", true),
        (599, "max-age=60", true),
        (429, "max-age=60", false),
        (416, "max-age=60", false),
        (304, "max-age=60", false),
        (200, "max-age=60, no-store, must-understand", true),
        (599, "max-age=60, must-understand", false),
    ] {
        let rig = Rig::slow(CacheConfig::default(), Duration::ZERO, status, &[cc(directives)]);
        assert_eq!(rig.reuses(&[], &[]).await, is_kept, "{status} {directives}");
    }
}

#[tokio::test(start_paused = true)]
async fn fallbacks_refusals_and_the_ends_of_redirects_are_never_stored() {
    let mut fallback = reply(200, &[FRESH], "spare").unwrap();
    fallback.extensions_mut().insert(Report::new(1, Source::Fallback));
    let mut refusal = Error::from(ErrorKind::BulkheadFull).to_response(http::StatusCode::OK);
    refusal.headers_mut().insert("cache-control", "max-age=60".parse().unwrap());
    let mut redirected = reply(200, &[FRESH], "elsewhere").unwrap();
    redirected.extensions_mut().insert(Redirected);
    for first in [fallback, refusal, redirected] {
        let rig = Rig::scripted(ttl(), [Ok(first), reply(200, &[], "real")]);
        rig.get(&[]).await;
        assert_eq!(rig.get(&[]).await.body, "real");
    }
}

#[tokio::test(start_paused = true)]
async fn headers_for_one_connection_or_caller_are_not_stored() {
    let dropped = [
        "x-hop",
        "keep-alive",
        "proxy-authenticate",
        "authentication-info",
        "set-cookie",
        "upgrade",
        "te",
    ];
    let mut headers = vec![FRESH, ("connection", "close, X-Hop"), ("x-kept", "a"), ("x-kept", "b")];
    headers.extend(dropped.map(|name| (name, "1")));
    let rig = Rig::saying(&headers);
    let (first, second) = (rig.get(&[]).await, rig.get(&[]).await);
    assert!(second.is_hit());
    for name in dropped.into_iter().chain(["connection"]) {
        assert!(first.header(name).is_some() && second.header(name).is_none(), "{name}");
    }
    assert_eq!(second.head.headers.get_all("x-kept").iter().collect::<Vec<_>>(), ["a", "b"]);
    assert!(second.header("date").is_some());
}

#[tokio::test(start_paused = true)]
async fn requests_that_only_the_upstream_can_answer_neither_read_nor_store() {
    let odd: [fn() -> _; 6] = [
        || request("GET", "/", &[]).map(|_| "a query".into()),
        || request("GET", "/", &[("upgrade", "websocket")]),
        || request("GET", "/", &[("if-match", "\"a\"")]),
        || request("GET", "/", &[cc("no-store")]),
        || request("OPTIONS", "/", &[]),
        || {
            let mut request = request("GET", "/", &[]);
            request.extensions_mut().insert(Overrides::new().bypass_cache());
            request
        },
    ];
    for odd in odd {
        let rig = Rig::saying(&[FRESH]);
        rig.send(odd()).await.unwrap();
        assert_eq!(rig.get(&[]).await.body, "2");
        assert_eq!(rig.send(odd()).await.unwrap().body, "3");
        assert_eq!(rig.get(&[]).await.body, "2");
    }
}

#[tokio::test(start_paused = true)]
async fn head_is_answered_from_get_but_never_the_reverse() {
    let rig = Rig::saying(&[FRESH]);
    rig.at("HEAD", "/").await;
    assert_eq!(rig.get(&[]).await.body, "2");
    let head = rig.at("HEAD", "/").await;
    assert!(head.is_hit() && head.body.is_empty());
    assert_eq!(head.header("content-length"), Some("1"));
}

#[tokio::test(start_paused = true)]
async fn a_hit_shares_the_stored_bytes() {
    let rig = Rig::saying(&[FRESH]);
    rig.get(&[]).await;
    let (one, other) = (rig.get(&[]).await, rig.get(&[]).await);
    assert_eq!(one.body.as_ptr(), other.body.as_ptr());
    assert!(size_of::<seawall_cache::ResponseFuture>() <= 160);
}
