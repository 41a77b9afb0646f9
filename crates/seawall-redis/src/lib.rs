//! A cache tier and a rate limit that a fleet shares through Redis.
