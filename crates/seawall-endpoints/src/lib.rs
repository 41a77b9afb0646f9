//! Sends each attempt to one of several endpoints: the best of some replicas, or the first mirror or
//! provider that works.
//!
//! The layer puts an endpoint's origin and base path in the request's URI. A request that fails goes
//! on to an endpoint that it has not tried, if it is safe to send again.
//!
//! ```
//! use seawall_endpoints::EndpointsConfig;
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), seawall_core::BoxError> {
//! let client = service_fn(async |request: http::Request<()>| {
//!     let status = if request.uri() == "http://b.example/pypi/six" { 200 } else { 503 };
//!     http::Response::builder().status(status).body(String::new())
//! });
//! let mirrors = EndpointsConfig::ordered(["http://a.example", "http://b.example/pypi"]).build()?;
//! let response = mirrors.layer(client).oneshot(http::Request::get("/six").body(())?).await?;
//! assert_eq!(response.status(), 200);
//! # Ok(()) }
//! ```

// Each module imports only from those above it.
mod endpoint;

mod credentials;

mod target;

mod record;

mod health;

mod list;

mod config;

mod chooser;

mod flight;

mod trip;

mod attempt;

mod layer;

mod services;

#[cfg(test)]
mod testing;

pub use self::{
    config::{Choose, EndpointsConfig},
    endpoint::Endpoint,
    layer::{EndpointSnapshot, Endpoints, EndpointsLayer, ResponseFuture},
    services::{Services, ServicesFuture},
};
