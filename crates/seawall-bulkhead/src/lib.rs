//! A bulkhead: a limit on calls in progress, with a queue bounded in length and time.
//!
//! A call keeps its permit until its response body ends. The limit is fixed, or falls by itself
//! while the upstream is stalled or overloaded. When there is not room for all, low priorities are
//! refused first.
//!
//! ```
//! use std::convert::Infallible;
//!
//! use seawall_bulkhead::BulkheadConfig;
//! use seawall_core::{Body, ErrorKind};
//! use tower::{Service, ServiceBuilder};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), seawall_core::BoxError> {
//! let mut service = ServiceBuilder::new()
//!     .layer(BulkheadConfig::default().limit(1).queue(0).build()?)
//!     .service_fn(|_| async { Ok::<_, Infallible>(http::Response::new(Body::empty())) });
//!
//! let first = service.call(http::Request::new(()));
//! let second = service.call(http::Request::new(()));
//! assert_eq!(second.await.unwrap_err().kind(), ErrorKind::BulkheadFull);
//! assert_eq!(first.await?.status(), 200);
//! # Ok(()) }
//! ```

mod adaptive;
mod compartment;
mod config;
mod lag;
mod layer;
mod limiter;
mod permit;
mod queue;
mod routes;
mod wait;

pub use config::{BulkheadConfig, QueueOrder, Release};
pub use layer::{Bulkhead, BulkheadLayer, BulkheadSnapshot, ResponseFuture};
