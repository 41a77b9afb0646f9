//! What layers tell their users: events, logs, and the hooks that hear of them.

mod event;
mod observer;

pub use self::{
    event::{CacheEvent, CircuitState, Event, EventKind, Fault, GiveUp, Late, TimeoutPhase},
    observer::{Hooks, Observer},
};
