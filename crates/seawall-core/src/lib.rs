//! What Seawall's layers share. Applications use these types through the `seawall` crate; depend on
//! this one to write a layer.
//!
//! Every layer answers with a [`Body`] and fails with an [`Error`], whatever it wraps. It judges
//! what came back with a [`Verdict`], and reports what it did as an [`Event`].

pub mod admit;
mod alarm;
mod answer;
pub mod attempts;
pub mod body;
mod budget;
mod call;
pub mod deadline;
mod dispatch;
mod error;
mod event;
pub mod grpc;
mod key;
pub mod keyed;
mod moment;
mod observer;
mod outgoing;
pub mod outlive;
mod overrides;
mod problem;
mod redact;
mod replay;
mod retry_after;
pub mod settings;
mod shared;
pub mod sync;
mod transcript;
mod transport;
mod verdict;
pub mod wrap;

pub use answer::{Answer, IntoAnswer, Redirected, Report, Source};
pub use body::{Body, ReplayBody};
pub use budget::{Budget, BudgetConfig};
pub use call::{Call, Head, Plain};
pub use dispatch::{AnswerOf, Dispatch, Inner};
pub use error::{BoxError, Error, ErrorKind};
pub use event::{CacheEvent, CircuitState, Event, EventKind, Fault, GiveUp, Late, TimeoutPhase};
pub use key::{Inbound, Key, KeyHash};
pub use moment::Moment;
pub use observer::{Hooks, Observer};
pub use outgoing::Outgoing;
pub use overrides::{Overrides, Priority};
pub use replay::{Replay, SavedRequest};
pub use retry_after::retry_after;
pub use settings::{ConfigError, Settings};
pub use shared::Shared;
pub use verdict::{Health, Outcome, Resend, Verdict};
#[doc(hidden)]
pub use {tower_layer, tower_service};
