//! A rate limit and a second cache tier that a fleet shares through Redis or Valkey.
//!
//! While Redis is down or slow, calls go on with local state. A timeout bounds each wait, a circuit
//! breaker ends the waiting, and Redis is used again when it returns. The feature `tls` adds
//! `rediss://`.
//!
//! ```no_run
//! use seawall_cache::CacheConfig;
//! use seawall_rate_limit::RateLimitConfig;
//! use seawall_redis::RedisConfig;
//!
//! # fn main() -> Result<(), seawall_core::ConfigError> {
//! let redis = RedisConfig::default().url("redis://redis.internal:6379").build()?;
//! let cache = CacheConfig::default().tier(redis.tier()).build()?;
//! let limit = RateLimitConfig::default().name("partner").rate(100).store(redis).build()?;
//! # Ok(())
//! # }
//! ```

mod config;
mod connection;
mod contain;
mod dial;
mod fences;
mod handle;
mod rate;
mod subscription;
mod tier;
#[cfg(feature = "tls")]
mod tls;
mod url;

pub use config::RedisConfig;
pub use handle::{Redis, RedisSnapshot};
pub use url::RedisUrl;
