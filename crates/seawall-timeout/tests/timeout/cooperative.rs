use std::task::{Context, Poll};

use futures_util::{StreamExt, stream::FuturesUnordered};
use seawall_core::{ErrorKind, Overrides};
use seawall_timeout::{BodyTimeout, cancellation, time_left};
use tower::Service;

use super::*;

#[tokio::test(start_paused = true)]
async fn slow_work_ends_at_the_deadline_with_an_error_that_names_it() {
    let log = Log::default();
    let layer = log.layer(TimeoutConfig::from(ms(2000)).name("reports"));
    let (result, took) = timed(&layer, taking(4000)).await;
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.attempts(), took), (ErrorKind::Timeout, 1, 2000));
    assert_eq!(error.to_string(), r#"the call timed out after 2s (layer "reports")"#);
    assert_eq!(log.lines(), ["timeout head"]);
}

#[tokio::test(start_paused = true)]
async fn a_tie_goes_to_the_work() {
    assert!(timed(&TimeoutLayer::new(ms(100)), taking(100)).await.0.is_ok());
    assert!(timed(&TimeoutLayer::new(ms(100)), taking(101)).await.0.is_err());
}

#[tokio::test(start_paused = true)]
async fn zero_has_expired_and_the_largest_duration_works() {
    let never_called = handler(|| async { panic!("called after the deadline") });
    let error = timed(&TimeoutLayer::new(Duration::ZERO), never_called).await.0.unwrap_err();
    assert_eq!((error.layer(), error.attempts()), (Some("timeout"), 0));
    let layer = TimeoutConfig::from(Duration::MAX).grace(Duration::MAX).build().unwrap();
    assert!(timed(&layer, taking(86_400_000)).await.0.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_cancels_the_token_and_causes_no_event() {
    let (log, token) = (Log::default(), Arc::new(Mutex::new(None)));
    let seen = token.clone();
    let inner = handler(move || {
        *seen.lock().unwrap() = Some(cancellation());
        std::future::pending()
    });
    let layer = log.layer(ms(10_000).into());
    assert!(tokio::time::timeout(ms(5), timed(&layer, inner)).await.is_err());
    assert!(token.lock().unwrap().as_ref().unwrap().is_cancelled());
    assert!(log.lines().is_empty());
}

#[derive(Clone)]
struct ReadyAt(Instant, Log);

impl Service<Request<()>> for ReadyAt {
    type Response = Response<Body>;
    type Error = Error;
    type Future = std::future::Ready<Reply>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if Instant::now() >= self.0 { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn call(&mut self, _: Request<()>) -> Self::Future {
        self.1.push("called");
        std::future::ready(ok())
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_readiness_is_timed_and_nothing_is_sent_after_it() {
    for layer in [TimeoutLayer::new(ms(1000)), TimeoutLayer::abandoning(ms(1000))] {
        for ready_after in [1000, 60_000] {
            let log = Log::default();
            let inner =
                BoxCloneService::new(ReadyAt(Instant::now() + ms(ready_after), log.clone()));
            let (result, took) = timed(&layer, inner.clone()).await;
            assert_eq!((result.unwrap_err().layer(), took), (Some("timeout"), 1000));
            sleep(ms(60_000)).await;
            assert!(log.lines().is_empty());
            assert!(timed(&layer, inner).await.0.is_ok());
        }
    }
}

fn cleans_up_for(millis: u64) -> Handler {
    handler(move || async move {
        cancellation().cancelled().await;
        sleep(ms(millis)).await;
        Err(Error::new(std::fmt::Error))
    })
}

#[tokio::test(start_paused = true)]
async fn work_that_stops_within_the_grace_period_keeps_its_own_result() {
    let layer = TimeoutConfig::from(ms(200)).grace(ms(100)).build().unwrap();
    let (result, took) = timed(&layer, cleans_up_for(50)).await;
    assert!(result.unwrap_err().downcast_ref::<std::fmt::Error>().is_some());
    assert_eq!(took, 250);
    let (result, took) = timed(&layer, cleans_up_for(500)).await;
    assert_eq!((result.unwrap_err().kind(), took), (ErrorKind::Timeout, 300));
}

#[tokio::test(start_paused = true)]
async fn an_outer_deadline_reaches_the_token_through_an_inner_timeout() {
    let outer = TimeoutConfig::from(ms(200)).grace(ms(100)).build().unwrap();
    let (result, took) =
        timed(&outer, wrapped(&TimeoutLayer::new(ms(5000)), cleans_up_for(50))).await;
    assert_eq!((result.unwrap_err().kind(), took), (ErrorKind::Inner, 250));
}

#[tokio::test(start_paused = true)]
async fn nested_timeouts_only_shorten_the_deadline_and_each_fires_on_time() {
    for (outer, inner, blamed) in [(300, 100, "inner"), (100, 300, "outer")] {
        let named = |millis, name| TimeoutConfig::from(ms(millis)).name(name).build().unwrap();
        let work = handler(|| async {
            assert_eq!(time_left(), Some(ms(100)));
            std::future::pending().await
        });
        let (result, took) =
            timed(&named(outer, "outer"), wrapped(&named(inner, "inner"), work)).await;
        assert_eq!((result.unwrap_err().layer(), took), (Some(blamed), 100));
        assert_eq!(time_left(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn timeouts_under_other_wakers_keep_their_own_time() {
    let fan_out = handler(|| async {
        let call = async |millis| timed(&TimeoutLayer::new(ms(millis)), taking(9000)).await.1;
        let calls: FuturesUnordered<_> = [30, 10, 20].map(call).into_iter().collect();
        assert_eq!(calls.collect::<Vec<_>>().await, [10, 20, 30]);
        assert_eq!(tokio::join!(call(25), call(5)), (25, 5));
        ok()
    });
    assert!(timed(&TimeoutLayer::new(ms(1000)), fan_out).await.0.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_finished_call_leaves_no_timer_for_paused_time_to_jump_to() {
    assert!(timed(&TimeoutLayer::new(ms(10_000)), taking(1)).await.0.is_ok());
    let start = Instant::now();
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        std::thread::sleep(ms(20));
        sender.send(())
    });
    receiver.await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[test]
fn a_reused_timer_fires_neither_early_nor_never_on_any_runtime() {
    for _ in 0..2 {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build();
        runtime.unwrap().block_on(async {
            assert!(timed(&TimeoutLayer::new(ms(600_000)), taking(1)).await.0.is_ok());
            assert!(timed(&TimeoutLayer::new(ms(5)), taking(600_000)).await.0.is_err());
            let yields = handler(|| async {
                tokio::task::yield_now().await;
                ok()
            });
            assert!(timed(&TimeoutLayer::new(ms(10)), yields).await.0.is_ok());
            assert!(timed(&TimeoutLayer::new(ms(600_000)), taking(40)).await.0.is_ok());
        });
    }
}

#[tokio::test]
async fn work_that_always_uses_up_its_budget_still_times_out() {
    let busy = handler(|| async {
        loop {
            tokio::task::coop::consume_budget().await;
        }
    });
    assert!(timed(&TimeoutLayer::new(ms(5)), busy).await.0.unwrap_err().is_timeout());
}

#[tokio::test(start_paused = true)]
async fn a_request_can_replace_the_duration() {
    let both = Overrides::new().timeout(ms(700)).attempt_timeout(ms(300));
    let total = TimeoutConfig::from(ms(100));
    for (config, overrides, expected) in [
        (total.clone(), both, 700),
        (total.clone().per_attempt(), both, 300),
        (total.clone().per_attempt(), Overrides::new().timeout(ms(700)), 700),
        (total, Overrides::new(), 100),
    ] {
        let start = Instant::now();
        let request = Request::builder().extension(overrides).body(()).unwrap();
        config.build().unwrap().layer(taking(9000)).oneshot(request).await.unwrap_err();
        assert_eq!(start.elapsed(), ms(expected));
    }
}

#[test]
fn bad_settings_are_refused_by_name() {
    let config = TimeoutConfig::default;
    for (config, name) in [
        (config().duration(Duration::ZERO), "duration"),
        (config().stall(Duration::ZERO), "stall"),
        (config().stall(ms(1)).body(BodyTimeout::Whole), "stall"),
        (config().max_abandoned(0), "max_abandoned"),
        (config().max_overrun(Duration::ZERO), "max_overrun"),
    ] {
        assert_eq!(config.build().unwrap_err().path(), name);
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_its_caller_drops_finds_its_token_cancelled_already() {
    struct Witness(seawall_timeout::CancellationToken, Log);
    impl Drop for Witness {
        fn drop(&mut self) {
            self.1.push(self.0.is_cancelled());
        }
    }
    let log = Log::default();
    let work_log = log.clone();
    let inner = handler(move || {
        let witness = Witness(cancellation(), work_log.clone());
        async move {
            let _witness = witness;
            std::future::pending().await
        }
    });
    let call = TimeoutLayer::new(ms(1000)).layer(inner).oneshot(Request::new(()));
    tokio::time::timeout(ms(10), call).await.unwrap_err();
    assert_eq!(log.lines(), ["true"]);
}
