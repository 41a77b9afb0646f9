//! Resilience for HTTP services, as tower layers.
//!
//! [`Pipeline::standard()`] is a timeout, retries, a circuit breaker and a bulkhead with defaults
//! that are safe for any request. It is one tower layer:
//!
//! ```
//! use seawall::Pipeline;
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), seawall::BoxError> {
//! # let client = tower::service_fn(|_| async { http::Response::builder().body(String::new()) });
//! let client = ServiceBuilder::new().layer(Pipeline::standard()).service(client);
//! let request = http::Request::get("http://example.com/").body(String::new())?;
//! let response = client.oneshot(request).await?;
//! # Ok(())
//! # }
//! ```
//!
//! The layers also work alone and in any order. Any stack of them answers with
//! `http::Response<`[`Body`]`>` and fails with [`Error`].
//!
//! | To protect | Use | Feature |
//! |---|---|---|
//! | a tower or hyper client | the pipeline as a layer | |
//! | axum routes | [`Pipeline::respond`] | `axum` |
//! | reqwest | `RequestBuilderExt::send_with` | `reqwest` |
//! | reqwest-middleware | `Pipeline::middleware` | `reqwest-middleware` |
//! | a library that takes a tower layer, such as kube | [`Pipeline::for_library`] | |
//! | a library that takes a tower service, such as octocrab | `Pipeline::client` | `reqwest` |
//! | object_store | [`object_store_connector!`] | |
//! | a tonic client | `Pipeline::grpc` | `tonic` |
//! | a tonic server | [`Pipeline::respond`] | `tonic` |
//! | an async function | [`Pipeline::run`] | |
//! | a service that is not HTTP | [`Pipeline::plain`] | |
//!
//! With the feature `config`, a `Registry` builds named pipelines and routes from a file, and reloads
//! them without losing their state. `metrics`, `redis` and `redis-tls` add what their names say.

#![cfg_attr(docsrs, feature(doc_cfg))]

// Each module imports only from those above it.
mod telemetry;

mod pipeline;

mod adapters;

#[cfg(feature = "config")]
mod registry;

pub use seawall_bulkhead::{self as bulkhead, BulkheadConfig, BulkheadLayer};
pub use seawall_cache::{self as cache, CacheConfig, CacheLayer, CacheScope};
pub use seawall_chaos::{self as chaos, ChaosConfig, ChaosLayer};
pub use seawall_circuit_breaker::{
    self as circuit_breaker, CircuitBreakerConfig, CircuitBreakerLayer,
};
pub use seawall_core::{
    Answer, AnswerOf, Body, BoxError, BudgetConfig, CacheEvent, Call, CircuitState, ConfigError,
    Error, ErrorKind, Event, EventKind, Fault, GiveUp, Head, Health, Inner, IntoAnswer, IpNet, Key,
    KeyHash, Late, Multipart, Outcome, Overrides, Plain, Priority, Reopen, Replay, ReplayBody,
    Report, Resend, SavedRequest, Source, Statuses, TimeoutPhase, Verdict, body,
    config::{ByteSize, IntoSetting},
    context::{CancellationToken, attempt, cancellation, deadline, time_left},
};
pub use seawall_endpoints::{self as endpoints, Endpoint, EndpointsConfig, EndpointsLayer};
pub use seawall_fallback::{self as fallback, FallbackConfig, FallbackLayer};
pub use seawall_hedge::{self as hedge, HedgeConfig, HedgeLayer};
pub use seawall_rate_limit::{
    self as rate_limit, RateLimitConfig, RateLimitLayer, ThrottleConfig, ThrottleLayer,
};
#[cfg(feature = "redis")]
pub use seawall_redis::{Redis, RedisConfig, RedisSnapshot, RedisUrl};
pub use seawall_retry::{self as retry, Backoff, RetryConfig, RetryLayer};
pub use seawall_timeout::{self as timeout, BodyTimeout, TimeoutConfig, TimeoutLayer, TimeoutMode};

// No module has the name of a crate that is used beside this one, which `use seawall::*` would hide.
#[cfg(feature = "reqwest")]
pub use self::adapters::reqwest::{self as client, RequestBuilderExt};
#[cfg(feature = "tonic")]
pub use self::adapters::tonic::GrpcChannel;
#[cfg(feature = "config")]
pub use self::registry::{Config, Registry, RegistryBuilder, RegistrySnapshot};
pub use self::{
    adapters::{
        boxed::{BoxService, boxed},
        library::{LibraryLayer, LibraryService},
        plain::{PlainLayer, PlainService, Unwrap},
        server::{Respond, RespondFuture, RespondLayer},
    },
    pipeline::{
        DeadlineConfig, HttpService, Mock, Next, Pipeline, PipelineConfig, PipelineSnapshot,
        Protected, RequestLayer, ResponseFuture,
    },
    telemetry::Finished,
};

/// What this crate's macros expand to. It changes in any release.
#[doc(hidden)]
pub mod __private {
    pub use futures_util::future::BoxFuture;

    pub use crate::adapters::library::object_store::send_signed;
}
