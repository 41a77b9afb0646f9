//! The simulator itself, and Seawall's presets run through it.

mod model;
mod presets;
mod rows;
mod traffic;
mod upstream;

use std::time::Duration;

use seawall::{BulkheadConfig, Pipeline, PipelineConfig};
use seawall_sim::Behaviour;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Refuses a call while `limit` others are in progress.
fn fixed_limit(limit: usize) -> Pipeline {
    PipelineConfig::default()
        .bulkhead(BulkheadConfig::default().limit(limit).queue(0))
        .build()
        .unwrap()
}

fn exactly(millis: u64) -> Behaviour {
    Behaviour::answering_in(ms(millis)).exact()
}
