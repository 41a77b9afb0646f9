//! What a call comes back with.

mod answer;
mod collision;
mod outcome;
pub(crate) mod problem;
mod report;

pub use self::{
    answer::{Answer, IntoAnswer},
    collision::{Collision, Effect, is_in_doubt},
    outcome::Outcome,
    report::{RedirectTarget, Redirected, Report, Source},
};
