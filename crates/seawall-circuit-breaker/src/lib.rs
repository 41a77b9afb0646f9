//! A circuit breaker: stops calling an upstream that is down, and finds out when it is back.
//!
//! By default a circuit opens only when nearly everything fails, so a partial fault is never made
//! total. [`CircuitBreakerConfig`] also has the classic rules: a count, a failure rate, a rate of
//! slow calls, and a fixed break.
//!
//! ```
//! use std::{convert::Infallible, time::Duration};
//!
//! use seawall_circuit_breaker::CircuitBreakerConfig;
//! use seawall_core::{Body, CircuitState, ErrorKind};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), seawall_core::BoxError> {
//! let breaker = CircuitBreakerConfig::default()
//!     .consecutive_failures(2)
//!     .open_for(Duration::from_secs(30))
//!     .build()?;
//! let service = ServiceBuilder::new().layer(breaker.clone()).service_fn(|_| async {
//!     Ok::<_, Infallible>(http::Response::builder().status(503).body(Body::empty()).unwrap())
//! });
//! let call = || service.clone().oneshot(http::Request::new(()));
//!
//! assert_eq!(call().await?.status(), 503);
//! assert_eq!(call().await?.status(), 503);
//! assert_eq!(call().await.unwrap_err().kind(), ErrorKind::CircuitOpen);
//! assert_eq!(breaker.handle().state(), CircuitState::Open);
//! # Ok(()) }
//! ```

mod breaker;
mod circuit;
mod config;
mod failures;
mod handle;
mod layer;
mod machine;
mod permit;
mod routes;
mod trip;
mod wait;
mod window;

pub use config::CircuitBreakerConfig;
pub use handle::{CircuitBreakerHandle, CircuitBreakerSnapshot, CircuitStatus};
pub use layer::{CircuitBreaker, CircuitBreakerLayer, ResponseFuture};
