//! tower's own layers, failsafe, governor and http-cache-tower, and "the mix" of the first two.
//!
//! failsafe and governor are not layers. Their adapters here box nothing.

use std::{
    future::{Ready, ready},
    num::NonZeroU32,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use failsafe::{StateMachine, backoff, failure_policy};
use governor::{Quota, RateLimiter};
use http_cache::{MokaCache, MokaManager};
use http_cache_tower::HttpCacheLayer;
use pin_project_lite::pin_project;
use tower::{
    BoxError, Layer, Service, ServiceBuilder,
    filter::FilterLayer,
    limit::GlobalConcurrencyLimitLayer,
    retry::{Policy, RetryLayer},
};

use super::{
    Request, Response,
    contender::Stack,
    origin::{Failed, has_failed},
    settings::*,
};

pub(super) fn mix() -> impl Stack {
    ServiceBuilder::new()
        .layer(GlobalConcurrencyLimitLayer::new(LIMIT))
        .timeout(TIMEOUT)
        .layer(retry())
        .layer(FailsafeLayer::new())
        .timeout(ATTEMPT_TIMEOUT)
}

pub(super) fn refusing_limit(limit: usize) -> impl Stack {
    ServiceBuilder::new().load_shed().layer(GlobalConcurrencyLimitLayer::new(limit))
}

pub(super) fn governor() -> impl Stack {
    let rate = NonZeroU32::new(PER_SECOND).expect("the rate is not zero");
    let limiter = Arc::new(RateLimiter::direct(Quota::per_second(rate)));
    FilterLayer::new(move |request: Request| limiter.check().map(|()| request).map_err(|_| Failed))
}

/// With its one store that is in memory, made large enough for every row.
pub(super) fn http_cache() -> impl Stack {
    HttpCacheLayer::new(MokaManager::new(MokaCache::new(100_000)))
}

pub(super) fn retry() -> RetryLayer<Retries> {
    RetryLayer::new(Retries(RETRIES))
}

/// The least that a policy can do: no backoff and no budget.
#[derive(Clone)]
pub(super) struct Retries(pub(super) u32);

impl<E> Policy<Request, Response, E> for Retries {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut Request, outcome: &mut Result<Response, E>) -> Option<Ready<()>> {
        self.0 = self.0.checked_sub(1).filter(|_| has_failed(outcome))?;
        Some(ready(()))
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        Some(request.clone())
    }
}

type Circuit = StateMachine<failure_policy::ConsecutiveFailures<backoff::Constant>, ()>;

pub(super) struct FailsafeLayer(Circuit);

impl FailsafeLayer {
    pub(super) fn new() -> Self {
        let policy = failure_policy::consecutive_failures(FAILURES, backoff::constant(OPEN_FOR));
        Self(StateMachine::new(policy, ()))
    }
}

impl<S> Layer<S> for FailsafeLayer {
    type Service = Failsafe<S>;

    fn layer(&self, inner: S) -> Failsafe<S> {
        Failsafe { circuit: self.0.clone(), inner }
    }
}

#[derive(Clone)]
pub(super) struct Failsafe<S> {
    circuit: Circuit,
    inner: S,
}

impl<S: Service<Request, Response = Response, Error: Into<BoxError>>> Service<Request>
    for Failsafe<S>
{
    type Response = Response;
    type Error = BoxError;
    type Future = Guarded<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        if self.circuit.is_call_permitted() {
            Guarded::Called { future: self.inner.call(request), circuit: self.circuit.clone() }
        } else {
            Guarded::Refused
        }
    }
}

pin_project! {
    #[project = Projected]
    pub(super) enum Guarded<F> {
        Called { #[pin] future: F, circuit: Circuit },
        Refused,
    }
}

impl<F: Future<Output = Result<Response, E>>, E: Into<BoxError>> Future for Guarded<F> {
    type Output = Result<Response, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Projected::Called { future, circuit } = self.project() else {
            return Poll::Ready(Err(Failed.into()));
        };
        future.poll(cx).map(|outcome| {
            if has_failed(&outcome) {
                circuit.on_error();
            } else {
                circuit.on_success();
            }
            outcome.map_err(Into::into)
        })
    }
}
