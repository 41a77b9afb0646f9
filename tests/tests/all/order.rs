//! What one layer makes of another's doings.

use std::{convert::Infallible, io};

use http::Response;
use seawall::{
    Body, BudgetConfig, BulkheadConfig, CircuitBreakerConfig, CircuitBreakerLayer, CircuitState,
    Error, ErrorKind, FallbackConfig, Pipeline, RateLimitLayer, RespondLayer, RetryConfig,
    RetryLayer,
};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};

use crate::support::{Boxed, Seen, attempts, get, millis, secs, text};

/// An upstream that takes a second to answer with `status`, or to be reset if there is none.
fn upstream(status: Option<u16>) -> (Boxed, Seen<()>) {
    let calls = Seen::new();
    let log = calls.clone();
    let service = service_fn(move |_| {
        log.push(());
        async move {
            sleep(secs(1)).await;
            let status = status
                .ok_or_else(|| Error::new(io::Error::from(io::ErrorKind::ConnectionReset)))?;
            Ok(Response::builder().status(status).body(Body::empty()).unwrap())
        }
    });
    (Boxed::new(service), calls)
}

fn breaker(failures: u32) -> CircuitBreakerLayer {
    CircuitBreakerConfig::default()
        .consecutive_failures(failures)
        .open_for(secs(60))
        .build()
        .unwrap()
}

