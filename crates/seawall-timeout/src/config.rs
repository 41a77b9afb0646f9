use std::{sync::Arc, time::Duration};

use seawall_core::{
    __private::{Shared, TransportTimeout},
    Call, ConfigError, Hooks, Observer, Overrides, Settings,
    config::{FromDuration, require},
};

use crate::{TimeoutLayer, policy::Policy};

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a [`TimeoutLayer`].
    pub struct TimeoutConfig {
        /// How long the call may take, up to the response's head. It starts again whenever the
        /// request body makes progress, unless `body` is `whole` or the mode is abandoning.
        duration: Duration = Duration::from_secs(30),
        /// What happens to work that takes longer.
        mode: TimeoutMode = TimeoutMode::Cooperative,
        /// How much longer the caller waits for work that has been told to stop. What the work
        /// returns in that time goes to the caller.
        grace: Duration = Duration::ZERO,
        /// How the response body is timed.
        body: BodyTimeout = BodyTimeout::Stall,
        /// The longest gap in a response body. Without it, `duration`.
        stall: Option<Duration> = None,
        /// The longest gap in an event stream, a gRPC stream or a stream of JSON or lines, if that
        /// is longer than `stall`.
        stream_stall: Duration = Duration::from_secs(300),
        /// How many abandoned calls may be running. At that many, new calls are refused.
        max_abandoned: usize = 256,
        /// How long abandoned work may run on before it is dropped.
        max_overrun: Duration = Duration::from_secs(600),
    }
    code {
        hooks: Hooks,
        per_attempt: bool,
        is_presets: bool,
        is_soft: bool,
    }
}

seawall_core::hooks!(TimeoutConfig => TimeoutLayer);

seawall_core::choices! {
    serde if feature = "serde";
    /// What a timeout does with work that takes too long.
    pub enum TimeoutMode {
        /// Cancels its token and drops it.
        Cooperative = "cooperative",
        /// Cancels its token and lets it run on. The work is polled on tokio's blocking threads.
        Abandoning = "abandoning",
    }
}

seawall_core::choices! {
    serde if feature = "serde";
    /// How a timeout treats the response body.
    pub enum BodyTimeout {
        /// The body fails if it goes quiet for too long.
        Stall = "stall",
        /// The body must end by the call's deadline, which no upload moves.
        Whole = "whole",
        /// The body is not timed.
        Off = "off",
    }
}

impl TimeoutConfig {
    /// Marks this as the timeout of one attempt, which [`Overrides::attempt_timeout`] then replaces.
    pub fn per_attempt(self) -> Self {
        Self { per_attempt: true, ..self }
    }

    /// Marks the duration as a preset's, which gives way to a longer one that a request states for
    /// its transport.
    #[doc(hidden)]
    pub fn of_preset(self) -> Self {
        Self { is_presets: true, ..self }
    }

    /// Has an attempt that outlasts the duration run on, and be reported as overdue to the layers
    /// above, unless other settings say what is to become of it. A timeout further out must end it.
    #[doc(hidden)]
    pub fn soft(self) -> Self {
        let is_plain = self.mode == TimeoutMode::Cooperative && self.grace.is_zero();
        Self { is_soft: is_plain && self.body != BodyTimeout::Whole, ..self }
    }

    /// Whether the timeout bounds silence, so that it waits for an upload that is making progress.
    #[inline]
    pub(crate) fn follows_upload(&self) -> bool {
        self.mode == TimeoutMode::Cooperative && self.body != BodyTimeout::Whole
    }

    /// Whether the user has said how the response body is timed.
    fn has_body_settings(&self) -> bool {
        self.stall.is_some() || self.stream_stall != Self::default().stream_stall
    }

    /// The duration for a request that overrides nothing.
    #[inline]
    pub(crate) fn duration_for(&self, request: &impl Call) -> Duration {
        let head = request.head().filter(|_| self.is_presets);
        let stated = head.and_then(|head| head.extensions.get::<TransportTimeout>());
        stated.map_or(self.duration, |stated| stated.0.max(self.duration))
    }

    /// The duration that a request asks for.
    #[inline]
    pub(crate) fn overridden(&self, asked: &Overrides) -> Option<Duration> {
        asked.attempt_timeout.filter(|_| self.per_attempt).or(asked.timeout)
    }

    pub(crate) fn observer(&self, pipeline: &Hooks) -> Observer {
        self.hooks.observer(if self.per_attempt { "attempt_timeout" } else { "timeout" }, pipeline)
    }
}

impl From<Duration> for TimeoutConfig {
    fn from(duration: Duration) -> Self {
        Self::default().duration(duration)
    }
}

impl FromDuration for TimeoutConfig {}

impl Settings for TimeoutConfig {
    type Layer = TimeoutLayer;

    fn validate(&self) -> Result<(), ConfigError> {
        require(!self.duration.is_zero(), "duration", "must be above 0")?;
        require(self.stall != Some(Duration::ZERO), "stall", "must be above 0")?;
        require(
            self.stall.is_none() || self.body == BodyTimeout::Stall,
            "stall",
            r#"needs body = "stall""#,
        )?;
        require(self.max_abandoned > 0, "max_abandoned", "must be at least 1")?;
        require(!self.max_overrun.is_zero(), "max_overrun", "must be above 0")?;
        let (default, abandons) = (Self::default(), self.mode == TimeoutMode::Abandoning);
        let needs_mode = r#"needs mode = "abandoning""#;
        require(
            abandons || self.max_abandoned == default.max_abandoned,
            "max_abandoned",
            needs_mode,
        )?;
        require(abandons || self.max_overrun == default.max_overrun, "max_overrun", needs_mode)?;
        require(
            self.body == BodyTimeout::Stall || self.stream_stall == default.stream_stall,
            "stream_stall",
            r#"needs body = "stall""#,
        )
    }

    fn assemble(self, pipeline: &Hooks, previous: Option<&TimeoutLayer>) -> TimeoutLayer {
        let abandoned = previous.map_or_else(Arc::default, |previous| previous.0.abandoned.clone());
        let (observer, has_body_settings) = (self.observer(pipeline), self.has_body_settings());
        TimeoutLayer(Shared::new(Policy { config: self, observer, has_body_settings, abandoned }))
    }
}
