//! What layers tell their users: events, logs, and the hooks that hear of them.

mod event;
mod failure;
mod observer;
mod shutdown;

pub use self::{
    event::{CacheEvent, CircuitState, Event, EventKind, Fault, GiveUp, Late, TimeoutPhase},
    failure::{Explained, FailureLog},
    observer::{Hooks, Observer},
};
