use bytes::Bytes;
use http_body_util::{BodyExt, Channel};
use seawall_timeout::{BodyTimeout, cancellation};

use super::*;

/// Sends a byte after each gap, unless its token is cancelled.
fn dripping(content_type: &'static str, gaps: &'static [u64], log: &Log) -> Handler {
    let log = log.clone();
    handler(move || {
        let (mut sender, body) = Channel::<Bytes, BoxError>::new(1);
        let (token, log) = (cancellation(), log.clone());
        tokio::spawn(async move {
            for &gap in gaps {
                if token.run_until_cancelled(sleep(ms(gap))).await.is_none() {
                    return log.push("cancelled");
                }
                let _ = sender.send_data("x".into()).await;
            }
            drop(sender);
            token.cancelled().await;
            log.push("cancelled after the end");
        });
        async move {
            Response::builder()
                .header("content-type", content_type)
                .body(Body::new(body))
                .map_err(Error::new)
        }
    })
}

/// The body's length or that it timed out, and the milliseconds since the call began.
async fn read(layer: &TimeoutLayer, inner: Handler) -> (Result<usize, bool>, u128) {
    let start = Instant::now();
    let body = timed(layer, inner).await.0.unwrap().into_body().collect().await;
    let took = start.elapsed().as_millis();
    sleep(ms(1)).await;
    (body.map(|body| body.to_bytes().len()).map_err(|error| error.is_timeout()), took)
}

#[tokio::test(start_paused = true)]
async fn a_live_stream_outlasts_the_deadline_and_is_never_cancelled() {
    let log = Log::default();
    let layer = log.layer(ms(2000).into());
    assert_eq!(read(&layer, dripping("text/plain", &[1000; 9], &log)).await, (Ok(9), 9000));
    assert!(log.lines().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_stalled_body_fails_and_its_producer_is_cancelled() {
    let log = Log::default();
    let layer = log.layer(ms(2000).into());
    assert_eq!(read(&layer, dripping("text/plain", &[1000, 3000], &log)).await, (Err(true), 3000));
    assert_eq!(log.lines(), ["timeout stall", "cancelled"]);

    let patient = TimeoutConfig::from(ms(2000)).stall(ms(3500)).build().unwrap();
    assert_eq!(
        read(&patient, dripping("text/plain", &[3000, 4000], &log)).await,
        (Err(true), 6500)
    );
    let off = TimeoutConfig::from(ms(2000)).body(BodyTimeout::Off).build().unwrap();
    assert_eq!(read(&off, dripping("text/plain", &[900_000], &log)).await, (Ok(1), 900_000));
}

#[tokio::test(start_paused = true)]
async fn event_streams_may_be_quiet_for_longer() {
    let (layer, log) = (TimeoutLayer::new(ms(2000)), Log::default());
    for kind in ["Text/Event-Stream; charset=utf-8", "application/grpc+proto"] {
        assert_eq!(
            read(&layer, dripping(kind, &[15_000, 400_000], &log)).await,
            (Err(true), 315_000)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_on_the_whole_response_ends_a_drip() {
    let log = Log::default();
    let layer = log.layer(TimeoutConfig::from(ms(2500)).body(BodyTimeout::Whole));
    assert_eq!(read(&layer, dripping("text/plain", &[1000; 9], &log)).await, (Err(true), 2500));
    assert_eq!(log.lines(), ["timeout body", "cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_no_stall_but_can_miss_a_whole_deadline() {
    for (mode, is_ok) in [(BodyTimeout::Stall, true), (BodyTimeout::Whole, false)] {
        let layer = TimeoutConfig::from(ms(100)).body(mode).build().unwrap();
        let inner = dripping("text/plain", &[10; 3], &Log::default());
        let mut body = timed(&layer, inner).await.0.unwrap().into_body();
        body.frame().await.unwrap().unwrap();
        sleep(ms(90)).await;
        body.frame().await.unwrap().unwrap();
        sleep(ms(5000)).await;
        assert_eq!(body.frame().await.unwrap().is_ok(), is_ok);
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_body_cancels_its_producer() {
    let log = Log::default();
    drop(timed(&TimeoutLayer::new(ms(2000)), dripping("text/plain", &[1000], &log)).await);
    sleep(ms(1)).await;
    assert_eq!(log.lines(), ["cancelled"]);
}
