//! The order of the layers.

use http::Request;
use seawall_core::{
    __private::BoxFuture, __private::Shared, AnswerOf, Error, Inner, Observer, Plain, ReplayBody,
    context::CancellationToken,
};
use tower::{Service, ServiceBuilder};

use super::{
    attempt::{Attempt, AttemptLayer},
    erased::Erased,
    gate::GateLayer,
    optional::{Optional, optional},
    per_request::Reply,
};
use crate::{
    BulkheadLayer, CacheLayer, ChaosLayer, CircuitBreakerLayer, EndpointsLayer, FallbackLayer,
    HedgeLayer, RateLimitLayer, RetryLayer, ThrottleLayer, TimeoutLayer, telemetry::ReportLayer,
};

/// The layers of one pipeline, with their live state.
#[derive(Debug)]
pub(crate) struct Layers {
    /// Names the pipeline, and judges for it, in the log of calls that fail.
    pub(super) observer: Shared<Observer>,
    /// [`Pipeline::shutdown`](super::Pipeline::shutdown) cancels this, and a reload keeps it.
    pub(super) shutdown: CancellationToken,
    pub(super) report: Option<ReportLayer>,
    pub(super) gate: GateLayer,
    pub(super) fallback: Option<FallbackLayer>,
    pub(super) cache: Option<CacheLayer>,
    pub(super) timeout: Option<TimeoutLayer>,
    pub(super) retry: Option<RetryLayer>,
    pub(super) hedge: Option<HedgeLayer>,
    pub(super) endpoints: Option<EndpointsLayer>,
    pub(super) circuit_breaker: Option<CircuitBreakerLayer>,
    pub(super) throttle: Option<ThrottleLayer>,
    pub(super) rate_limit: Option<RateLimitLayer>,
    pub(super) bulkhead: Option<BulkheadLayer>,
    pub(super) attempt_timeout: Option<TimeoutLayer>,
    pub(super) chaos: Option<ChaosLayer>,
    pub(super) attempt: AttemptLayer,
    #[cfg(feature = "metrics")]
    pub(super) name: Option<String>,
}

impl Layers {
    /// Makes a call through every layer, from the caller to the upstream.
    #[inline(never)]
    pub(super) fn call<B: ReplayBody>(&self, inner: Erased<B>, request: Request<B>) -> Reply {
        let mut stack = ServiceBuilder::new()
            .layer(optional(&self.report))
            .layer(&self.gate)
            .layer(optional(&self.fallback))
            .layer(optional(&self.cache))
            .layer(optional(&self.timeout))
            .layer(optional(&self.retry))
            .layer(optional(&self.hedge))
            .layer(optional(&self.endpoints))
            .layer(optional(&self.circuit_breaker))
            .layer(optional(&self.throttle))
            .layer(optional(&self.rate_limit))
            .layer(optional(&self.bulkhead))
            .layer(optional(&self.attempt_timeout))
            .layer(optional(&self.chaos))
            .service(inner);
        Box::pin(stack.call(request))
    }

    /// The same for a call that is not HTTP, without the layers that read requests and responses.
    pub(super) fn call_plain<S, T>(
        &self,
        inner: S,
        request: Plain<T>,
    ) -> BoxFuture<Result<AnswerOf<S, Plain<T>>, Error>>
    where
        S: Inner<Plain<T>, Future: Send> + Send + 'static,
        T: Clone + Send + Sync + 'static,
    {
        let mut stack = ServiceBuilder::new()
            .layer(optional(&self.report))
            .layer(optional(&self.timeout))
            .layer(optional(&self.retry))
            .layer(optional(&self.hedge))
            .layer(optional(&self.circuit_breaker))
            .layer(optional(&self.throttle))
            .layer(optional(&self.rate_limit))
            .layer(optional(&self.bulkhead))
            .layer(optional(&self.attempt_timeout))
            .layer(&self.attempt)
            .service(inner);
        Box::pin(stack.call(request))
    }

    /// Whether the layers of [`usual`](Self::usual) are all that `request` needs.
    #[inline]
    pub(super) fn is_usual<B>(&self, request: &Request<B>) -> bool {
        let has_more = self.fallback.is_some()
            || self.cache.is_some()
            || self.hedge.is_some()
            || self.endpoints.is_some()
            || self.rate_limit.is_some()
            || self.chaos.is_some();
        !has_more && !self.gate.applies_to(request)
    }

    /// The layers that most pipelines have. Their future is small and has a name, so it needs no box.
    #[inline]
    pub(super) fn usual<S>(&self, inner: S) -> Usual<S> {
        ServiceBuilder::new()
            .layer(optional(&self.report))
            .layer(optional(&self.timeout))
            .layer(optional(&self.retry))
            .layer(optional(&self.circuit_breaker))
            .layer(optional(&self.throttle))
            .layer(optional(&self.bulkhead))
            .layer(optional(&self.attempt_timeout))
            .layer(&self.attempt)
            .service(inner)
    }
}

pub(super) type Usual<S> =
    Optional<ReportLayer, Optional<TimeoutLayer, Optional<RetryLayer, EachAttempt<S>>>>;
type EachAttempt<S> = Optional<CircuitBreakerLayer, Optional<ThrottleLayer, Admitted<S>>>;
type Admitted<S> = Optional<BulkheadLayer, Optional<TimeoutLayer, Attempt<S>>>;
