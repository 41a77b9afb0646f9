//! Fault injection for HTTP: latency, errors, substitute responses and bodies that break.
//!
//! Every rate is 0 by default, so nothing is injected unless it is asked for.
//!
//! ```
//! use http::{Request, Response};
//! use seawall_chaos::ChaosConfig;
//! use seawall_core::BoxError;
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let chaos = ChaosConfig::default().response_rate(1.0).build()?;
//! let service = ServiceBuilder::new()
//!     .layer(chaos.clone())
//!     .service_fn(|_| async { Response::builder().body(String::new()) });
//!
//! assert_eq!(service.clone().oneshot(Request::new(())).await?.status(), 503);
//! chaos.set_enabled(false);
//! assert_eq!(service.oneshot(Request::new(())).await?.status(), 200);
//! # Ok(())
//! # }
//! ```

mod broken;
mod config;
mod future;
mod injector;
mod layer;

pub use config::ChaosConfig;
pub use future::ResponseFuture;
pub use layer::{Chaos, ChaosLayer, ChaosSnapshot};
