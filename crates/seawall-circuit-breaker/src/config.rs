use std::time::Duration;

use seawall_core::{
    ConfigError, Hooks, Key, Settings, Statuses,
    config::{require, require_statuses},
};

use crate::CircuitBreakerLayer;

/// The break that goes with a rule of the user's own, unless `open_for` gives another.
const BREAK: Duration = Duration::from_secs(5);
/// A count window keeps two bits for each call.
const MAX_WINDOW_CALLS: u32 = 10_000;
/// The calls in the count windows of all keys, which then take 64 MiB.
const MAX_COUNTED_CALLS: usize = 1 << 28;

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a circuit breaker.
    ///
    /// By default a circuit opens on an outage: 20 failures in a row, or 5 in a row that span a
    /// second, and more of them while the upstream still succeeds now and then. It then lets single
    /// probes through, and closes on the first success.
    ///
    /// `consecutive_failures` or `failure_rate` replaces that rule. Either of them, `slow_after` or
    /// `open_for` replaces those probes with a fixed break.
    pub struct CircuitBreakerConfig {
        /// Opens on exactly this many failures in a row.
        consecutive_failures: Option<u32> = None,
        /// Opens when this share of the calls in the window has failed.
        failure_rate: Option<f64> = None,
        /// The statuses and gRPC codes that count as failures, in place of the default ones of each
        /// protocol that it names.
        statuses: Option<Statuses> = None,
        /// Counts a call as slow if its response takes this long to begin.
        slow_after: Option<Duration> = None,
        /// Opens when this share of the calls in the window was slow. Needs `slow_after`.
        slow_rate: f64 = 0.5,
        /// How far back the rates look.
        window: Duration = Duration::from_secs(30),
        /// Has the rates look back over this many calls, in place of `window`.
        window_calls: Option<u32> = None,
        /// The fewest calls on which a rate is judged. A full count window is always enough.
        min_calls: u32 = 20,
        /// A fixed break, in which nothing passes and after which the circuit is half-open. It is
        /// 5 s if this is not set and a count or a rate is.
        open_for: Option<Duration> = None,
        /// Doubles a fixed break after each failed probe, up to this.
        max_open_for: Option<Duration> = None,
        /// How many probes a half-open circuit admits. All must succeed for it to close.
        probes: u32 = 1,
        /// How long a half-open circuit waits for its probes before it admits others; at least the break.
        probe_timeout: Duration = Duration::from_secs(30),
        /// Without a fixed break, the longest time between probes. They start 10 ms apart. With `hold`,
        /// up to twice this follows a write that is slow to fail.
        probe_interval: Duration = Duration::from_millis(750),
        /// For this long after a circuit opens, its callers wait for it to close and are not refused.
        hold: Option<Duration> = None,
        /// The most callers that wait for one circuit.
        max_held: usize = 4096,
        /// Changes state and emits events, but refuses nothing.
        observe_only: bool = false,
        /// What to keep a separate circuit for.
        key: Key = Key::none(),
        /// The most keys to keep a circuit for. Left as it is, it shrinks so that the count windows of
        /// all keys fit in 64 MiB.
        max_keys: usize = 131_072,
    }
    code { hooks: Hooks, }
}

seawall_core::hooks!(CircuitBreakerConfig => CircuitBreakerLayer);

impl CircuitBreakerConfig {
    /// Whether a rate is judged, so that every call must be counted.
    #[inline]
    pub(crate) fn has_window(&self) -> bool {
        self.failure_rate.is_some() || self.slow_after.is_some()
    }

    /// The first break, unless probes are paced. One success says too little to undo a user's rule.
    pub(crate) fn fixed_break(&self) -> Option<Duration> {
        let has_rule = self.consecutive_failures.is_some() || self.has_window();
        self.open_for.or(has_rule.then_some(BREAK))
    }

