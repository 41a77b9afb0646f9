//! The default rules for what a status, a header or a transport's error means.

pub mod grpc;
mod quota;
mod retry_after;
pub mod secrets;
mod should_retry;
pub(crate) mod statuses;
pub(crate) mod transport;
mod verdict;

pub(crate) use self::should_retry::should_retry;
pub use self::{
    quota::quota_reset,
    retry_after::retry_after,
    statuses::Statuses,
    verdict::{Health, Resend, Verdict},
};
