//! A substitute answer for failed calls: a value, an async function, or a second service.
//!
//! ```
//! use http::{Request, Response};
//! use seawall_core::{BoxError, Report, Source};
//! use seawall_fallback::FallbackLayer;
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let service = ServiceBuilder::new()
//!     .layer(FallbackLayer::value(Response::new(String::from("[]"))))
//!     .service_fn(|_| async { Response::builder().status(503).body(String::new()) });
//!
//! let response = service.oneshot(Request::new(())).await?;
//! assert_eq!(response.status(), 200);
//! assert_eq!(Report::of(response.extensions()).source, Source::Fallback);
//! # Ok(())
//! # }
//! ```

mod config;
mod erased;
mod failure;
mod future;
mod layer;
mod substitute;

pub use config::FallbackConfig;
pub use erased::Http;
pub use failure::Failure;
pub use future::ResponseFuture;
pub use layer::{Fallback, FallbackLayer};
pub use substitute::{Backup, PlainFn, Value};
#[doc(hidden)]
pub use substitute::{Kind, Substitute};
