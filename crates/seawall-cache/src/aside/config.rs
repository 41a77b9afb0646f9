use std::time::{Duration, SystemTime};

use seawall_core::Hooks;

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a [`CacheAside`](super::CacheAside).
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
