use http_body_util::BodyExt;
use seawall::{CancellationToken, ErrorKind, Pipeline, Report, RetryConfig};
use tokio::time::{Instant, sleep};
use tower::{ServiceBuilder, ServiceExt};

use crate::support::*;

const SLOW_RETRY: &str = "retry = { delay = '10s', jitter = false }";

/// Shuts `pipeline` down a second into `work`, and gives how much longer that took.
async fn stopped<T>(pipeline: &Pipeline, work: impl Future<Output = T>) -> (T, u128) {
    let stop = async {
        sleep(secs(1)).await;
        pipeline.shutdown();
        Instant::now()
    };
    let ((output, ended), stopped) = tokio::join!(async { (work.await, Instant::now()) }, stop);
    assert!(ended >= stopped, "the work ended by itself");
    (output, (ended - stopped).as_millis())
}

fn attempts(answer: &Answer) -> u32 {
    Report::of(answer.as_ref().unwrap().extensions()).attempts
}

#[tokio::test(start_paused = true)]
async fn a_call_in_backoff_ends_at_once_with_its_last_failure() {
    let (logs, _guard) = logs();
    let pipeline = pipeline(SLOW_RETRY);
    let (answer, took) = stopped(&pipeline, call(&pipeline, 503, secs(0))).await;
    assert_eq!((attempts(&answer), answer.unwrap().status().as_u16(), took), (1, 503, 0));
    assert!(logs.take().concat().contains(r#"reason="shutting_down" cause=503"#));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_in_flight_finishes_and_gets_no_retry_or_hedge() {
    for (settings, code) in [("retry = {}", 503), ("retry = {}", 200), ("hedge.delay = '2s'", 200)]
    {
        let pipeline = pipeline(settings);
        let (answer, took) = stopped(&pipeline, call(&pipeline, code, secs(5))).await;
        let got = (attempts(&answer), answer.unwrap().status().as_u16(), took);
        assert_eq!(got, (1, code, 4000), "{settings}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_wait_ends_with_a_refusal_and_none_starts() {
    for settings in [
        "bulkhead = { limit = 1, max_wait = '1m' }",
        "rate_limit = { rate = 1, per = '30s', max_wait = '1m' }",
        "rate_limit = { adaptive = true, max_wait = '1m' }",
        "throttle.max_wait = '1m'",
        "circuit_breaker = { consecutive_failures = 1, open_for = '30s', hold = '1m' }",
    ] {
        let pipeline = pipeline(settings);
        // The first call takes the only place or token, or makes the upstream look busy or down.
        let code = if settings.starts_with("circuit") { 500 } else { 429 };
        let first = send(&pipeline, get("/"), move |_| async move {
            sleep(secs(if settings.starts_with("bulkhead") { 30 } else { 0 })).await;
            let mut response = status(code)?;
            response.headers_mut().insert("retry-after", 30.into());
            Ok(response)
        });
        tokio::spawn(first);
        sleep(millis(10)).await;

        let (waiting, took) = stopped(&pipeline, call(&pipeline, 200, secs(0))).await;
        assert_eq!(took, 0, "{settings}");
        let began = Instant::now();
        for error in [waiting.unwrap_err(), call(&pipeline, 200, secs(0)).await.unwrap_err()] {
            let got = (error.kind(), error.attempts(), error.status().as_u16());
            assert_eq!(got, (ErrorKind::ShuttingDown, 0, 503), "{settings}");
        }
        assert_eq!(began.elapsed(), secs(0), "{settings}");
        assert!(pipeline.snapshot().bulkhead.is_none_or(|it| it.queued == 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_is_not_resumed() {
    for is_waiting in [false, true] {
        let (pipeline, seen) = (pipeline(SLOW_RETRY), Seen::new());
        let record = seen.clone();
        let upstream = move |_| {
            std::future::ready(if record.push(()) == 1 { cut_download() } else { status(503) })
        };
        let body = send(&pipeline, get("http://a.test/"), upstream).await.unwrap().into_body();
        if is_waiting {
            // The first request for the rest goes at once, and the next waits for its backoff.
            let (read, took) = stopped(&pipeline, body.collect()).await;
            assert_eq!((read.is_err(), took, seen.take().len()), (true, 0, 2));
        } else {
            pipeline.shutdown();
            assert_eq!((body.collect().await.is_err(), seen.take().len()), (true, 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_reaches_what_it_should_and_outlasts_reloads() {
    let text = "pipelines.a.retry = {}\npipelines.b.retry = {}";
    let registry = registry(text);
    let made = async |name| attempts(&call(&registry.get(name).unwrap(), 503, secs(0)).await);
    registry.get("a").unwrap().shutdown();
    registry.apply(&text.parse().unwrap()).unwrap();
    assert!(made("a").await == 1 && made("b").await > 1);

    registry.router().shutdown();
    registry.apply(&format!("{text}\npipelines.c.retry = {{}}").parse().unwrap()).unwrap();
    assert_eq!([made("b").await, made("c").await, made("standard").await], [1; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_began_before_a_reload_hears_of_it() {
    let text = format!("[pipelines.p]\n{SLOW_RETRY}");
    let registry = registry(&text);
    let pipeline = registry.get("p").unwrap();
    let reload = async { registry.apply(&text.parse().unwrap()).unwrap() };
    let work = async { tokio::join!(call(&pipeline, 503, secs(0)), reload) };
    assert_eq!(stopped(&pipeline, work).await.1, 0);
}

#[tokio::test(start_paused = true)]
async fn pipelines_that_are_built_from_the_same_settings_shut_down_apart() {
    let config = seawall::PipelineConfig::standard();
    let [one, other] = [config.clone(), config].map(|config| config.build().unwrap());
    one.clone().shutdown();
    assert_eq!(attempts(&call(&one, 503, secs(0)).await), 1);
    assert!(attempts(&call(&other, 503, secs(0)).await) > 1);
}

#[tokio::test(start_paused = true)]
async fn a_token_shuts_down_a_layer_that_is_used_alone() {
    let token = CancellationToken::new();
    let retry = RetryConfig::default().shutdown_on(token.clone()).build().unwrap();
    let service = ServiceBuilder::new().layer(retry).service_fn(async |_| status(503));
    assert!(attempts(&service.clone().oneshot(get("/")).await) > 1);
    token.cancel();
    assert_eq!(attempts(&service.oneshot(get("/")).await), 1);
}
