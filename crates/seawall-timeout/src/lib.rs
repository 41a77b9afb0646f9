//! Timeouts that cover the wait for readiness, the call and the response body.
//!
//! A cooperative timeout publishes its [`deadline()`] and a [`cancellation`] token to the callee, and
//! then drops it. An abandoning one answers on time and lets the work run on, even if the work
//! blocks its thread.
//!
//! ```
//! use std::{convert::Infallible, time::Duration};
//!
//! use seawall_timeout::TimeoutLayer;
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! let service = ServiceBuilder::new()
//!     .layer(TimeoutLayer::new(Duration::from_secs(2)))
//!     .service_fn(|_: http::Request<()>| async {
//!         tokio::time::sleep(Duration::from_secs(60)).await;
//!         Ok::<_, Infallible>(http::Response::new(String::new()))
//!     });
//!
//! let error = service.oneshot(http::Request::new(())).await.unwrap_err();
//! assert!(error.is_timeout());
//! # }
//! ```

mod abandon;
mod body;
mod clock;
mod config;
mod future;
mod layer;
mod policy;
mod quiet;

pub use config::{BodyTimeout, TimeoutConfig, TimeoutMode};
pub use future::ResponseFuture;
pub use layer::{Timeout, TimeoutLayer};
pub use seawall_core::{
    Body, ConfigError, Error,
    context::{CancellationToken, cancellation, deadline, time_left},
};
