use seawall_core::{ConfigError, Hooks, Settings, Shared, settings::require};

use super::{Layers, Pipeline};
use crate::{
    BulkheadConfig, CacheConfig, ChaosConfig, CircuitBreakerConfig, FallbackConfig, HedgeConfig,
    RateLimitConfig, RetryConfig, TimeoutConfig,
};

seawall_core::settings! {
    /// The settings of a [`Pipeline`], which has just the layers that are set.
    pub struct PipelineConfig {
        /// Answers in place of a failure.
        fallback: Option<FallbackConfig> = None,
        /// Answers from stored responses.
        cache: Option<CacheConfig> = None,
        /// Bounds the whole call, retries included.
        timeout: Option<TimeoutConfig> = None,
        /// Tries again after a failure.
        retry: Option<RetryConfig> = None,
        /// Tries again beside a slow attempt, in place of `retry`.
        hedge: Option<HedgeConfig> = None,
        /// Stops calling an upstream that is down.
        circuit_breaker: Option<CircuitBreakerConfig> = None,
        /// Bounds attempts per second.
        rate_limit: Option<RateLimitConfig> = None,
        /// Bounds attempts in progress.
        bulkhead: Option<BulkheadConfig> = None,
        /// Bounds each attempt.
        attempt_timeout: Option<TimeoutConfig> = None,
        /// Injects faults.
        chaos: Option<ChaosConfig> = None,
    }
    code {
        hooks: Hooks,
    }
}

seawall_core::hooks!(PipelineConfig);

/// Writes what is the same for every layer of a pipeline.
macro_rules! for_each_layer {
    ($($layer:ident $edit:ident $config:ty,)*) => {
        impl PipelineConfig {
            $(
                #[doc = concat!("Changes some settings of `", stringify!($layer), "` and keeps the rest. ")]
                /// If the layer is not set, it starts from its defaults.
                pub fn $edit(mut self, edit: impl FnOnce($config) -> $config) -> Self {
                    self.$layer = Some(edit(self.$layer.unwrap_or_default()));
                    self
                }
            )*

            fn validate_layers(&self) -> Result<(), ConfigError> {
                $(self.$layer.iter().try_for_each(Settings::validate).map_err(|error| error.within(stringify!($layer)))?;)*
                Ok(())
            }

            fn assemble_layers(self, previous: Option<&Layers>) -> Layers {
                Layers {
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
    circuit_breaker edit_circuit_breaker CircuitBreakerConfig,
    rate_limit edit_rate_limit RateLimitConfig,
    bulkhead edit_bulkhead BulkheadConfig,
    attempt_timeout edit_attempt_timeout TimeoutConfig,
    chaos edit_chaos ChaosConfig,
}

impl PipelineConfig {
    /// Builds the pipeline, or names the setting that is not allowed.
    pub fn build(self) -> Result<Pipeline, ConfigError> {
        self.validate()?;
        Ok(self.assemble())
    }

    fn validate(&self) -> Result<(), ConfigError> {
        self.validate_layers()?;
        let is_alone = self.retry.is_none() || self.hedge.is_none();
        require(is_alone, "hedge", "cannot be used with retry; turn one of them off")?;
        if let (Some(total), Some(attempt)) = (&self.timeout, &self.attempt_timeout) {
            let rule = format!("{:?} is above timeout ({:?})", attempt.duration, total.duration);
            require(attempt.duration <= total.duration, "attempt_timeout", &rule)?;
        }
        Ok(())
    }

    pub(crate) fn assemble(mut self) -> Pipeline {
        self.attempt_timeout = self.attempt_timeout.map(TimeoutConfig::per_attempt);
        Pipeline { layers: Shared::new(self.assemble_layers(None)), scope: None }
    }
}
