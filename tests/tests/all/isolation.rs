//! One call's clock, attempts and abandoned work do not reach another call.

use std::future::pending;

use http::{Request, Response};
use seawall::{
    Body, BulkheadLayer, CircuitBreakerConfig, CircuitState, Error, Pipeline, PipelineConfig,
    RetryLayer, TimeoutLayer,
};
use tokio::time::sleep;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};

use crate::support::*;

fn answering(status: u16, after: u64) -> Boxed {
    Boxed::new(service_fn(move |_| async move {
        sleep(millis(after)).await;
        Ok(Response::builder().status(status).body(Body::empty()).unwrap())
    }))
}

fn hung() -> Boxed {
    Boxed::new(service_fn(|_| pending()))
}

/// A handler that makes a side call and ignores its result, and then ends as `rest` does.
fn handler(side: Boxed, rest: Boxed) -> Boxed {
    Boxed::new(service_fn(move |request| {
        let (side, rest) = (side.clone(), rest.clone());
        async move {
            let _ = side.oneshot(get("/side")).await;
            rest.oneshot(request).await
        }
    }))
}

#[tokio::test(start_paused = true)]
async fn a_side_calls_attempts_are_not_the_handlers() {
    let failing = || answering(503, 1);
    let sides = || {
        [
            Boxed::new(standard().layer(failing())),
            Boxed::new(RetryLayer::default().layer(failing())),
        ]
    };
    for side in sides() {
        let error = Pipeline::server().layer(handler(side, hung())).oneshot(get("/")).await;
        assert_eq!(attempts(&error), 1);
    }
    for side in sides() {
        let hangs_once = service_fn(async |request| match seawall::attempt() {
            1 => hung().oneshot(request).await,
            _ => answering(200, 1).oneshot(request).await,
        });
        let result =
            standard().layer(handler(side, Boxed::new(hangs_once))).oneshot(get("/")).await;
        assert_eq!((attempts(&result), result.is_ok()), (2, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_nested_pipeline_has_the_deadline_but_counts_its_own_attempts() {
    let seen = Seen::new();
    let log = seen.clone();
    let noting = service_fn(move |request| {
        log.push((seawall::attempt(), seawall::deadline()));
        answering(200, 0).oneshot(request)
    });
    let side = Boxed::new(PipelineConfig::default().build().unwrap().layer(noting));
    let deadline = tokio::time::Instant::now() + secs(30);
    standard().layer(handler(side, answering(503, 0))).oneshot(get("/")).await.unwrap();
    assert_eq!(seen.all(), [(1, Some(deadline)); 4]);
}

#[tokio::test]
async fn a_timeout_starts_when_it_is_called_however_long_the_layer_above_took() {
    let left = Seen::new();
    let log = left.clone();
    let stack = ServiceBuilder::new()
        .layer(TimeoutLayer::new(secs(60)))
        .map_request(|request: Request<Body>| {
            let before = tokio::time::Instant::now();
            std::thread::sleep(millis(30));
            request.map(|_| before)
        })
        .layer(TimeoutLayer::new(secs(20)))
        .service_fn(move |request: Request<tokio::time::Instant>| {
            log.push(seawall::deadline().unwrap() - *request.body());
            async { Ok::<_, Error>(Response::new(Body::empty())) }
        });
    stack.oneshot(get("/")).await.unwrap();
    assert!(left.all()[0] >= secs(20) + millis(30));
}

#[tokio::test(start_paused = true)]
async fn a_circuit_behind_a_buffer_opens_on_a_hung_upstream() {
    let breaker = CircuitBreakerConfig::default().consecutive_failures(2).build().unwrap();
    let layers = ServiceBuilder::new().layer(TimeoutLayer::new(secs(1))).buffer(8);
    let service = layers.layer(breaker.clone()).service(hung());
    for _ in 0..2 {
        assert!(service.clone().oneshot(get("/")).await.unwrap_err().is_timeout());
    }
    assert_eq!(breaker.handle().state(), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_was_left_no_fair_time_is_not_charged() {
    let outbound = quick().edit_circuit_breaker(|it| it.consecutive_failures(1)).build().unwrap();
    let slow_handler =
        handler(answering(200, 29_995), Boxed::new(outbound.layer(answering(200, 20))));
    assert!(
        Pipeline::server().layer(slow_handler).oneshot(get("/")).await.unwrap_err().is_timeout()
    );
    assert_eq!(outbound.circuit_breaker().unwrap().handle().state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_outbound_call_does_not_keep_the_servers_permit() {
    let bulkhead = BulkheadLayer::new(1);
    let side = Boxed::new(TimeoutLayer::abandoning(secs(1)).layer(hung()));
    bulkhead.layer(handler(side, answering(200, 1))).oneshot(get("/")).await.unwrap();
    assert_eq!(bulkhead.snapshot().running, 0);
}
