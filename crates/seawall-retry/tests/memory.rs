//! The bound on all replay buffers together. It is one for the process, so this test has its own.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{future::join_all, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use seawall_core::{Body, BoxError, Report, context::attempt};
use seawall_retry::RetryConfig;
use tower::{Layer, ServiceExt, service_fn};

static CHUNK: [u8; 10_000] = [7; 10_000];

/// Sends `chunks` chunks to an upstream that fails once, and says whether the upload was resent.
async fn is_resent(chunks: usize) -> bool {
    let upstream = service_fn(move |request: Request<Body>| async move {
        let (mut body, mut len) = (request.into_body(), 0);
        while let Some(frame) = body.frame().await {
            len += frame?.data_ref().map_or(0, Bytes::len);
        }
        assert_eq!(len, chunks * CHUNK.len());
        tokio::time::sleep(Duration::from_secs(4)).await;
        let status = if attempt() == 1 { 503 } else { 200 };
        Ok::<_, BoxError>(Response::builder().status(status).body(Body::empty())?)
    });
    let frames = (0..chunks).map(|_| Ok::<_, BoxError>(Frame::data(Bytes::from_static(&CHUNK))));
    let request = Request::put("/").body(Body::new(StreamBody::new(stream::iter(frames))));
    let retry = RetryConfig::default().build().unwrap();
    let response = retry.layer(upstream).oneshot(request.unwrap()).await.unwrap();
    Report::of(response.extensions()).attempts == 2
}

#[tokio::test(start_paused = true)]
async fn past_the_total_a_large_upload_is_sent_once_and_a_small_one_is_still_kept() {
    for _ in 0..2 {
        let resent = join_all((0..600).map(|_| 100).chain([1]).map(is_resent)).await;
        let large = resent[..600].iter().filter(|&&is_resent| is_resent).count();
        assert!((32..=64).contains(&large), "{large} uploads of 1 MB were kept");
        assert!(resent[600]);
    }
}
