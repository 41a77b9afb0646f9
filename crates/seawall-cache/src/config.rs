use std::{sync::Arc, time::Duration};

use http::HeaderName;
use seawall_core::{
    ConfigError, Hooks, Key,
    config::{ByteSize, Callback, require},
};

use crate::tier::Tier;

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a [`CacheLayer`](crate::CacheLayer).
    pub struct CacheConfig {
        /// The most memory that the cache uses, for stored responses and for bodies that are arriving.
        capacity: ByteSize = ByteSize(64 << 20),
        /// The largest body that is stored, at most a fifth of `capacity`. Unset, it is an eighth.
        max_entry_size: Option<ByteSize> = None,
        /// How long a successful response stays fresh if its headers do not say.
        ttl: Option<Duration> = None,
        /// With no `ttl`, the longest lifetime that is inferred from `Last-Modified`.
        max_heuristic: Duration = Duration::from_secs(300),
        /// Follows the rules for one user's cache: stores `private` responses, ignores `s-maxage`.
        private: bool = false,
        /// Keeps callers apart by this too. A request that has no such key is not cached.
        key: Key = Key::none(),
        /// Headers that say nothing about the caller. `"*"` is all but credentials.
        ignore_headers: Vec<String> = Vec::new(),
        /// Obeys `Cache-Control` and `Pragma` in requests.
        request_directives: bool = true,
        /// How long past its lifetime a response is served while it is refreshed, unless it says.
        stale_while_revalidate: Duration = Duration::ZERO,
        /// How long past its lifetime a response stands in for any failure, unless it says.
        stale_if_error: Duration = Duration::ZERO,
        /// As `stale_if_error`, but only when there is no answer: an error, a timeout or a refusal.
        stale_if_unreachable: Duration = Duration::from_secs(300),
        /// How long callers wait for another's miss before one of them calls the upstream too.
        takeover_after: Duration = Duration::from_secs(5),
        /// How long callers wait for another's body of unknown length, which may never end.
        max_stream_wait: Duration = Duration::from_secs(1),
        /// The longest that a call waits for the second tier.
        tier_timeout: Duration = Duration::from_millis(100),
    }
    code {
        hooks: Hooks,
        tier: Option<Callback<dyn Tier>>,
        timeout_beneath: Option<Duration>,
    }
}

impl CacheConfig {
    /// Puts a second tier, shared with other instances, behind memory.
    ///
    /// After a reload, the same `Arc` keeps what is in memory. Another empties memory, and is sent the
    /// cache's earlier invalidations.
    pub fn tier(mut self, tier: Arc<dyn Tier>) -> Self {
        self.tier = Some(Callback(tier));
        self
    }

    /// Tells the cache that a timeout of this length is beneath it. That timeout does not run while a
    /// caller waits for another's miss, so the cache counts the wait against it. A pipeline sets this.
    pub fn timeout_beneath(mut self, timeout: Duration) -> Self {
        self.timeout_beneath = Some(timeout);
        self
    }

    /// Keeps callers apart by a request extension, such as the user that authentication found.
    /// A request without the extension is not cached. This sets [`key`](Self::key).
    pub fn per_extension<T: Send + Sync + 'static>(
        self,
        identify: impl Fn(&T) -> String + Send + Sync + 'static,
    ) -> Self {
        self.key(Key::custom(move |head| head.extensions.get().map(&identify)))
    }

    pub(crate) fn body_limit(&self) -> usize {
        self.max_entry_size.map_or(self.capacity.0 / 8, |size| size.0)
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        require(self.capacity.0 >= 64 << 10, "capacity", "must be at least 64 KiB")?;
        require(
            self.body_limit() <= self.capacity.0 / 5,
            "max_entry_size",
            "must be at most a fifth of `capacity`",
        )?;
        require(
            self.ignore_headers.iter().all(|name| name.parse::<HeaderName>().is_ok()),
            "ignore_headers",
            r#"must hold header names or "*""#,
        )?;
        require(!self.takeover_after.is_zero(), "takeover_after", "must be above zero")?;
        require(!self.tier_timeout.is_zero(), "tier_timeout", "must be above zero")
    }
}
