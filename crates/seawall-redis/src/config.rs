use std::{sync::Arc, time::Duration};

use seawall_core::{
    ConfigError, Event, Hooks, Settings,
    config::{Callback, IntoSetting, require},
};

use crate::{Redis, RedisUrl, dial::Dialer, handle::Link};

type Listener = Callback<dyn Fn(&Event<'_>) + Send + Sync>;

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a link to [`Redis`].
    pub struct RedisConfig {
        /// Where Redis is.
        url: RedisUrl = "redis://127.0.0.1:6379".into_setting(),
        /// For `rediss://`, a PEM file of the authorities to trust in place of the system's.
        ca_file: Option<String> = None,
        /// What every key and channel starts with. Fleets with different prefixes share nothing.
        prefix: String = "seawall:".into(),
        /// The longest that a call waits for a command, connecting included.
        timeout: Duration = Duration::from_millis(100),
        /// The longest for what no call waits on: connecting, storing, purging and heartbeats.
        background_timeout: Duration = Duration::from_secs(2),
    }
    code {
        listeners: Vec<Listener>,
    }
}

impl RedisConfig {
    /// Adds a listener for the events of the breaker and the timeouts that guard Redis, and for the
    /// `StoreFailed` of a lost subscription.
    pub fn on_event(mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.listeners.push(Callback(Arc::new(listener)));
        self
    }

    /// Builds the link, or names the setting that is not allowed. It needs no runtime and no server.
    pub fn build(self) -> Result<Redis, ConfigError> {
        self.validate()?;
        Ok(self.assemble(&Hooks::default(), None))
    }

    /// What `ca_file` holds now, so that a reload takes up a renewed file.
    pub(crate) fn authorities(&self) -> Option<Vec<u8>> {
        std::fs::read(self.ca_file.as_ref()?).ok()
    }

    fn is_that_of(&self, link: &Link) -> bool {
        let other = &link.config;
        (&self.url, &self.prefix, self.timeout, self.background_timeout)
            == (&other.url, &other.prefix, other.timeout, other.background_timeout)
            && self.authorities() == link.authorities
    }
}

impl Settings for RedisConfig {
    type Layer = Redis;

    fn validate(&self) -> Result<(), ConfigError> {
        Dialer::new(self)?;
        // ACLs and the first release's purges match keys by patterns, where others have a meaning.
        let is_plain = |char: char| char.is_ascii_alphanumeric() || "_-.:/{}".contains(char);
        let rule = "may hold only letters, digits and _-.:/{}";
        require(self.prefix.chars().all(is_plain), "prefix", rule)?;
        require(!self.timeout.is_zero(), "timeout", "must be above 0")?;
        require(!self.background_timeout.is_zero(), "background_timeout", "must be above 0")
    }

    /// Unchanged settings give `previous` again, with its connections and its listeners.
    fn assemble(self, pipeline: &Hooks, previous: Option<&Redis>) -> Redis {
        let kept = previous.filter(|previous| self.is_that_of(&previous.0));
        kept.cloned().unwrap_or_else(|| Redis::new(self, pipeline))
    }
}
