//! What the layers share, through its public API.

mod budget;
mod errors;
mod keyed;
mod keys;
mod limits;
mod replay;
#[cfg(feature = "serde")]
mod wire;

use std::time::Duration;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
