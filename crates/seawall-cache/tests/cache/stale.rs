use seawall_cache::CacheConfig;
use seawall_core::{Error, ErrorKind};
use tokio::time::{advance, sleep};

use crate::rig::*;

/// Whether a response with a lifetime of 60 s stands in for `failure` at `age`.
async fn stands_in(
    config: CacheConfig,
    directives: &str,
    age: u64,
    asked: &str,
    failure: Reply,
) -> bool {
    let rig = Rig::scripted(config, [reply(200, &[FRESH, cc(directives)], "old"), failure]);
    rig.get(&[]).await;
    advance(secs(age)).await;
    let got = rig.send(request("GET", "/", &[cc(asked)])).await;
    assert_eq!(rig.calls(), 2);
    got.is_ok_and(|got| got.body == "old")
}

fn refused(kind: ErrorKind) -> Reply {
    Err(Error::from(kind).into())
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_covers_failures_within_its_window() {
    let config = CacheConfig::default;
    for (age, status, expected) in
        [(69, 500, true), (69, 503, true), (70, 503, false), (69, 404, false)]
    {
        let served =
            stands_in(config(), "stale-if-error=10", age, "", reply(status, &[], "")).await;
        assert_eq!(served, expected, "{status} at {age} s");
    }
    assert!(!stands_in(config(), "stale-if-error=10", 70, "", Err("down".into())).await);
    assert!(!stands_in(config(), "", 61, "", reply(503, &[], "")).await);
    assert!(stands_in(config(), "", 61, "stale-if-error=2", reply(503, &[], "")).await);
    assert!(stands_in(config().stale_if_error(secs(2)), "", 61, "", reply(503, &[], "")).await);
}

#[tokio::test(start_paused = true)]
async fn stale_is_served_when_the_upstream_is_unreachable_or_its_circuit_is_open() {
    let config = CacheConfig::default;
    assert!(stands_in(config(), "", 359, "", Err("down".into())).await);
    assert!(!stands_in(config(), "", 360, "", Err("down".into())).await);
    assert!(stands_in(config(), "", 61, "", refused(ErrorKind::CircuitOpen)).await);
    let shown =
        Error::from(ErrorKind::CircuitOpen).to_response(http::StatusCode::SERVICE_UNAVAILABLE);
    assert!(stands_in(config(), "", 61, "", Ok(shown)).await);
    assert!(!stands_in(config(), "", 61, "", refused(ErrorKind::Rejected)).await);
    assert!(
        !stands_in(config().stale_if_unreachable(secs(0)), "", 60, "", Err("down".into())).await
    );
}

#[tokio::test(start_paused = true)]
async fn either_side_can_forbid_stale() {
    for ban in ["must-revalidate", "proxy-revalidate", "s-maxage=60"] {
        let directives = format!("{ban}, stale-if-error=99, stale-while-revalidate=99");
        assert!(
            !stands_in(CacheConfig::default(), &directives, 60, "max-stale", Err("down".into()))
                .await,
            "{ban}"
        );
    }
    for asked in ["no-cache", "max-age=5", "min-fresh=1"] {
        assert!(
            !stands_in(CacheConfig::default(), "", 60, asked, Err("down".into())).await,
            "{asked}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_never_fresh_or_has_been_superseded_is_not_served_stale() {
    let never = vec![reply(200, &[cc("max-age=0"), ("etag", "\"a\"")], "old")];
    let gone = vec![reply(200, &[FRESH], "old"), reply(403, &[], "")];
    for replies in [never, gone] {
        let count = replies.len();
        let rig = Rig::scripted(CacheConfig::default(), replies);
        for _ in 0..count {
            rig.get(&[]).await;
            advance(secs(60)).await;
        }
        assert!(rig.send(request("GET", "/", &[])).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn stale_while_revalidate_answers_at_once_and_refreshes_once() {
    let rig =
        Rig::slow(CacheConfig::default(), secs(1), 200, &[FRESH, cc("stale-while-revalidate=10")]);
    rig.get(&[]).await;
    advance(secs(68)).await;
    rig.at("HEAD", "/").await;
    for _ in 0..10 {
        assert_eq!(rig.get(&[]).await.body, "1");
    }
    sleep(secs(2)).await;
    assert_eq!((&rig.get(&[]).await.body[..], rig.calls()), (&b"2"[..], 2));
    advance(secs(68)).await;
    assert_eq!(rig.get(&[]).await.body, "3");
}

#[tokio::test(start_paused = true)]
async fn a_refresh_asks_for_the_whole_and_a_failed_one_keeps_the_entry() {
    let config = CacheConfig::default().stale_while_revalidate(secs(10));
    let rig = Rig::scripted(config, [reply(200, &[FRESH], "old"), reply(500, &[], "")]);
    rig.get(&[]).await;
    advance(secs(60)).await;
    rig.get(&[("range", "bytes=0-0"), ("if-none-match", "\"z\"")]).await;
    sleep(MS).await;
    assert_eq!((rig.calls(), rig.sent("range"), rig.sent("if-none-match")), (2, None, None));
    assert_eq!(rig.get(&[]).await.body, "old");
}

#[tokio::test(start_paused = true)]
async fn refreshes_are_bounded_in_number_and_in_time() {
    let rig = Rig::new(CacheConfig::default(), async |_, number| match number {
        ..=300 => reply(200, &[cc("max-age=0, stale-while-revalidate=999")], ""),
        _ => std::future::pending().await,
    });
    for expected in [300, 300 + 256, 300 + 512] {
        for item in 0..300 {
            rig.at("GET", &format!("/{item}")).await;
        }
        sleep(secs(61)).await;
        assert_eq!(rig.calls(), expected);
    }
}
