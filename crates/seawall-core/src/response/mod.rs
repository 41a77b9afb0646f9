//! What a call comes back with.

mod answer;
mod collision;
mod not_processed;
mod outcome;
pub(crate) mod problem;
mod report;

pub use self::{
    answer::{Answer, IntoAnswer},
    collision::{Collision, Effect, is_in_doubt},
    not_processed::NotProcessed,
    outcome::Outcome,
    report::{NotRedirected, RedirectTarget, Redirected, Report, Source, final_url, set_final_url},
};
