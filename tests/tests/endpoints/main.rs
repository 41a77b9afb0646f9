//! Several endpoints in a whole pipeline: beneath a retry or a hedge, and above the circuits.

mod clients;
mod config;
mod errors;
mod failover;
mod rig;
mod stalls;
#[expect(dead_code, reason = "the other tests use the rest")]
#[path = "../all/support.rs"]
mod support;
mod waits;
