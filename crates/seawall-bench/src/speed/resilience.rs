//! tower-resilience, with no listeners, metrics or tracing.

use std::time::Duration;

use tower::ServiceBuilder;
use tower_resilience::{
    bulkhead::BulkheadLayer, chaos::ChaosLayer, circuitbreaker::CircuitBreakerLayer,
    fallback::FallbackLayer, hedge::HedgeLayer, ratelimiter::RateLimiterLayer, retry::RetryLayer,
    timelimiter::TimeLimiterLayer,
};

use super::{
    Request, Response,
    contender::Stack,
    origin::{Failed, has_failed, is_failure, ok},
    settings::*,
};

pub(super) fn pipeline() -> impl Stack {
    let breaker = CircuitBreakerLayer::builder().consecutive_failures(FAILURES as usize);
    ServiceBuilder::new()
        .layer(refusing_bulkhead(LIMIT))
        .layer(time_limiter(TIMEOUT))
        .layer(retry_layer())
        .layer(breaker.failure_classifier(has_failed).build().expect("the settings are valid"))
        .layer(time_limiter(ATTEMPT_TIMEOUT))
}

fn time_limiter(duration: Duration) -> TimeLimiterLayer {
    TimeLimiterLayer::builder().timeout_duration(duration).build()
}

fn retry_layer<E>() -> RetryLayer<Request, Response, E> {
    let retry = RetryLayer::builder().max_attempts(RETRIES as usize + 1);
    retry.fixed_backoff(Duration::ZERO).retry_on_response(is_failure).build()
}

pub(super) fn timeout() -> impl Stack {
    time_limiter(TIMEOUT)
}

pub(super) fn detached_timeout() -> impl Stack {
    TimeLimiterLayer::builder().timeout_duration(TIMEOUT).cancel_running_future(false).build()
}

pub(super) fn retry() -> impl Stack {
    retry_layer::<Failed>()
}

pub(super) fn breaker() -> impl Stack {
    let breaker = CircuitBreakerLayer::builder().consecutive_failures(FAILURES as usize);
    let breaker = breaker.wait_duration_in_open(OPEN_FOR).failure_classifier(has_failed::<Failed>);
    breaker.build().expect("the settings are valid")
}

pub(super) fn refusing_bulkhead(limit: usize) -> BulkheadLayer {
    let bulkhead = BulkheadLayer::builder().max_concurrent_calls(limit).reject_when_full();
    bulkhead.build().expect("the settings are valid")
}

pub(super) fn queueing_bulkhead(limit: usize) -> impl Stack {
    BulkheadLayer::builder().max_concurrent_calls(limit).build().expect("the settings are valid")
}

pub(super) fn rate_limit() -> impl Stack {
    RateLimiterLayer::per_second(PER_SECOND as usize).build().expect("the settings are valid")
}

pub(super) fn fallback() -> impl Stack {
    let fallback = FallbackLayer::<Request, Response, Failed>::builder();
    fallback.value_fn(ok).handle_response(is_failure).build()
}

pub(super) fn hedge(delay: Duration) -> impl Stack {
    HedgeLayer::builder().delay(delay).max_hedged_attempts(2).build()
}

pub(super) fn chaos(rate: f64) -> impl Stack {
    ChaosLayer::builder().error_rate(rate).error_fn(|_: &Request| Failed).build()
}