    /// The most keys to keep a circuit for.
    pub(crate) fn key_bound(&self) -> usize {
        let calls = self.window_calls.filter(|_| self.max_keys == Self::default().max_keys);
        calls.map_or(self.max_keys, |calls| self.max_keys.min(MAX_COUNTED_CALLS / calls as usize))
    }

    /// Names a setting that was changed, but that the others leave with no effect.
    fn refuse_idle_settings(&self) -> Result<(), ConfigError> {
        const FIXED: &str = "`open_for`, `consecutive_failures`, `failure_rate` or `slow_after`";
        let (default, is_fixed) = (Self::default(), self.fixed_break().is_some());
        let (needs_break, needs_paced) =
            (format!("needs {FIXED}"), format!("has no effect with {FIXED}"));
        let with_break = (is_fixed, &*needs_break);
        let with_rate = (self.has_window(), "needs `failure_rate` or `slow_after`");
        let by_time = (self.window_calls.is_none(), "has no effect with `window_calls`");
        let with_slow = (self.slow_after.is_some(), "needs `slow_after`");
        [
            (
                "probe_interval",
                self.probe_interval == default.probe_interval,
                (!is_fixed, &*needs_paced),
            ),
            ("probes", self.probes == default.probes, with_break),
            ("probe_timeout", self.probe_timeout == default.probe_timeout, with_break),
            ("slow_rate", self.slow_rate == default.slow_rate, with_slow),
            ("window", self.window == default.window, with_rate),
            ("window", self.window == default.window, by_time),
            ("window_calls", self.window_calls.is_none(), with_rate),
            ("min_calls", self.min_calls == default.min_calls, with_rate),
            ("max_held", self.max_held == default.max_held, (self.hold.is_some(), "needs `hold`")),
        ]
        .into_iter()
        .try_for_each(|(name, is_default, (is_used, why))| {
            require(is_default || is_used, name, why)
        })
    }
}

impl Settings for CircuitBreakerConfig {
    type Layer = CircuitBreakerLayer;

    fn validate(&self) -> Result<(), ConfigError> {
        for (is_zero, name) in [
            (self.consecutive_failures == Some(0), "consecutive_failures"),
            (self.min_calls == 0, "min_calls"),
            (self.probes == 0, "probes"),
            (self.max_held == 0, "max_held"),
            (self.max_keys == 0, "max_keys"),
        ] {
            require(!is_zero, name, "must be at least 1")?;
        }
        for (duration, name) in [
            (self.slow_after, "slow_after"),
            (Some(self.window), "window"),
            (self.open_for, "open_for"),
            (Some(self.probe_timeout), "probe_timeout"),
            (Some(self.probe_interval), "probe_interval"),
            (self.hold, "hold"),
        ] {
            require(duration != Some(Duration::ZERO), name, "must be above zero")?;
        }
        for (rate, name) in
            [(self.failure_rate, "failure_rate"), (Some(self.slow_rate), "slow_rate")]
        {
            let is_share = rate.is_none_or(|rate| rate > 0.0 && rate <= 1.0);
            require(is_share, name, "must be above 0 and at most 1")?;
        }
        require(
            self.window_calls.is_none_or(|calls| (1..=MAX_WINDOW_CALLS).contains(&calls)),
            "window_calls",
            &format!("must be from 1 to {MAX_WINDOW_CALLS}"),
        )?;
        require(
            self.max_open_for
                .is_none_or(|max| self.fixed_break().is_some_and(|first| first <= max)),
            "max_open_for",
            "needs an `open_for` that is no longer",
        )?;
        require_statuses(self.statuses.as_ref(), "statuses")?;
        self.refuse_idle_settings()
    }

    fn assemble(self, pipeline: &Hooks, previous: Option<&Self::Layer>) -> Self::Layer {
        let observer = self.hooks.observer("circuit_breaker", pipeline);
        CircuitBreakerLayer::assemble(self, observer, previous)
    }
}
