//! Retries failures that may pass, where that is safe, within a budget.
//!
//! By default it retries 408, 429, 500, 502, 503, 504, timeouts and transient transport errors, for
//! requests that have an idempotent method or an `Idempotency-Key`, or were provably not processed.
//! When it gives up, the caller gets the last real response or error.
//!
//! ```
//! use seawall_retry::{Backoff, Report, RetryConfig};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let retry = RetryConfig::default().retries(2).backoff(Backoff::Linear).build()?;
//! let service = ServiceBuilder::new().layer(retry).service_fn(|_: http::Request<()>| async {
//!     http::Response::builder().status(503).body(String::from("down"))
//! });
//!
//! let response = service.oneshot(http::Request::new(())).await?;
//! assert_eq!(response.status(), 503);
//! assert_eq!(Report::of(response.extensions()).attempts, 3);
//! # Ok(())
//! # }
//! ```

mod backoff;
mod config;
mod future;
mod layer;

pub use backoff::Backoff;
pub use config::RetryConfig;
pub use future::ResponseFuture;
pub use layer::{Retry, RetryLayer};
pub use seawall_core::{Body, BudgetConfig, ConfigError, Error, NextAttempt, Report};
