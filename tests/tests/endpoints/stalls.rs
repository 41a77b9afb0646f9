//! An endpoint that sends a response's head, and then not its body.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use seawall::{Body, PipelineConfig};
use tokio::time::Instant;
use tower::{Layer, service_fn};

use crate::{
    rig::ordered,
    support::{get, secs, text},
};

#[tokio::test(start_paused = true)]
async fn a_read_leaves_a_mirror_whose_bodies_stall_and_so_do_the_next() {
    let pipeline = ordered(PipelineConfig::standard(), "ab").build().unwrap();
    let mirrors = pipeline.layer(service_fn(async |request: Request<Body>| {
        let silence = stream::pending::<io::Result<Frame<Bytes>>>().boxed();
        let body = match request.uri().host() {
            Some("a") => Body::new(StreamBody::new(silence)),
            _ => Body::from("page"),
        };
        Response::builder().header("content-length", 4).body(body)
    }));
    for wait in [secs(10), secs(0)] {
        let began = Instant::now();
        assert_eq!(text(mirrors.clone().oneshot(get("/")).await.unwrap()).await, "page");
        assert_eq!(began.elapsed().as_secs(), wait.as_secs());
    }
    // Only probes wait for it now, though each of those gets a good head.
    let calls = (0..60).map(async |second| {
        tokio::time::sleep(secs(second)).await;
        let began = Instant::now();
        assert_eq!(text(mirrors.clone().oneshot(get("/")).await.unwrap()).await, "page");
        began.elapsed()
    });
    let waits = futures_util::future::join_all(calls).await;
    assert!(waits.iter().filter(|wait| !wait.is_zero()).count() <= 12, "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn a_resume_leaves_a_silent_mirror_as_soon_as_any_other_read_would() {
    let pipeline = ordered(PipelineConfig::standard(), "ab").build().unwrap();
    let mirrors = pipeline.layer(service_fn(async |request: Request<Body>| {
        let reset = stream::once(async {
            tokio::time::sleep(secs(1)).await;
            Err(io::Error::from(io::ErrorKind::ConnectionReset))
        });
        let half = stream::iter([Ok(Frame::data(Bytes::from("pa")))]).chain(reset);
        let body = match request.uri().host() {
            Some("a") if request.headers().contains_key("range") => std::future::pending().await,
            Some("a") => Body::new(StreamBody::new(half)),
            _ => Body::from("page"),
        };
        Response::builder().header("content-length", 4).header("etag", "\"1\"").body(body)
    }));
    let began = Instant::now();
    assert_eq!(text(mirrors.oneshot(get("/")).await.unwrap()).await, "page");
    // The body breaks after a second, and an ordered list has three seconds of patience.
    assert_eq!(began.elapsed().as_secs(), 1 + 3);
}
