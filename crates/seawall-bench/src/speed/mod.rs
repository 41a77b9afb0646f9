//! What a call costs: the rows of the benchmark, their contenders, and the load that drives them.

mod balancers;
mod contender;
pub mod instructions;
mod load;
mod origin;
mod ours;
mod resilience;
mod rows;
mod seatbelt;
mod specialists;
mod streams;

pub use self::{
    contender::{Contender, Rig},
    load::Load,
    rows::{Row, in_flight, rows},
};

type Request = http::Request<http_body_util::Full<bytes::Bytes>>;
type Response = http::Response<http_body_util::Full<bytes::Bytes>>;

/// Settings that every contender shares. None of the limits is reached unless a row means it to be.
mod settings {
    use std::time::Duration;

    pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
    pub(super) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
    pub(super) const RETRIES: u32 = 3;
    pub(super) const FAILURES: u32 = 20;
    pub(super) const OPEN_FOR: Duration = Duration::from_secs(3600);
    pub(super) const LIMIT: usize = 1000;
    pub(super) const PER_SECOND: u32 = 1_000_000_000;
}
