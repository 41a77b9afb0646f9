//! The order of the layers.

use tower::{Layer, ServiceBuilder};

use super::{
    attempt::{Attempt, AttemptLayer},
    gate::{Gate, GateLayer},
    optional::{Optional, Rare, optional, rare},
};
use crate::{
    BulkheadLayer, CacheLayer, ChaosLayer, CircuitBreakerLayer, FallbackLayer, HedgeLayer,
    RateLimitLayer, RetryLayer, TimeoutLayer, telemetry::ReportLayer,
};

/// The layers of one pipeline, with their live state.
#[derive(Debug)]
pub(crate) struct Layers {
    pub(super) report: Option<ReportLayer>,
    pub(super) gate: GateLayer,
    pub(super) fallback: Option<FallbackLayer>,
    pub(super) cache: Option<CacheLayer>,
    pub(super) timeout: Option<TimeoutLayer>,
    pub(super) retry: Option<RetryLayer>,
    pub(super) hedge: Option<HedgeLayer>,
    pub(super) circuit_breaker: Option<CircuitBreakerLayer>,
    pub(super) rate_limit: Option<RateLimitLayer>,
    pub(super) bulkhead: Option<BulkheadLayer>,
    pub(super) attempt_timeout: Option<TimeoutLayer>,
    pub(super) chaos: Option<ChaosLayer>,
    pub(super) attempt: AttemptLayer,
    #[cfg(feature = "metrics")]
    pub(super) name: Option<String>,
}

impl Layers {
    /// Every layer around `inner`, from the caller to the upstream.
    #[inline]
    pub(super) fn http<S>(&self, inner: S) -> Http<S> {
        let bottom = ServiceBuilder::new().layer(rare(&self.chaos)).layer(&self.attempt);
        ServiceBuilder::new()
            .layer(optional(&self.report))
            .layer(&self.gate)
            .layer(rare(&self.fallback))
            .layer(rare(&self.cache))
            .service(self.common(bottom.service(inner)))
    }

    /// The same for a call that is not HTTP, without the layers that work on requests and responses.
    pub(super) fn plain<S>(&self, inner: S) -> Optional<ReportLayer, Common<Attempt<S>>> {
        optional(&self.report).layer(self.common(self.attempt.layer(inner)))
    }

    #[inline]
    fn common<S>(&self, inner: S) -> Common<S> {
        ServiceBuilder::new()
            .layer(optional(&self.timeout))
            .layer(optional(&self.retry))
            .layer(rare(&self.hedge))
            .layer(optional(&self.circuit_breaker))
            .layer(optional(&self.rate_limit))
            .layer(optional(&self.bulkhead))
            .layer(optional(&self.attempt_timeout))
            .service(inner)
    }
}

// The types of those stacks, which a future that allocates nothing has to name.
pub(super) type Http<S> =
    Optional<ReportLayer, Gate<Answering<Common<Rare<ChaosLayer, Attempt<S>>>>>>;
type Answering<S> = Rare<FallbackLayer, Rare<CacheLayer, S>>;
type Common<S> = Optional<TimeoutLayer, Optional<RetryLayer, Rare<HedgeLayer, Admitting<S>>>>;
type Admitting<S> = Optional<CircuitBreakerLayer, Optional<RateLimitLayer, Isolating<S>>>;
type Isolating<S> = Optional<BulkheadLayer, Optional<TimeoutLayer, S>>;
