//! A keyed rate limit.
