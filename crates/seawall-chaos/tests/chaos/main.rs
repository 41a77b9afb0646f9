//! Fault injection, as its users see it, in paused time.

use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use seawall_chaos::{ChaosConfig, ChaosLayer};
use seawall_core::{Body, Error, Hooks, Settings, Verdict, context::DeadlineScope};
use tokio::time::Instant;
use tower::{Layer, ServiceExt, limit::ConcurrencyLimit, service_fn};

fn config() -> ChaosConfig {
    ChaosConfig::default()
}

async fn call(layer: &ChaosLayer, path: &str) -> Result<Response<Body>, Error> {
    let upstream = service_fn(|_| async { Response::builder().body(Body::from("hello")) });
    // The limit panics if it is called without being readied.
    let service = layer.layer(ConcurrencyLimit::new(upstream, 1));
    service.oneshot(Request::get(path).body(()).unwrap()).await
}

/// A letter for each call: `e`rror, `r`esponse, `b`roken body or `.`, after an `L` if it was late.
async fn faults(layer: &ChaosLayer, calls: usize) -> String {
    let mut faults = String::new();
    for _ in 0..calls {
        let started = Instant::now();
        let fault = match call(layer, "/").await {
            Err(_) => 'e',
            Ok(response) if response.status() != 200 => 'r',
            Ok(response) => response.into_body().collect().await.map_or('b', |_| '.'),
        };
        faults.extend((!started.elapsed().is_zero()).then_some('L').into_iter().chain([fault]));
    }
    faults
}

fn mixed() -> ChaosConfig {
    config().error_rate(0.1).response_rate(0.2).broken_body_rate(0.3).latency_rate(0.5)
}

#[tokio::test(start_paused = true)]
async fn nothing_is_injected_unless_asked_for() {
    for layer in [ChaosLayer::default(), mixed().enabled(false).build().unwrap()] {
        assert_eq!(faults(&layer, 500).await, ".".repeat(500));
        assert_eq!(layer.snapshot().injected, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn each_fault_comes_at_its_rate() {
    let layer = mixed().seed(1).build().unwrap();
    let faults = faults(&layer, 10_000).await;
    for (fault, expected) in [("e", 1000), ("r", 2000), ("b", 3000), ("L", 5000), ("Lb", 1500)] {
        assert!(faults.matches(fault).count().abs_diff(expected) < 150, "{fault}");
    }
    assert_eq!(layer.snapshot().injected as usize, faults.replace('.', "").len());
}

#[tokio::test(start_paused = true)]
async fn a_seed_repeats_the_sequence() {
    let sequence = async |config: ChaosConfig| faults(&config.build().unwrap(), 100).await;
    assert_eq!(sequence(mixed().seed(1)).await, sequence(mixed().seed(1)).await);
    assert_ne!(sequence(mixed().seed(1)).await, sequence(mixed().seed(2)).await);
    assert_ne!(sequence(mixed()).await, sequence(mixed()).await);
}

#[tokio::test(start_paused = true)]
async fn the_switch_is_shared_and_stands_until_the_setting_changes() {
    let failing = || config().error_rate(1.0);
    let layer = failing().build().unwrap();
    assert_eq!(faults(&layer, 2).await, "ee");
    layer.clone().set_enabled(false);
    assert_eq!(faults(&layer, 2).await, "..");
    let mut layer = layer;
    for (setting, expected) in [(true, false), (false, false), (true, true)] {
        layer = failing().enabled(setting).assemble(&Hooks::default(), Some(&layer));
        assert_eq!(layer.snapshot().enabled, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn faults_look_like_ones_that_a_retry_would_handle() {
    let error = call(&config().error_rate(1.0).build().unwrap(), "/").await.unwrap_err();
    assert_eq!(error.verdict(), Verdict::TRANSIENT);
    let layer = config().response_rate(1.0).status(429).build().unwrap();
    assert_eq!(call(&layer, "/").await.unwrap().status(), 429);
}

#[tokio::test(start_paused = true)]
async fn code_chooses_the_requests_the_error_and_the_response() {
    let errors = config().error_rate(1.0).error(|_| std::fmt::Error.into());
    let layer = errors.only(|head| head.uri == "/test").build().unwrap();
    assert!(call(&layer, "/real").await.is_ok());
    assert!(call(&layer, "/test").await.unwrap_err().downcast_ref::<std::fmt::Error>().is_some());

    let echo =
        config().response_rate(1.0).response(|head| Response::new(head.uri.to_string().into()));
    let response = call(&echo.build().unwrap(), "/path").await.unwrap();
    assert_eq!(response.body().as_bytes().unwrap(), "/path");
}

#[tokio::test(start_paused = true)]
async fn a_body_breaks_after_the_given_bytes_or_at_its_end() {
    for (bytes, expected) in [(0, ""), (1, "h"), (5, "hello"), (usize::MAX, "hello")] {
        let layer = config().broken_body_rate(1.0).break_after(bytes).build().unwrap();
        let (mut body, mut read) = (call(&layer, "/").await.unwrap().into_body(), Vec::new());
        while let Ok(frame) = body.frame().await.unwrap() {
            read.extend(frame.into_data().unwrap());
        }
        assert_eq!(read, expected.as_bytes());
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_body_falls_short_of_its_declared_length() {
    let upstream = tower::service_fn(|_| async {
        http::Response::builder().header("content-length", 5).body(Body::from("hello"))
    });
    let layer = config().broken_body_rate(1.0).break_after(5).build().unwrap();
    let response = layer.layer(upstream).oneshot(http::Request::new(())).await.unwrap();
    let mut body = response.into_body();
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "hell");
    assert!(body.frame().await.unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_delayed_call_is_made_only_before_the_deadline() {
    let (second, milli) = (Duration::from_secs(1), Duration::from_millis(1));
    for (latency, is_made) in [(second - milli, true), (second, false), (Duration::MAX, false)] {
        let layer = config().latency_rate(1.0).latency(latency).build().unwrap();
        let (started, call) = (Instant::now(), call(&layer, "/"));
        let mut limit = DeadlineScope::until(started + second);
        assert_eq!(matches!(limit.run(milli, call).await, Some(Ok(_))), is_made);
        assert_eq!(started.elapsed(), latency.min(second + milli));
    }
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    for (config, name) in [
        (config().latency_rate(1.1), "latency_rate"),
        (config().error_rate(-0.1), "error_rate"),
        (config().response_rate(f64::NAN), "response_rate"),
        (config().error_rate(0.6).broken_body_rate(0.5), "broken_body_rate"),
        (config().status(199), "status"),
        (config().status(600), "status"),
    ] {
        assert_eq!(config.build().unwrap_err().path(), name);
    }
    assert!(config().error_rate(0.34).response_rate(0.56).broken_body_rate(0.1).build().is_ok());
}
