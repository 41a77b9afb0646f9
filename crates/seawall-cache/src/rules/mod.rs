//! HTTP's caching rules. Nothing here does I/O or reads a clock.

pub(crate) mod directives;
pub(crate) mod fields;
pub(crate) mod freshness;
pub(crate) mod language;
pub(crate) mod range;
pub(crate) mod storing;
pub(crate) mod validators;

#[cfg(test)]
mod tests;
