//! The order of the layers.

use seawall_core::Shared;

use super::optional::Optional;
use crate::{
    BulkheadLayer, CacheLayer, ChaosLayer, CircuitBreakerLayer, FallbackLayer, HedgeLayer,
    RateLimitLayer, RetryLayer, TimeoutLayer,
    call::{AttemptRules, Gate, Leaf, Reporter},
};

#[derive(Debug)]
pub(crate) struct Layers {
    pub(crate) fallback: Option<FallbackLayer>,
    pub(crate) cache: Option<CacheLayer>,
    pub(crate) timeout: Option<TimeoutLayer>,
    pub(crate) retry: Option<RetryLayer>,
    pub(crate) hedge: Option<HedgeLayer>,
    pub(crate) circuit_breaker: Option<CircuitBreakerLayer>,
    pub(crate) rate_limit: Option<RateLimitLayer>,
    pub(crate) bulkhead: Option<BulkheadLayer>,
    pub(crate) attempt_timeout: Option<TimeoutLayer>,
    pub(crate) chaos: Option<ChaosLayer>,
    pub(crate) gate: Option<Gate>,
    pub(crate) attempt_rules: Option<Shared<AttemptRules>>,
    pub(crate) reporter: Option<Shared<Reporter>>,
    #[cfg(feature = "metrics")]
    pub(crate) name: Option<String>,
}

type Admission<S> = Optional<
    CircuitBreakerLayer,
    Optional<RateLimitLayer, Optional<BulkheadLayer, Optional<TimeoutLayer, S>>>,
>;

/// The layers that suit any kind of call.
pub(super) type AnyStack<S> =
    Optional<TimeoutLayer, Optional<RetryLayer, Optional<HedgeLayer, Admission<S>>>>;

pub(crate) type HttpStack<S> =
    Optional<FallbackLayer, Optional<CacheLayer, AnyStack<Optional<ChaosLayer, Leaf<S>>>>>;

impl Layers {
    #[inline]
    pub(super) fn around_any<S>(&self, inner: S) -> AnyStack<S> {
        let inner = Optional::new(&self.attempt_timeout, inner);
        let inner = Optional::new(&self.bulkhead, inner);
        let inner = Optional::new(&self.rate_limit, inner);
        let inner = Optional::new(&self.circuit_breaker, inner);
        let inner = Optional::new(&self.hedge, inner);
        let inner = Optional::new(&self.retry, inner);
        Optional::new(&self.timeout, inner)
    }

    #[inline]
    pub(crate) fn around_http<S>(&self, inner: S) -> HttpStack<S> {
        let inner = self.around_any(Optional::new(
            &self.chaos,
            Leaf { inner, rules: self.attempt_rules.clone() },
        ));
        Optional::new(&self.fallback, Optional::new(&self.cache, inner))
    }
}
