//! Paces all calls to an upstream by what any one of them is told.

mod config;
mod layer;
mod pace;
mod pacer;
mod queue;

pub(crate) use self::pacer::Turn;
pub use self::{
    config::ThrottleConfig,
    layer::{Throttle, ThrottleFuture, ThrottleLayer, ThrottleSnapshot},
};
