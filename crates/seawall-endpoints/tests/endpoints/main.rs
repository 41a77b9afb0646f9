//! The layer by itself, on paused time. Its work beneath a retry and above the circuits is tested
//! with whole pipelines, in the workspace's `tests`.

mod addressing;
mod balancing;
mod failover;
mod list;
mod probing;
mod rig;
mod silence;
