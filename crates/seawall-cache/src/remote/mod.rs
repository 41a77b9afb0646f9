//! The cache's side of a [`Tier`](crate::tier::Tier), which may fail, hang or panic at any time.

mod backlog;
mod client;
pub(crate) mod codec;
mod contain;
mod journal;
mod lookup;
mod secrets;

pub(crate) use self::{client::Remote, journal::Journal, lookup::TierLookup};
