//! What Retry, Hedge and Endpoints share: whether a request is sent again, after how long, and the attempts
//! that follow the first.

mod attempts;
mod backoff;
mod budget;
mod failover;
mod future;
mod kept;
mod policy;
mod race;
mod resume;

pub use self::{
    attempts::{Attempts, Continuation, Ending},
    backoff::{Backoff, scale},
    budget::{Budget, BudgetConfig},
    future::Resending,
    policy::{NextAttempt, Prepare, ResendPolicy, Speculative, Style, Unpaced},
    resume::ResumedAfter,
};
