use std::{sync::Arc, time::Duration};

use http::request::Parts;
use seawall_core::{
    __private::Shared,
    BoxError, ConfigError, Hooks, Key, Observer, Outcome, Settings, Verdict,
    config::{ByteSize, Callback, require},
    context::CancellationToken,
};
use tower::{Layer, service_fn};

use super::{
    Pipeline, Source,
    attempt::{AttemptLayer, BodyJudge},
    gate::{Before, GateLayer},
    layers::Layers,
};
use crate::{
    BulkheadConfig, CacheConfig, ChaosConfig, CircuitBreakerConfig, DeadlineConfig,
    EndpointsConfig, FallbackConfig, Finished, HedgeConfig, RateLimitConfig, RetryConfig,
    ThrottleConfig, TimeoutConfig,
    telemetry::{After, Meter, ReportLayer},
};

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a [`Pipeline`], which has just the layers that are set.
    pub struct PipelineConfig {
        /// Answers in place of a failure.
        fallback: Option<FallbackConfig> = None,
        /// Answers from stored responses.
        cache: Option<CacheConfig> = None,
        /// Bounds the whole call, retries included.
        timeout: Option<TimeoutConfig> = None => chose_timeout,
        /// Tries again after a failure.
        retry: Option<RetryConfig> = None => chose_retry,
        /// Tries again beside a slow attempt, in place of `retry`.
        hedge: Option<HedgeConfig> = None => chose_hedge,
        /// Sends each attempt to one of several replicas, mirrors or providers.
        endpoints: Option<EndpointsConfig> = None,
        /// Stops calling an upstream that is down.
        circuit_breaker: Option<CircuitBreakerConfig> = None,
        /// Paces attempts once the upstream throttles them.
        throttle: Option<ThrottleConfig> = None,
        /// Bounds attempts per second.
        rate_limit: Option<RateLimitConfig> = None,
        /// Bounds attempts in progress.
        bulkhead: Option<BulkheadConfig> = None,
        /// Bounds each attempt.
        attempt_timeout: Option<TimeoutConfig> = None => chose_attempt_timeout,
        /// Injects faults.
        chaos: Option<ChaosConfig> = None,
        /// Shares the time left with other services.
        deadline: Option<DeadlineConfig> = None,
        /// The largest request body.
        max_request_size: Option<ByteSize> = None,
        /// The largest response body.
        max_response_size: Option<ByteSize> = None,
        /// Your word that the service beneath does nothing but send the request, and follows no
        /// redirect. A write that could not connect is then sent again. hyper's client and tonic's
        /// channel are known to be direct; reqwest is only with `redirect(Policy::none())`.
        direct_transport: bool = false,
    }
    code {
        hooks: Hooks,
        body_judge: Option<BodyJudge>,
        before: Vec<Before>,
        after: Vec<After>,
        has_metrics: bool,
        from_preset: FromPreset,
    }
}

seawall_core::hooks!(PipelineConfig);

/// The settings that a preset chose and the user has not. They give way to those that the user has.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FromPreset {
    /// Whether `retry` or `hedge`, whichever is set, is the preset's.
    resend: bool,
    timeout: Option<Duration>,
    attempt_timeout: Option<Duration>,
}

impl PipelineConfig {
    /// Marks the settings so far as a preset's.
    pub(crate) fn into_preset(self) -> Self {
        let [timeout, attempt_timeout] =
            [&self.timeout, &self.attempt_timeout].map(|it| it.as_ref().map(|it| it.duration));
        Self { from_preset: FromPreset { resend: true, timeout, attempt_timeout }, ..self }
    }

    pub(crate) fn chose_retry(&mut self) {
        self.hedge.take_if(|_| self.retry.is_some() && self.from_preset.resend);
        self.from_preset.resend &= self.retry.is_none();
    }

    pub(crate) fn chose_hedge(&mut self) {
        self.retry.take_if(|_| self.hedge.is_some() && self.from_preset.resend);
        self.from_preset.resend &= self.hedge.is_none();
    }

    pub(crate) fn chose_attempt_timeout(&mut self) {
        self.from_preset.attempt_timeout = None;
    }

    pub(crate) fn chose_timeout(&mut self) {
        self.from_preset.timeout = None;
    }

    /// The timeout of the whole call, as it is built.
    fn whole_call(&self) -> Option<TimeoutConfig> {
        let total = self.timeout.clone()?;
        let is_presets = self.from_preset.timeout == Some(total.duration);
        Some(if is_presets { total.of_preset() } else { total })
    }

