use std::time::Duration;

use seawall_core::{ConfigError, Hooks, Key, Settings, config::require};

use crate::BulkheadLayer;

seawall_core::choices! {
    serde if feature = "serde";
    /// Which of the waiting calls of one priority gets the next permit.
    pub enum QueueOrder {
        /// The one that has waited longest.
        Fifo = "fifo",
        /// The newest, so that under overload the calls that are served are served promptly.
        Lifo = "lifo",
    }
}

seawall_core::choices! {
    serde if feature = "serde";
    /// When a call gives its permit back.
    pub enum Release {
        /// When the response body ends, fails or is dropped.
        Body = "body",
        /// When the response's head arrives.
        Head = "head",
    }
}

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a bulkhead.
    pub struct BulkheadConfig {
        /// A fixed limit on calls in progress. Without one, the limit adapts.
        limit: Option<usize> = None,
        /// Without a fixed limit, routes that have stopped answering may have this many calls in progress.
        headroom: usize = 1000,
        /// An adaptive limit never rises above this.
        max_limit: usize = 65_536,
        /// Overload never lowers an adaptive limit below this.
        min_limit: usize = 4,
        /// An adaptive limit falls once an overloaded upstream has this much work waiting.
        max_backlog: Duration = Duration::from_secs(9),
        /// The backlog may be this many times as long when it comes from a surge of calls, and the
        /// upstream does as much as ever.
        surge_factor: f64 = 1.0,
        /// Without a fixed limit, calls are refused while the runtime keeps running this late, as it
        /// does when handlers need more CPU than there is.
        max_lag: Option<Duration> = None,
        /// The most calls that wait for a permit, for each key.
        queue: usize = 10_000,
        /// The longest that a call waits for a permit.
        max_wait: Duration = Duration::from_millis(1500),
        /// Which of the waiting calls of one priority goes next.
        order: QueueOrder = QueueOrder::Fifo,
        /// When a call gives its permit back.
        release: Release = Release::Body,
        /// What to keep a separate limit and queue for.
        key: Key = Key::none(),
        /// The most keys to keep a limit for.
        max_keys: usize = 131_072,
    }
    code { hooks: Hooks, }
}

seawall_core::hooks!(BulkheadConfig => BulkheadLayer);

impl Settings for BulkheadConfig {
    type Layer = BulkheadLayer;

    fn validate(&self) -> Result<(), ConfigError> {
        for (count, name) in [
            (self.limit.unwrap_or(1), "limit"),
            (self.headroom, "headroom"),
            (self.max_limit, "max_limit"),
            (self.min_limit, "min_limit"),
            (self.max_keys, "max_keys"),
        ] {
            require(count > 0, name, "must be at least 1")?;
        }
        require(
            (1.0..=100.0).contains(&self.surge_factor),
            "surge_factor",
            "must be from 1 to 100",
        )?;
        require(self.max_lag != Some(Duration::ZERO), "max_lag", "must be above zero")?;
        require(!self.max_backlog.is_zero(), "max_backlog", "must be above zero")
    }

    fn assemble(self, pipeline: &Hooks, previous: Option<&Self::Layer>) -> Self::Layer {
        let observer = self.hooks.observer("bulkhead", pipeline);
        BulkheadLayer::assemble(self, observer, previous)
    }
}
