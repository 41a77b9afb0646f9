//! What a call comes back with.

mod answer;
mod outcome;
pub(crate) mod problem;
mod report;

pub use self::{
    answer::{Answer, IntoAnswer},
    outcome::Outcome,
    report::{RedirectTarget, Redirected, Report, Source},
};
