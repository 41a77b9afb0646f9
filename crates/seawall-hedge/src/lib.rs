//! Hedging: when an attempt is slow, sends the request again and takes the first good answer.
//!
//! Only requests that are safe to resend are hedged, and a budget pays for every hedge. Attempts
//! run inside the caller's future, so the losers are dropped with it.
//!
//! ```
//! use std::time::Duration;
//!
//! use http::{Request, Response};
//! use seawall_core::{BoxError, Report, context};
//! use seawall_hedge::HedgeConfig;
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! let hedge = HedgeConfig::default().delay(Duration::from_millis(50)).build()?;
//! let service = ServiceBuilder::new().layer(hedge).service_fn(|_| async {
//!     if context::attempt() == 1 {
//!         tokio::time::sleep(Duration::from_secs(60)).await;
//!     }
//!     Response::builder().body(String::new())
//! });
//!
//! let response = service.oneshot(Request::new(())).await?;
//! assert_eq!(Report::of(response.extensions()).attempts, 2);
//! # Ok(())
//! # }
//! ```

mod config;
mod future;
mod latency;
mod layer;
mod policy;

pub use config::HedgeConfig;
pub use future::ResponseFuture;
pub use layer::{Hedge, HedgeLayer, HedgeSnapshot};
