use crate::{
    Pipeline, bulkhead::BulkheadSnapshot, cache::CacheSnapshot, chaos::ChaosSnapshot,
    circuit_breaker::CircuitBreakerSnapshot, hedge::HedgeSnapshot, rate_limit::RateLimitSnapshot,
};

macro_rules! snapshot {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// The live figures of a [`Pipeline`], for each layer that it has.
        #[derive(Clone, Debug)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        #[non_exhaustive]
        pub struct PipelineSnapshot {$(
            $(#[$doc])*
            #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
            pub $field: Option<$type>,
        )*}
    };
}

snapshot! {
    /// The cache's.
    cache: CacheSnapshot,
    /// The calls that timeouts have abandoned and that are still running.
    abandoned: usize,
    /// The tokens left in the emptiest retry budget.
    retry_tokens: u32,
    /// The hedge's.
    hedge: HedgeSnapshot,
    /// The circuit breaker's.
    circuit_breaker: CircuitBreakerSnapshot,
    /// The rate limit's.
    rate_limit: RateLimitSnapshot,
    /// The bulkhead's.
    bulkhead: BulkheadSnapshot,
    /// The chaos layer's.
    chaos: ChaosSnapshot,
}

impl Pipeline {
    /// The live figures. They take a pass over every key, so this is not for each call.
    pub fn snapshot(&self) -> PipelineSnapshot {
        let layers = self.layers(None);
        let timeouts = layers.timeout.iter().chain(&layers.attempt_timeout);
        PipelineSnapshot {
            cache: layers.cache.as_ref().map(|layer| layer.snapshot()),
            abandoned: timeouts.map(|layer| layer.abandoned()).reduce(usize::saturating_add),
            retry_tokens: layers.retry.as_ref().and_then(|layer| layer.tokens()),
            hedge: layers.hedge.as_ref().map(|layer| layer.snapshot()),
            circuit_breaker: layers.circuit_breaker.as_ref().map(|layer| layer.snapshot()),
            rate_limit: layers.rate_limit.as_ref().map(|layer| layer.snapshot()),
            bulkhead: layers.bulkhead.as_ref().map(|layer| layer.snapshot()),
            chaos: layers.chaos.as_ref().map(|layer| layer.snapshot()),
        }
    }
}
