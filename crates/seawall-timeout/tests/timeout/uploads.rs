//! Whose silence it is while a request body is being read.

use std::future::pending;

use bytes::Bytes;
use http_body_util::{BodyExt, Channel};
use seawall_core::{ErrorKind, Reopen, Replay};
use tokio::time::timeout;

use super::*;

/// A body whose only byte comes after `millis`.
fn late(millis: u64) -> Body {
    let (mut sender, body) = Channel::<Bytes, BoxError>::new(1);
    tokio::spawn(async move {
        sleep(ms(millis)).await;
        let _ = sender.send_data("x".into()).await;
    });
    Body::new(body)
}

#[tokio::test(start_paused = true)]
async fn two_attempts_that_read_a_reopened_body_at_once_both_finish() {
    let inner = service_fn(|mut request: Request<Body>| async move {
        let saved = request.save(0);
        let first = tokio::spawn(request.into_body().collect());
        sleep(ms(10)).await;
        let second = Request::<Body>::restore(&saved).unwrap();
        assert_eq!(second.into_body().collect().await?.to_bytes(), "x");
        assert_eq!(first.await.unwrap()?.to_bytes(), "x");
        ok()
    });
    let request = Reopen::new(|| async { Ok(late(100)) }).request(Request::put("/")).unwrap();
    let start = Instant::now();
    TimeoutLayer::new(ms(1000)).layer(inner).oneshot(request).await.unwrap();
    assert_eq!(start.elapsed(), ms(110));
}

#[tokio::test(start_paused = true)]
async fn the_caller_is_at_fault_only_while_its_body_is_awaited() {
    for (reads_for, kind) in [(5000, ErrorKind::RequestTimeout), (100, ErrorKind::Timeout)] {
        let inner = service_fn(move |request: Request<Body>| async move {
            let _ = timeout(ms(reads_for), request.into_body().collect()).await;
            pending::<Reply>().await
        });
        let call = TimeoutLayer::new(ms(1000)).layer(inner).oneshot(Request::new(late(9000)));
        assert_eq!(call.await.unwrap_err().kind(), kind);
    }
}
