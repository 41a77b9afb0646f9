//! An HTTP cache as a tower layer. It follows RFC 9111 and RFC 5861, is bounded in bytes, makes one
//! call for concurrent misses, and stores bodies while they stream through.
//!
//! Start with [`CacheLayer`]. For values that are not HTTP, see [`aside`].
//!
//! # What a cache cannot see
//!
//! It tells callers apart by their requests' headers. **It cannot see identity that is in a request's
//! extensions, in a task-local value or in the connection, nor any that is added beneath it.** Name
//! such a caller with [`CacheConfig::per_extension`] or a [`CacheScope`].
//!
//! | Feature | Adds |
//! |---|---|
//! | `hyper` (default) | Tells hyper's errors apart, and sees the redirects that tower-http follows |
//! | `axum` | Tells the routes of nested routers apart |
//! | `serde` | The spelling of settings in config files |

#![cfg_attr(docsrs, feature(doc_cfg))]

// Each module imports only from those above it.
mod quota;

mod single_flight;

pub mod tier;

mod config;

mod rules;

mod key;

mod store;

mod remote;

mod loads;

mod state;

mod fill;

mod read;

mod invalidate;

mod future;

mod layer;

mod service;

pub mod aside;

#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub mod fuzz;

pub use self::{
    config::CacheConfig,
    future::ResponseFuture,
    key::CacheScope,
    layer::{CacheLayer, CacheSnapshot},
    service::Cache,
};
