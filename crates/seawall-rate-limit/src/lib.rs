//! A rate limit: a steady rate and a burst for each key, refusing the excess or queueing it. Where
//! the rate is the upstream's to say, a [`ThrottleLayer`] learns it from its answers.
//!
//! ```
//! use std::time::Duration;
//!
//! use http::{Request, Response};
//! use seawall_core::{BoxError, ErrorKind};
//! use seawall_rate_limit::RateLimitLayer;
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let service = ServiceBuilder::new()
//!     .layer(RateLimitLayer::new(1, Duration::from_secs(60)))
//!     .service_fn(|_| async { Response::builder().body(String::new()) });
//!
//! service.clone().oneshot(Request::new(())).await?;
//! let refusal = service.oneshot(Request::new(())).await.unwrap_err();
//! assert_eq!(refusal.kind(), ErrorKind::RateLimited);
//! # Ok(())
//! # }
//! ```

mod bucket;
mod config;
mod layer;
mod limiter;
mod queue;
mod store;
mod throttle;

pub use config::RateLimitConfig;
pub use layer::{RateLimit, RateLimitLayer, RateLimitSnapshot, ResponseFuture};
pub use store::{Claim, Decision, RateStore, Taking};
pub use throttle::{Throttle, ThrottleConfig, ThrottleFuture, ThrottleLayer, ThrottleSnapshot};
