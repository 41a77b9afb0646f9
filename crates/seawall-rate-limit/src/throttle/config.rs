use std::time::Duration;

use seawall_core::{ConfigError, Hooks, Key, Settings, config::require};

use super::ThrottleLayer;

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a [`ThrottleLayer`].
    pub struct ThrottleConfig {
        /// The longest that a call waits for its turn. Its deadline bounds that too.
        max_wait: Duration = Duration::from_secs(60),
        /// The most calls that wait, for each key.
        queue: usize = 10_000,
        /// Whether to refuse the excess once calls keep arriving faster than the upstream takes
        /// them. Otherwise each waits for as long as it may.
        shed: bool = true,
        /// What to keep a separate pace for.
        key: Key = Key::origin(),
        /// Whether calls with other credentials, or forwarded for another client, have a pace of
        /// their own. A quota usually belongs to one caller.
        per_caller: bool = true,
        /// The most keys to keep a pace for. Only a key that has been throttled has one.
        max_keys: usize = 16_384,
    }
    code { hooks: Hooks, }
}

seawall_core::hooks!(ThrottleConfig => ThrottleLayer);

impl Settings for ThrottleConfig {
    type Layer = ThrottleLayer;

    fn validate(&self) -> Result<(), ConfigError> {
        require(self.max_keys > 0, "max_keys", "must be at least 1")
    }

    fn assemble(self, pipeline: &Hooks, previous: Option<&ThrottleLayer>) -> ThrottleLayer {
        let observer = self.hooks.observer("throttle", pipeline);
        ThrottleLayer::new(self, observer, previous)
    }
}