    /// The timeout of each attempt, as it is built. A preset's only makes room for another attempt,
    /// and keeps in proportion to the whole call's.
    fn each_attempt(&self) -> Option<TimeoutConfig> {
        let attempt = self.attempt_timeout.clone()?.per_attempt();
        let time = attempt.duration;
        Some(match self.timeout.as_ref().map(|total| total.duration) {
            _ if self.from_preset.attempt_timeout != Some(time) => attempt,
            Some(total) => attempt.duration(time.min(total).max(total / 3)).of_preset().soft(),
            None => attempt.of_preset(),
        })
    }
}

/// Writes what is the same for every layer of a pipeline.
macro_rules! for_each_layer {
    ($($layer:ident $edit:ident $config:ty,)*) => {
        /// The keys of a pipeline that hold tables.
        #[cfg(feature = "config")]
        pub(crate) const LAYERS: &[&str] = &[$(stringify!($layer),)* "deadline"];

        impl PipelineConfig {
            $(
                #[doc = concat!("Changes some settings of `", stringify!($layer), "` and keeps the rest. ")]
                /// If the layer is not set, it starts from its defaults.
                pub fn $edit(mut self, edit: impl FnOnce($config) -> $config) -> Self {
                    self.$layer = Some(edit(self.$layer.unwrap_or_default()));
                    // An edit keeps the rest, so it neither replaces a layer nor is replaced.
                    self.from_preset.resend &= !matches!(stringify!($layer), "retry" | "hedge");
                    self
                }
            )*

            fn validate_layers(&self) -> Result<(), ConfigError> {
                $(self.$layer.iter().try_for_each(Settings::validate).map_err(|error| error.within(stringify!($layer)))?;)*
                Ok(())
            }

            fn assemble_layers(self, meters: Option<Meter>, shutdown: CancellationToken, previous: Option<&Layers>) -> Layers {
                Layers {
                    report: ReportLayer::new(self.hooks.shown_name(), &self.after, meters),
                    observer: Shared::new(self.observer("pipeline")),
                    shutdown,
                    gate: GateLayer::new(&self),
                    attempt: AttemptLayer::new(&self),
                    #[cfg(feature = "metrics")]
                    name: self.hooks.shown_name().map(Into::into),
                    $($layer: self.$layer.map(|config| {
                        config.assemble(&self.hooks, previous.and_then(|layers| layers.$layer.as_ref()))
                    }),)*
                }
            }
        }
    };
}

for_each_layer! {
    fallback edit_fallback FallbackConfig,
    cache edit_cache CacheConfig,
    timeout edit_timeout TimeoutConfig,
    retry edit_retry RetryConfig,
    hedge edit_hedge HedgeConfig,
    endpoints edit_endpoints EndpointsConfig,
    circuit_breaker edit_circuit_breaker CircuitBreakerConfig,
    throttle edit_throttle ThrottleConfig,
    rate_limit edit_rate_limit RateLimitConfig,
    bulkhead edit_bulkhead BulkheadConfig,
    attempt_timeout edit_attempt_timeout TimeoutConfig,
    chaos edit_chaos ChaosConfig,
}

impl PipelineConfig {
    /// Adds a hook that runs once for each HTTP call, before any layer. It may change the request's
    /// head, or refuse the call with an error, which becomes the source of a
    /// [`Rejected`](crate::ErrorKind::Rejected).
    pub fn before(
        mut self,
        hook: impl Fn(&mut Parts) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.before.push(Callback(Arc::new(hook)));
        self
    }

