//! All the layers, each optional, in the one order that is right.

mod attempt;
mod config;
mod deadline;
mod erased;
mod gate;
mod layers;
mod optional;
mod pass_on;
mod per_request;
mod presets;
mod service;
mod size;
mod snapshot;
mod source;

use self::source::Source;
#[cfg(feature = "config")]
pub(crate) use self::{config::LAYERS, layers::Layers, source::Lookup};
pub use self::{
    config::PipelineConfig,
    deadline::DeadlineConfig,
    per_request::{Mock, Next, RequestLayer},
    service::{HttpService, Protected, ResponseFuture},
    snapshot::PipelineSnapshot,
};
use crate::{
    BulkheadLayer, CacheLayer, CacheScope, ChaosLayer, CircuitBreakerLayer, EndpointsLayer,
    RateLimitLayer,
};

/// A set of layers that is itself one tower layer. Clones share all state.
///
/// A call passes through fallback, cache, timeout, retry or hedge, endpoints, circuit breaker,
/// throttle, rate limit, bulkhead, attempt timeout and chaos, in that order. Start from a preset such as
/// [`standard`](Self::standard), or name the layers yourself with [`builder`](Self::builder).
///
/// ```
/// use std::time::Duration;
///
/// use seawall::{Pipeline, RetryConfig};
/// use tower::{Layer, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall::BoxError> {
/// let pipeline = Pipeline::builder()
///     .timeout(Duration::from_secs(5))
///     .retry(RetryConfig::default().retries(1))
///     .build()?;
/// let flaky = service_fn(async |_: http::Request<()>| {
///     let status = if seawall::attempt() == 1 { 503 } else { 200 };
///     http::Response::builder().status(status).body(String::new())
/// });
/// assert_eq!(pipeline.layer(flaky).oneshot(http::Request::new(())).await?.status(), 200);
/// # Ok(()) }
/// ```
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
    /// Returns settings with no layers. To start from the standard ones, use
    /// [`PipelineConfig::standard`].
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

    /// This pipeline, for a caller that gives each request its scope.
    #[cfg(feature = "reqwest-middleware")]
    pub(crate) fn without_scope(&self) -> Self {
        Self { scope: None, ..self.clone() }
    }

    accessors! {
        /// Returns the pipeline's cache, if it has one, so that you can purge entries.
        cache: CacheLayer,
        /// Returns the circuit breaker, if there is one, so that you can read, isolate or reset its
        /// circuits.
        circuit_breaker: CircuitBreakerLayer,
        /// The endpoints, to change their list.
        endpoints: EndpointsLayer,
        /// Returns the pipeline's rate limit, if it has one.
        rate_limit: RateLimitLayer,
        /// Returns the bulkhead, if there is one, so that you can read how full it is.
        bulkhead: BulkheadLayer,
        /// Returns the chaos layer, if there is one, so that you can switch it on and off.
        chaos: ChaosLayer,
    }
}
