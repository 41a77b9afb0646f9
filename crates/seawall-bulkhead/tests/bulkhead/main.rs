//! The bulkhead, through its public API.

mod adapting;
mod lagging;
mod permits;
mod queueing;
mod rig;
mod routes;
