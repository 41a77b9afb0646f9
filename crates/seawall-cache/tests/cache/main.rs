//! The cache, as its callers see it.

mod aside;
mod bodies;
mod callers;
mod cancelled;
mod freshness;
mod invalidation;
mod popular;
mod ranges;
#[cfg(feature = "hyper")]
mod redirects;
mod rig;
mod settings;
mod single_flight;
mod sockets;
mod stale;
mod storing;
mod tier;
mod validation;
mod yielding;
