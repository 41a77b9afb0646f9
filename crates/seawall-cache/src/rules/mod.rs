//! HTTP's caching rules. Nothing here does I/O or reads a clock.

pub(crate) mod cache_status;
pub(crate) mod credentials;
mod directives;
pub(crate) mod fields;
pub(crate) mod freshness;
pub(crate) mod language;
pub(crate) mod range;
pub(crate) mod redirect;
pub(crate) mod storing;
pub(crate) mod validators;

pub(crate) use self::{
    cache_status::{CACHE_STATUS, Forward},
    directives::Directives,
    freshness::{Failure, Fitness, Freshness},
    storing::Selector,
};

#[cfg(test)]
mod tests;
