//! All the layers, each optional, in the one order that is right.

mod config;
mod layers;
mod service;
mod source;
mod stage;

#[cfg(feature = "config")]
pub(crate) use self::config::LAYERS;
pub(crate) use self::layers::Layers;
use self::source::Source;
pub use self::{
    config::PipelineConfig,
    service::{HttpService, Protected, ResponseFuture},
};
use crate::{
    BulkheadLayer, CacheLayer, CacheScope, ChaosLayer, CircuitBreakerLayer, RateLimitLayer,
};

/// A set of layers that is itself one tower layer. Clones share all state.
///
/// A call passes through fallback, cache, timeout, retry or hedge, circuit breaker, rate limit,
/// bulkhead, attempt timeout and chaos, in that order.
#[derive(Clone, Debug)]
pub struct Pipeline {
    source: Source,
    scope: Option<CacheScope>,
}

macro_rules! accessors {
    ($($(#[$doc:meta])* $name:ident: $layer:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Option<$layer> {
            self.layers(None).$name.clone()
        }
    )*};
}

impl Pipeline {
    /// Settings with no layers. [`PipelineConfig::standard`] starts from the standard ones.
    pub fn builder() -> PipelineConfig {
        PipelineConfig::default()
    }

    /// This pipeline, for use with a single reqwest client.
    ///
    /// A client's default headers, cookies and certificate are invisible to the cache, so
    /// `send_with` uses the cache only through a handle from here. Each such handle and its clones
    /// have entries of their own; all other state is shared.
    #[must_use]
    pub fn for_one_client(&self) -> Self {
        Self { scope: Some(CacheScope::unique()), ..self.clone() }
    }

    accessors! {
        /// The cache, to purge entries.
        cache: CacheLayer,
        /// The circuit breaker, to read, isolate or reset it.
        circuit_breaker: CircuitBreakerLayer,
        /// The rate limit.
        rate_limit: RateLimitLayer,
        /// The bulkhead, to read how full it is.
        bulkhead: BulkheadLayer,
        /// The chaos layer, to switch it on and off.
        chaos: ChaosLayer,
    }
}
