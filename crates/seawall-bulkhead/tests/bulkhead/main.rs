//! The bulkhead, through its public API.

mod adapting;
mod permits;
mod queueing;
mod rig;
