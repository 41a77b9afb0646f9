//! Verdicts that wait for the response body.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use seawall_circuit_breaker::CircuitBreakerConfig as Config;
use seawall_core::{Body, CircuitState::*};

use crate::rig::*;

type Item = io::Result<Frame<Bytes>>;

/// The body of a 200 that streams some data and then `last`, or for ever.
async fn stream(rig: &Rig, last: Option<Item>) -> Body {
    let frames = [Ok(Frame::data("data".into()))].into_iter().chain(last);
    let body = StreamBody::new(stream::iter(frames).chain(stream::pending()));
    rig.start().reply(Ok(http::Response::new(Body::new(body)))).await.unwrap().into_body()
}

async fn read_to(rig: &Rig, last: Item) {
    let mut body = stream(rig, Some(last)).await;
    body.frame().await;
    body.frame().await;
}

fn reset() -> Item {
    Err(io::ErrorKind::ConnectionReset.into())
}

fn grpc(code: u16) -> Item {
    Ok(Frame::trailers([("grpc-status".parse().unwrap(), code.into())].into_iter().collect()))
}

#[tokio::test(start_paused = true)]
async fn broken_bodies_and_failing_trailers_add_up_despite_their_good_heads() {
    let rig = Rig::new(Config::default().consecutive_failures(3));
    read_to(&rig, reset()).await;
    read_to(&rig, grpc(14)).await;
    assert_eq!(rig.state(), Closed);
    read_to(&rig, reset()).await;
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn a_grpc_not_found_and_an_unread_body_are_successes() {
    let rig = Rig::new(Config::default().consecutive_failures(2));
    read_to(&rig, reset()).await;
    read_to(&rig, grpc(5)).await;
    read_to(&rig, reset()).await;
    drop(stream(&rig, None).await);
    rig.assert_opens_after(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_still_going_ends_a_run_of_failed_heads() {
    let rig = Rig::new(Config::default().consecutive_failures(3));
    rig.calls(2, 500).await;
    let _stream = stream(&rig, None).await;
    rig.assert_opens_after(3).await;
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_streams_for_a_second_closes_the_circuit() {
    let rig = Rig::opened(hair_trigger()).await;
    pass(1.0).await;
    let _stream = stream(&rig, None).await;
    pass(0.999).await;
    rig.refused().await;
    pass(0.001).await;
    let _next = rig.start();
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_whose_body_breaks_has_failed() {
    for config in [hair_trigger(), Config::default()] {
        let rig = Rig::opened(config).await;
        pass(1.0).await;
        read_to(&rig, reset()).await;
        pass(1.0).await;
        rig.calls(1, 500).await;
        assert!(!rig.events("circuit").contains(&"closed"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_head_counts_at_once_whatever_its_body() {
    let rig = Rig::new(hair_trigger());
    let response = response(500).map(|_| Body::new(StreamBody::new(stream::pending::<Item>())));
    let _unread = rig.start().reply(Ok(response)).await;
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn a_slow_probe_cannot_prove_itself_by_streaming() {
    let rig = Rig::opened(hair_trigger().slow_after(secs(2.0))).await;
    pass(1.0).await;
    let probe = rig.start();
    pass(2.0).await;
    let body = Body::new(StreamBody::new(stream::pending::<Item>()));
    let _stream = probe.reply(Ok(http::Response::new(body))).await;
    pass(1.0).await;
    rig.refused().await;
}