    /// Adds a hook that runs once for each call, however it ends. One that panics does not disturb
    /// the call.
    pub fn after(mut self, hook: impl Fn(&Finished<'_>) + Send + Sync + 'static) -> Self {
        self.after.push(Callback(Arc::new(hook)));
        self
    }

    /// Adds a judge that also sees the start of each response's body: up to 64 KiB, or what has come
    /// in 2 s, or the first event of a stream. The caller still gets all of the body.
    ///
    /// It runs once for each attempt, and every layer goes by its verdict unless a
    /// [`judge`](Self::judge) gives another. `None` leaves a response to the default rules.
    ///
    /// ```
    /// use seawall::{PipelineConfig, Verdict};
    ///
    /// let pipeline = PipelineConfig::api().judge_body(|_, body| {
    ///     String::from_utf8_lossy(body).contains("insufficient_quota").then_some(Verdict::IGNORE)
    /// });
    /// ```
    pub fn judge_body(
        self,
        judge: impl Fn(Outcome<'_>, &[u8]) -> Option<Verdict> + Send + Sync + 'static,
    ) -> Self {
        self.judge_body_within(64 << 10, Duration::from_secs(2), judge)
    }

    /// Adds a judge as [`judge_body`](Self::judge_body) does, but one that sees up to `max_bytes`
    /// of the body, or what has come in `max_time`.
    pub fn judge_body_within(
        self,
        max_bytes: usize,
        max_time: Duration,
        judge: impl Fn(Outcome<'_>, &[u8]) -> Option<Verdict> + Send + Sync + 'static,
    ) -> Self {
        let judge = BodyJudge { max_bytes, max_time, judge: Callback(Arc::new(judge)) };
        Self { body_judge: Some(judge), ..self }
    }

    /// Counts and times calls, and counts events, through the `metrics` crate.
    #[cfg(feature = "metrics")]
    pub fn with_metrics(self) -> Self {
        Self { has_metrics: true, ..self }
    }

    /// Builds the pipeline, or names the setting that is not allowed.
    pub fn build(self) -> Result<Pipeline, ConfigError> {
        self.validate()?;
        Ok(self.assemble())
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        self.validate_layers()?;
        self.deadline
            .iter()
            .try_for_each(DeadlineConfig::validate)
            .map_err(|error| error.within("deadline"))?;
        let can_read = self.body_judge.as_ref().is_none_or(|judge| judge.max_bytes > 0);
        require(can_read, "judge_body", "must be allowed at least 1 byte")?;
        let is_alone = self.retry.is_none() || self.hedge.is_none();
        require(is_alone, "hedge", "cannot be used with retry; turn one of them off")?;
        if let (Some(total), Some(attempt)) =
            (&self.timeout, self.each_attempt().map(|it| it.duration))
        {
            let rule = format!("{attempt:?} is above timeout ({:?}); change one", total.duration);
            require(attempt <= total.duration, "attempt_timeout", &rule)?;
        }
        Ok(())
    }

    pub(crate) fn assemble(self) -> Pipeline {
        Pipeline { source: Source::Fixed(self.assemble_after(None)), scope: None }
    }

    /// Builds the layers from valid settings. They take over the live state of `previous`.
    pub(crate) fn assemble_after(mut self, previous: Option<&Layers>) -> Shared<Layers> {
        let shutdown = previous.map(|layers| layers.shutdown.clone()).unwrap_or_default();
        self.hooks.shutdown_on(shutdown.clone());
        self.share_what_is_safe_to_resend();
        (self.timeout, self.attempt_timeout) = (self.whole_call(), self.each_attempt());
        if let Some(timeout) = self.timeout.as_ref().or(self.attempt_timeout.as_ref()) {
            self.fallback = self.fallback.map(|it| bounded(it, timeout.clone(), &self.hooks));
        }
        // One circuit for all endpoints would never open while any of them works.
        if let Some(breaker) = &mut self.circuit_breaker
            && self.endpoints.is_some()
            && breaker.key.is_none()
        {
            breaker.key = Key::origin();
        }
        if self.attempt_timeout.is_some() {
            self.hedge = self.hedge.map(HedgeConfig::timeout_beneath);
        }
        if let Some(timeout) = &self.timeout {
            self.cache = self.cache.map(|cache| cache.timeout_beneath(timeout.duration));
        }
        #[cfg(feature = "metrics")]
        let meters = self.has_metrics.then(|| crate::telemetry::Meters::attach(&mut self.hooks));
        #[cfg(not(feature = "metrics"))]
        let meters = None;
        Shared::new(self.assemble_layers(meters, shutdown, previous))
    }

    /// What one layer is told about the upstream holds for all of them.
    fn share_what_is_safe_to_resend(&mut self) {
        let said = [
            self.retry.as_ref().map(RetryConfig::unprocessed),
            self.hedge.as_ref().map(HedgeConfig::unprocessed),
            self.fallback.as_ref().map(FallbackConfig::unprocessed),
        ];
        let said = said.into_iter().flatten().reduce(|first, next| first.or(&next));
        self.hooks.set_not_processed(said.unwrap_or_default());
        if let Some(fallback) = &mut self.fallback {
            fallback.assume_idempotent |=
                self.retry.as_ref().is_some_and(|it| it.assume_idempotent)
                    || self.hedge.as_ref().is_some_and(|it| it.assume_idempotent);
        }
    }

    /// The observer for a part of the pipeline that has no hooks of its own.
    pub(crate) fn observer(&self, name: &str) -> Observer {
        Hooks::default().observer(name, &self.hooks)
    }
}

/// The fallback is outside the pipeline's timeout, so that it can cover it. This gives its function
/// or service a timeout of its own, with the same settings.
fn bounded(fallback: FallbackConfig, timeout: TimeoutConfig, hooks: &Hooks) -> FallbackConfig {
    let duration = timeout.duration;
    let timeout = timeout.name("fallback_timeout").assemble(hooks, None);
    fallback.bounded_by(move |overrides, answer| {
        let duration = overrides.and_then(|asked| asked.timeout).unwrap_or(duration);
        Box::pin(timeout.layer(service_fn(|answer| answer)).call_within(duration, answer))
    })
}
