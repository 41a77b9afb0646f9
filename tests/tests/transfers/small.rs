//! A small body that breaks is a failed attempt.

use http::{HeaderMap, Method};
use seawall::{ErrorKind, Pipeline, Report, RequestBuilderExt};

use crate::{
    Via, file, millis, quick, read,
    server::{Deal, Server},
    standard,
};

const EVERY_WAY: [Via; 4] = [Via::Reqwest, Via::Middleware, Via::Hyper, Via::Gunzip];

/// Each answer is different, so only one whole answer is valid.
fn json(number: usize, is_chunked: bool) -> Deal {
    let text = format!(r#"{{"request":{number},"check":{number}}}"#);
    let headers = "content-type: application/json\r\n".into();
    Deal { file: text.into(), headers, is_chunked, ..Deal::default() }
}

#[tokio::test]
async fn no_call_fails_when_every_fourth_json_body_is_cut() {
    for (via, is_chunked) in EVERY_WAY.into_iter().flat_map(|via| [(via, false), (via, true)]) {
        for pipeline in [standard(), Pipeline::hedged()] {
            let deal = move |n| json(n, is_chunked).cut((n % 4 == 0).then_some(14));
            let server = Server::start(deal).await;
            for _ in 0..8 {
                let (bytes, error) = via.read(&pipeline, &server.url, None).await;
                assert!(error.is_none(), "{via:?}, chunked: {is_chunked}: {error:?}");
                let value: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
                assert_eq!(value["request"], value["check"]);
            }
        }
    }
}

#[tokio::test]
async fn a_break_after_a_failed_status_is_another_failed_attempt() {
    let deal =
        |n| Deal { status: (n == 1).then_some(503), ..json(n, true).cut((n == 2).then_some(5)) };
    let server = Server::start(deal).await;
    let response = reqwest::Client::new().get(&server.url).send_with(&standard()).await.unwrap();
    assert_eq!(Report::of(response.extensions()).attempts, 3);
    assert_eq!(response.json::<serde_json::Value>().await.unwrap()["check"], 3);
}

#[tokio::test]
async fn a_body_that_always_breaks_fails_the_call_and_counts_against_the_circuit() {
    let server = Server::start(|n| json(n, false).cut(5)).await;
    let config = quick()
        .edit_circuit_breaker(|breaker| breaker.consecutive_failures(4).open_for(millis(60_000)));
    let pipeline = config.build().unwrap();
    let send = || reqwest::Client::new().get(&server.url).send_with(&pipeline);
    assert_eq!(send().await.unwrap_err().attempts(), 4);
    assert_eq!(send().await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    assert_eq!(server.requests(), 4);
}

#[tokio::test]
async fn a_write_is_resent_for_its_body_only_if_that_is_safe() {
    let keyed = HeaderMap::from_iter([("idempotency-key".parse().unwrap(), 7.into())]);
    for (method, headers, requests) in [
        (Method::POST, HeaderMap::new(), 1),
        (Method::DELETE, HeaderMap::new(), 1),
        (Method::POST, keyed, 2),
        (Method::PUT, HeaderMap::new(), 2),
    ] {
        let server = Server::start(|n| json(n, false).cut((n == 1).then_some(5))).await;
        let response = Via::Reqwest.send(&standard(), method.clone(), &server.url, headers).await;
        let (_, error) = read(response.unwrap().into_body()).await;
        assert_eq!((server.requests(), error.is_none()), (requests, requests == 2), "{method}");
    }
}

#[tokio::test]
async fn a_small_file_that_keeps_breaking_is_finished_in_ranges() {
    let content = file(50_000, 1);
    let deal = Deal::tagged(&content, "\"a\"").cut(5000);
    let server = Server::start(move |_| deal.clone()).await;
    Via::Reqwest.expect(&standard(), &server.url, &content).await;
    assert_eq!(server.sent("range")[..3], ["", "", "bytes=5000-"]);
}

#[tokio::test]
async fn the_large_answer_to_a_write_is_not_resumed() {
    let deal = Deal::tagged(&file(100_000, 1), "\"a\"").cut(5000);
    let server = Server::start(move |_| deal.clone()).await;
    let response = Via::Hyper.send(&standard(), Method::PUT, &server.url, HeaderMap::new()).await;
    let (_, error) = read(response.unwrap().into_body()).await;
    assert_eq!((error.is_some(), server.requests()), (true, 1));
}

#[tokio::test]
async fn the_setting_leaves_a_broken_body_to_the_caller() {
    let server = Server::start(|n| json(n, false).cut(5)).await;
    let pipeline = quick().edit_retry(|retry| retry.resume(false)).build().unwrap();
    let (bytes, error) = Via::Hyper.read(&pipeline, &server.url, None).await;
    assert_eq!((bytes.len(), error.is_some(), server.requests()), (5, true, 1));
}
