//! seatbelt, with no logs or metrics, on its coarse and faster clock.

use std::time::Duration;

use seatbelt::{
    RecoveryInfo, ResilienceContext,
    breaker::{Breaker, BreakerLayer},
    chaos::injection::Injection,
    fallback::Fallback,
    hedging::Hedging,
    retry::{Retry, RetryLayer},
    timeout::{Timeout, TimeoutLayer},
};
use tower::{Layer, Service, ServiceBuilder, limit::GlobalConcurrencyLimitLayer};

use super::{
    Request, Response,
    contender::Stack,
    origin::{Failed, Origin, has_failed, ok},
    settings::*,
};

type Outcome = Result<Response, Failed>;
type Context = ResilienceContext<Request, Outcome>;

pub(super) fn context() -> Context {
    Context::new(tick::Clock::new_tokio().with_fast_instant(true))
}

fn recovery(outcome: &Outcome) -> RecoveryInfo {
    if has_failed(outcome) { RecoveryInfo::retry() } else { RecoveryInfo::never() }
}

/// seatbelt has no bulkhead, so tower's limit stands in.
pub(super) fn pipeline() -> impl Layer<
    Origin,
    Service: Service<Request, Response = Response, Future: Send> + Clone + Send + 'static,
> {
    let context = context();
    ServiceBuilder::new()
        .layer(GlobalConcurrencyLimitLayer::new(LIMIT))
        .layer(timeout(&context, TIMEOUT))
        .layer(retry(&context))
        .layer(breaker(&context))
        .layer(timeout(&context, ATTEMPT_TIMEOUT))
}

pub(super) fn timeout(context: &Context, duration: Duration) -> TimeoutLayer<Request, Outcome> {
    Timeout::layer("timeout", context).timeout(duration).timeout_error(|_| Failed)
}

pub(super) fn retry(context: &Context) -> RetryLayer<Request, Outcome> {
    let retry = Retry::layer("retry", context).max_retry_attempts(RETRIES);
    retry.base_delay(Duration::ZERO).clone_input().recovery_with(|outcome, _| recovery(outcome))
}

pub(super) fn breaker(context: &Context) -> BreakerLayer<Request, Outcome> {
    Breaker::layer("breaker", context)
        .break_duration(OPEN_FOR)
        .recovery_with(|outcome, _| recovery(outcome))
        .rejected_input_error(|_, _| Failed)
}

pub(super) fn fallback() -> impl Stack {
    Fallback::layer("fallback", &context()).should_fallback(has_failed).fallback(|_, _| Ok(ok()))
}

pub(super) fn hedge(delay: Duration) -> impl Stack {
    let hedge = Hedging::layer("hedge", &context()).hedging_delay(delay).max_hedged_attempts(1);
    hedge.clone_input().recovery_with(|outcome, _| recovery(outcome))
}

pub(super) fn chaos(rate: f64) -> impl Stack {
    Injection::layer("chaos", &context()).rate(rate).output_error(Failed)
}
