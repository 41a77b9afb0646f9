use std::{
    hash::Hash,
    time::{Duration, SystemTime},
};

use seawall_core::{ConfigError, Hooks, config::require};

use super::CacheAside;

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a [`CacheAside`].
    pub struct AsideConfig {
        /// The most values that are kept.
        max_entries: usize = 10_000,
        /// How long a value is kept. With zero, none is.
        ttl: Duration = Duration::from_secs(60),
        /// Starts `ttl` again at each hit.
        sliding: bool = false,
        /// How long callers wait for another's load before one of them loads too.
        takeover_after: Duration = Duration::from_secs(5),
    }
    code {
        hooks: Hooks,
    }
}

seawall_core::hooks!(AsideConfig);

/// How long one value is kept. A value with no time left is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// For this long after it is loaded.
    After(Duration),
    /// For this long after it is loaded or last used.
    Sliding(Duration),
    /// Until this time. The wall clock is read once, when the value is stored.
    At(SystemTime),
}

impl Expiry {
    pub(super) fn time_left(self) -> Duration {
        match self {
            Self::After(ttl) | Self::Sliding(ttl) => ttl,
            Self::At(time) => time.duration_since(SystemTime::now()).unwrap_or_default(),
        }
    }
}

impl AsideConfig {
    /// Builds the cache, or names the setting that is not allowed.
    pub fn build<K, V>(self) -> Result<CacheAside<K, V>, ConfigError>
    where
        K: Hash + Eq + Clone,
    {
        let expiry = if self.sliding { Expiry::Sliding(self.ttl) } else { Expiry::After(self.ttl) };
        self.build_with(move |_| expiry)
    }

    /// As [`build`](Self::build), with each value's expiry taken from the value in place of `ttl`
    /// and `sliding`.
    pub fn build_with<K, V>(
        self,
        expiry: impl Fn(&V) -> Expiry + Send + Sync + 'static,
    ) -> Result<CacheAside<K, V>, ConfigError>
    where
        K: Hash + Eq + Clone,
    {
        require(self.max_entries > 0, "max_entries", "must be at least 1")?;
        require(!self.takeover_after.is_zero(), "takeover_after", "must be above zero")?;
        Ok(CacheAside::new(&self, Box::new(expiry)))
    }
}
