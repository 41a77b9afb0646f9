//! The calls that wait for a throttle's turn. Whole pipelines are tested in the `seawall` crate.

use seawall_core::{ErrorKind, context::DeadlineScope};
use seawall_rate_limit::{ThrottleConfig, ThrottleLayer};

use super::*;

/// Starts a call that the upstream refuses after `takes` milliseconds, with a wait in seconds.
fn refused(
    layer: &ThrottleLayer,
    takes: u64,
    wait: u64,
) -> impl Future<Output = Result<Response<Body>, Error>> + use<> {
    let upstream = service_fn(move |_| async move {
        sleep(ms(takes)).await;
        Response::builder().status(429).header("retry-after", wait).body(Body::empty())
    });
    layer.layer(upstream).call(Request::new(()))
}

#[tokio::test(start_paused = true)]
async fn a_call_is_refused_at_once_if_its_turn_would_come_in_the_last_twentieth_of_its_time() {
    for (time, is_sent) in [(1040, false), (1060, true)] {
        let layer = ThrottleLayer::default();
        refused(&layer, 0, 1).await.unwrap();
        let began = Instant::now();
        let (_limit, call) = DeadlineScope::start(ms(time), || refused(&layer, 0, 1));
        assert_eq!((call.await.is_ok(), began.elapsed() >= ms(1000)), (is_sent, is_sent), "{time}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_is_refused_as_soon_as_the_pause_grows_beyond_its_time() {
    let layer = ThrottleConfig::default().max_wait(ms(5000)).build().unwrap();
    let (slow, began) = (refused(&layer, 500, 30), Instant::now());
    let (_, error) = tokio::join!(slow, async {
        refused(&layer, 0, 1).await.unwrap();
        refused(&layer, 0, 1).await.unwrap_err()
    });
    assert_eq!((error.kind(), began.elapsed()), (ErrorKind::RateLimited, ms(500)));
}