fn retry(retries: u32) -> RetryLayer {
    RetryConfig::default().retries(retries).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_breaker_counts_attempts_inside_a_retry_and_calls_outside_it() {
    let (inside, outside) = (breaker(2), breaker(2));
    for service in [
        Boxed::new(retry(1).layer(Boxed::new(inside.layer(upstream(None).0)))),
        Boxed::new(outside.layer(Boxed::new(retry(1).layer(upstream(None).0)))),
    ] {
        let error = service.oneshot(get("/")).await.unwrap_err();
        assert_eq!(
            error.downcast_ref::<io::Error>().unwrap().kind(),
            io::ErrorKind::ConnectionReset
        );
        assert_eq!(error.attempts(), 2);
    }
    assert_eq!(inside.handle().state(), CircuitState::Open);
    assert_eq!(outside.handle().state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn layers_are_entered_in_the_order_given_and_left_in_reverse() {
    let left = Seen::new();
    let named = |name: &'static str| {
        let left = left.clone();
        let judge = move |_: seawall::Outcome<'_>| {
            left.push(name);
            None
        };
        CircuitBreakerConfig::default().name(name).judge(judge).build().unwrap()
    };
    let layers = ["a", "b", "c"].map(named);
    let [a, b, c] = layers.clone();
    let service = ServiceBuilder::new().layer(a).layer(b).layer(c).service(upstream(Some(200)).0);
    service.clone().oneshot(get("/")).await.unwrap();
    assert_eq!(left.all(), ["c", "b", "a"]);

    layers.iter().for_each(|layer| layer.handle().isolate());
    for (layer, name) in layers.iter().zip(["a", "b", "c"]) {
        assert_eq!(service.clone().oneshot(get("/")).await.unwrap_err().layer(), Some(name));
        layer.handle().reset();
    }
}

#[tokio::test(start_paused = true)]
async fn one_breaker_counts_calls_of_different_types() {
    let config = CircuitBreakerConfig::default().failure_rate(1.0).min_calls(10).open_for(secs(60));
    let pipeline = Pipeline::builder().circuit_breaker(config).build().unwrap();
    let number = async || pipeline.run(async || Err::<u32, _>("down")).await.unwrap_err().kind();
    let word = async || pipeline.run(async || Err::<String, _>("down")).await.unwrap_err().kind();
    for _ in 0..5 {
        assert_eq!([number().await, word().await], [ErrorKind::Inner; 2]);
    }
    assert_eq!([number().await, word().await], [ErrorKind::CircuitOpen; 2]);
}

#[tokio::test(start_paused = true)]
async fn each_event_names_its_layer_and_its_pipeline() {
    let events = Seen::new();
    let log = events.clone();
    let pipeline = Pipeline::builder()
        .name("payments")
        .fallback(FallbackConfig::default().name("spare").body("later"))
        .retry(RetryConfig::default().name("again").retries(1))
        .on_event(move |event| {
            log.push(format!(
                "{}/{} {}",
                event.pipeline.unwrap(),
                event.layer,
                event.kind.labels().0
            ));
        });
    let response =
        pipeline.build().unwrap().layer(upstream(None).0).oneshot(get("/")).await.unwrap();
    assert_eq!(text(response).await, "later");
    assert_eq!(
        events.all(),
        ["payments/again retry", "payments/again gave_up", "payments/spare fallback"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_costs_no_attempt_no_wait_and_no_budget() {
    let (breaker, (upstream, calls)) = (breaker(1), upstream(Some(500)));
    let inner = Boxed::new(breaker.layer(upstream));
    inner.clone().oneshot(get("/")).await.unwrap();
    let retry = RetryConfig::default().budget(BudgetConfig::default().tokens(5)).build().unwrap();
    let start = Instant::now();
    let error = retry.layer(inner).oneshot(get("/")).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts(), calls.count()), (ErrorKind::CircuitOpen, 0, 1));
    assert_eq!((start.elapsed(), retry.tokens()), (secs(0), Some(5)));
}

#[tokio::test(start_paused = true)]
async fn local_refusals_never_open_a_circuit_however_they_are_wrapped() {
    let disguises: [fn(Boxed) -> Boxed; 4] = [
        |service| service,
        |service| Boxed::new(service.map_err(|error| Error::new(seawall::BoxError::from(error)))),
        |service| Boxed::new(service.map_err(|error| Error::new(io::Error::other(error)))),
        |service| {
            Boxed::new(RespondLayer::new().layer(service).map_err(|never: Infallible| never.into()))
        },
    ];
    for disguise in disguises {
        let bulkhead = BulkheadConfig::default().limit(1).queue(0).build().unwrap();
        let rate_limit = RateLimitLayer::new(1, secs(60));
        let (upstream, calls) = upstream(Some(200));
        for limited in
            [Boxed::new(bulkhead.layer(upstream.clone())), Boxed::new(rate_limit.layer(upstream))]
        {
            let breaker = breaker(2);
            let service = retry(3).layer(Boxed::new(breaker.layer(disguise(limited))));
            let results =
                futures_util::future::join_all((0..101).map(|_| service.clone().oneshot(get("/"))))
                    .await;
            assert_eq!(results.iter().map(attempts).sum::<u32>(), 1);
            assert_eq!(breaker.handle().state(), CircuitState::Closed);
        }
        assert_eq!(calls.count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn two_pipelines_do_not_multiply_their_retries() {
    let (upstream, calls) = upstream(Some(503));
    let inner = Boxed::new(Pipeline::standard().layer(upstream));
    let result = Pipeline::standard().layer(inner).oneshot(get("/")).await;
    assert_eq!((attempts(&result), calls.count()), (4, 4));
}

#[tokio::test(start_paused = true)]
async fn an_outer_timeout_opens_the_circuit_of_an_upstream_that_hangs() {
    let config = Pipeline::builder().timeout(millis(500));
    let pipeline =
        config.edit_circuit_breaker(|breaker| breaker.consecutive_failures(3).open_for(secs(60)));
    let service = pipeline.build().unwrap().layer(upstream(Some(200)).0);
    for kind in [ErrorKind::Timeout, ErrorKind::Timeout, ErrorKind::Timeout, ErrorKind::CircuitOpen]
    {
        assert_eq!(service.clone().oneshot(get("/")).await.unwrap_err().kind(), kind);
    }
}

#[tokio::test(start_paused = true)]
async fn one_origins_outage_leaves_the_others_alone() {
    let pipeline = Pipeline::standard();
    let (down, up) = (pipeline.layer(upstream(Some(503)).0), pipeline.layer(upstream(Some(200)).0));
    futures_util::future::join_all((0..50).map(|_| down.clone().oneshot(get("http://down.test/"))))
        .await;
    let circuits = pipeline.circuit_breaker().unwrap().handle();
    assert_ne!(circuits.state_of("http://down.test"), CircuitState::Closed);
    assert_eq!(circuits.state_of("http://up.test"), CircuitState::Closed);
    assert_eq!(up.oneshot(get("http://up.test/")).await.unwrap().status(), 200);
}
