use seawall_cache::CacheConfig;
use tokio::time::advance;

use crate::rig::*;

const TAG: (&str, &str) = ("etag", "\"a\"");
const MODIFIED: &str = "Wed, 01 Jan 2020 00:00:00 GMT";

/// A cache with a stale response, and an upstream that will give `replies`.
async fn stale(replies: impl IntoIterator<Item = Reply>) -> Rig {
    let first = reply(
        200,
        &[FRESH, TAG, ("last-modified", MODIFIED), ("age", "9"), ("x-a", "1"), ("x-b", "1")],
        "old",
    );
    let rig = Rig::scripted(CacheConfig::default(), [first].into_iter().chain(replies));
    rig.get(&[]).await;
    advance(secs(60)).await;
    rig.events();
    rig
}

#[tokio::test(start_paused = true)]
async fn a_304_updates_the_headers_and_the_lifetime_but_not_the_length() {
    let rig = stale([reply(
        304,
        &[cc("max-age=100"), ("x-a", "2"), ("content-length", "0"), ("set-cookie", "id=a")],
        "",
    )])
    .await;
    let got = rig.get(&[]).await;
    assert_eq!(rig.sent("if-none-match").as_deref(), Some("\"a\""));
    assert_eq!(rig.sent("if-modified-since").as_deref(), Some(MODIFIED));
    assert_eq!((got.head.status.as_u16(), got.header("set-cookie")), (200, Some("id=a")));
    assert_eq!(got.header("cache-status"), Some("seawall; fwd=stale; fwd-status=304"));
    assert_eq!(rig.events(), ["revalidated", "stored"]);

    advance(secs(99)).await;
    let got = rig.get(&[]).await;
    assert!(got.is_hit() && got.body == "old");
    let headers =
        ["x-a", "x-b", "content-length", "age", "set-cookie"].map(|name| got.header(name));
    assert_eq!(headers, [Some("2"), Some("1"), Some("3"), Some("99"), None]);
}

#[tokio::test(start_paused = true)]
async fn a_304_that_forbids_storing_is_served_once() {
    let rig = stale([reply(304, &[cc("private, max-age=60")], "")]).await;
    assert_eq!(rig.get(&[]).await.body, "old");
    assert!(rig.send(request("GET", "/", &[])).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_304_about_another_version_is_followed_by_a_plain_request() {
    for other in [("etag", "\"b\""), ("last-modified", "Thu, 02 Jan 2020 00:00:00 GMT")] {
        let rig = stale([reply(304, &[other], ""), reply(200, &[], "new")]).await;
        assert_eq!(rig.get(&[]).await.body, "new");
        assert_eq!(rig.sent("if-none-match"), None);
    }
}

#[tokio::test(start_paused = true)]
async fn the_callers_condition_is_judged_against_the_confirmed_response() {
    for (tag, status) in [("\"a\"", 304), ("\"z\"", 200)] {
        let rig = stale([reply(304, &[("etag", "W/\"a\"")], "")]).await;
        assert_eq!(rig.get(&[("if-none-match", tag)]).await.head.status, status);
        assert_eq!(rig.sent("if-none-match").as_deref(), Some("\"a\""));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fresh_response_answers_the_callers_conditions() {
    let rig =
        Rig::saying(&[FRESH, TAG, ("last-modified", MODIFIED), ("content-type", "text/plain")]);
    rig.get(&[]).await;
    let cases: [(Headers<'_>, u16); 7] = [
        (&[("if-none-match", "\"z\", W/\"a\"")], 304),
        (&[("if-none-match", "*")], 304),
        (&[("if-none-match", "\"z\""), ("if-modified-since", MODIFIED)], 200),
        (&[("if-modified-since", MODIFIED)], 304),
        (&[("if-modified-since", "Tue, 31 Dec 2019 23:59:59 GMT")], 200),
        (&[("if-modified-since", "soon")], 200),
        (&[("if-none-match", "\"a\""), ("range", "bytes=0-0")], 304),
    ];
    for (headers, status) in cases {
        let got = rig.get(headers).await;
        assert_eq!(
            (got.head.status.as_u16(), got.header("etag")),
            (status, Some("\"a\"")),
            "{headers:?}"
        );
        assert_eq!(got.body.is_empty() && got.header("content-type").is_none(), status == 304);
    }
    assert_eq!(rig.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn with_nothing_stored_the_callers_condition_goes_through() {
    let rig = Rig::scripted(
        CacheConfig::default(),
        [reply(304, &[FRESH, TAG], ""), reply(200, &[], "whole")],
    );
    assert_eq!(rig.get(&[("if-none-match", "\"a\"")]).await.head.status, 304);
    assert_eq!(rig.get(&[]).await.body, "whole");
}

#[tokio::test(start_paused = true)]
async fn no_cache_is_stored_and_confirmed_every_time() {
    let replies = [
        reply(200, &[cc("no-cache, max-age=60"), TAG], "old"),
        reply(304, &[], ""),
        reply(304, &[], ""),
    ];
    let rig = Rig::scripted(CacheConfig::default(), replies);
    for calls in 1..=3 {
        assert_eq!((&rig.get(&[]).await.body[..], rig.calls()), (&b"old"[..], calls));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_to_head_confirms_or_supersedes() {
    for (tag, body) in [("\"a\"", "old"), ("\"b\"", "new")] {
        let rig = stale([reply(200, &[FRESH, ("etag", tag)], ""), reply(200, &[], "new")]).await;
        rig.at("HEAD", "/").await;
        assert_eq!(rig.get(&[cc("max-stale")]).await.body, body);
    }
}

#[tokio::test(start_paused = true)]
async fn a_304_at_the_end_of_a_redirect_confirms_nothing() {
    let mut elsewhere = reply(304, &[TAG], "").unwrap();
    elsewhere.extensions_mut().insert(seawall_core::Redirected);
    assert_eq!(stale([Ok(elsewhere), reply(200, &[], "new")]).await.get(&[]).await.body, "new");
}
