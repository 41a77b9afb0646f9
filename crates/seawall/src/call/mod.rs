//! What a pipeline does once for a call, or once for an attempt, beside its layers.

pub(crate) mod attempt;
mod deadline;
mod gate;
mod per_request;
mod report;
mod size;

pub(crate) use self::{
    attempt::AttemptRules,
    gate::{Before, Gate, is_special},
    per_request::Reply,
    report::{After, Reporter},
};
pub use self::{
    deadline::DeadlineConfig,
    per_request::{Mock, Next, RequestLayer},
    report::Finished,
};
