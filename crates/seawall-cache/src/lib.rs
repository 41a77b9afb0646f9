//! An HTTP cache as a tower layer. It follows RFC 9111 and RFC 5861, is bounded in bytes, makes one
//! call for concurrent misses, and stores bodies while they stream through.
//!
//! ```
//! use http::{Request, Response};
//! use seawall_cache::CacheLayer;
//! use seawall_core::{Body, Report, Source};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let catalog = CacheLayer::default().layer(service_fn(async |_: Request<()>| {
//!     Response::builder().header("cache-control", "max-age=60").body(Body::from("42 items"))
//! }));
//!
//! catalog.clone().oneshot(Request::get("/items").body(())?).await?;
//! let again = catalog.oneshot(Request::get("/items").body(())?).await?;
//! assert_eq!(Report::of(again.extensions()).source, Source::Cache);
//! # Ok(())
//! # }
//! ```
//!
//! # What a cache cannot see
//!
//! It tells callers apart by their requests' headers. **It cannot see identity that is in a request's
//! extensions, in a task-local value or in the connection, nor any that is added beneath it.** Name
//! such a caller with [`CacheConfig::per_extension`] or a [`CacheScope`].

pub mod aside;
mod config;
mod digest;
mod draft;
mod entry;
mod fetch;
mod fill;
mod flight;
mod future;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod identity;
mod intern;
mod layer;
mod miss;
mod near;
mod present;
mod quota;
mod redirect;
mod resource;
mod rules;
mod scope;
mod service;
mod status;
mod store;
pub mod tier;
mod upstream;
mod variant;
mod write;

pub use config::CacheConfig;
pub use future::ResponseFuture;
pub use layer::{CacheLayer, CacheSnapshot};
pub use scope::CacheScope;
pub use service::Cache;
