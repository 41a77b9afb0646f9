use std::{sync::Arc, time::Duration};

use seawall_core::{
    __private::Shared,
    ConfigError, Hooks, Key, Settings,
    config::{Callback, require},
};

use crate::{RateLimitLayer, RateStore, bucket::Quota, limiter::Limiter};

/// Keeps every sum of times within 64 bits of nanoseconds.
const YEAR: Duration = Duration::from_secs(366 * 86_400);

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a rate limit.
    pub struct RateLimitConfig {
        /// How many calls are admitted in each `per`, over time.
        rate: u32 = 100,
        /// The time that `rate` is counted over.
        per: Duration = Duration::from_secs(1),
        /// How many calls may pass at once after a lull; `rate` if not set. With 1 the limit is
        /// strict: no span of `per` has more than `rate` calls.
        burst: Option<u32> = None,
        /// The longest that a call waits for its turn. One that would wait longer is refused at once.
        max_wait: Duration = Duration::ZERO,
        /// The most calls that wait, for each key.
        queue: u32 = 10_000,
        /// Whether a call first passes a [throttle](crate::ThrottleLayer) with the same `key`, `max_wait`
        /// and `queue`, which slows down when the upstream answers 429.
        adaptive: bool = false,
        /// What to keep a separate limit for.
        key: Key = Key::none(),
        /// The most keys to keep a limit for.
        max_keys: usize = 262_144,
    }
    code {
        hooks: Hooks,
        store: Option<Callback<dyn RateStore>>,
    }
}

seawall_core::hooks!(RateLimitConfig => RateLimitLayer);

impl RateLimitConfig {
    /// Shares the limit, through `store`, with every layer that has the same name in a pipeline of
    /// the same name. While the store fails, each layer applies the limit alone.
    pub fn store(mut self, store: impl RateStore) -> Self {
        self.store = Some(Callback(Arc::new(store)));
        self
    }

    /// The time between calls, rounded up so that the rate is never passed.
    pub(crate) fn interval(&self) -> Duration {
        Duration::from_nanos(self.per.as_nanos().div_ceil(self.rate.into()) as u64)
    }

    pub(crate) fn burst_size(&self) -> u32 {
        self.burst.unwrap_or(self.rate)
    }

    pub(crate) fn quota(&self) -> Quota {
        Quota::new(self.interval(), self.burst_size())
    }
}

impl Settings for RateLimitConfig {
    type Layer = RateLimitLayer;

    fn validate(&self) -> Result<(), ConfigError> {
        require(self.rate > 0, "rate", "must be at least 1")?;
        require(!self.per.is_zero() && self.per <= YEAR, "per", "must be above 0, up to a year")?;
        require(self.burst_size() > 0, "burst", "must be at least 1")?;
        let refill = self.interval().saturating_mul(self.burst_size());
        require(refill <= 10 * YEAR, "burst", "must refill within 10 years at this rate")?;
        require(self.max_keys > 0, "max_keys", "must be at least 1")
    }

    fn assemble(self, pipeline: &Hooks, previous: Option<&RateLimitLayer>) -> RateLimitLayer {
        let previous = previous.map(|previous| &*previous.0);
        RateLimitLayer(Shared::new(Limiter::new(self, pipeline, previous)))
    }
}
