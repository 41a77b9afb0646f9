//! The default rules for what a status, a header or a transport's error means.

pub mod grpc;
mod quota;
mod retry_after;
pub(crate) mod statuses;
pub(crate) mod transport;
mod verdict;

pub use self::{
    quota::quota_reset,
    retry_after::retry_after,
    statuses::Statuses,
    verdict::{Health, Resend, Verdict},
};
