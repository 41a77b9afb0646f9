use std::{sync::Arc, time::Duration};

use http::request::Parts;
use seawall_core::{
    __private::{Budget, NotProcessed, Prepare, ResendPolicy, Shared, Style},
    BoxError, BudgetConfig, ConfigError, Hooks, Settings, Statuses,
    config::{ByteSize, Callback, require, require_statuses},
};

use crate::{Backoff, NextAttempt, RetryLayer};

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a [`RetryLayer`].
    pub struct RetryConfig {
        /// How many attempts may follow the first.
        retries: u32 = 3,
        /// How the wait grows from one retry to the next.
        backoff: Backoff = Backoff::Exponential,
        /// The wait before the first retry.
        delay: Duration = Duration::from_millis(100),
        /// The factor by which an exponential wait grows.
        multiplier: f64 = 2.0,
        /// The longest wait. If `Retry-After` asks for more, the caller gets that response at once.
        max_delay: Duration = Duration::from_secs(30),
        /// Whether waits are spread at random, so that callers do not return together.
        jitter: bool = true,
        /// The budget that pays for retries.
        budget: Option<BudgetConfig> = Some(BudgetConfig::default()),
        /// The statuses and gRPC codes to retry, in place of the default ones of each protocol that
        /// it names.
        statuses: Option<Statuses> = None,
        /// Whether every request is safe to resend, POST and PATCH too.
        assume_idempotent: bool = false,
        /// The statuses after which the upstream has not acted on a request, so that any method may
        /// be sent again. In a pipeline, this holds for all of its layers.
        not_processed: Option<Statuses> = None,
        /// Whether `x-should-retry: true` and `stripe-should-retry: true` say the same. Otherwise
        /// they get only an idempotent request sent again.
        trust_should_retry: bool = false,
        /// How much of a streaming request body is kept. A larger one is sent once.
        replay_limit: ByteSize = ByteSize(1 << 20),
        /// Whether a response body that breaks is fetched again: whole if it is small, and otherwise
        /// from where it stopped.
        resume: bool = true,
        /// Whether attempts made by a retry further in count as one, so that the two multiply.
        multiply_nested: bool = false,
    }
    code {
        hooks: Hooks,
        backoff_fn: Option<Callback<dyn Fn(u32) -> Duration + Send + Sync>>,
        prepare: Option<Prepare>,
    }
}

seawall_core::hooks!(RetryConfig => RetryLayer);

impl RetryConfig {
    /// What these settings say about answers that prove a request to have had no effect.
    #[doc(hidden)]
    pub fn unprocessed(&self) -> NotProcessed {
        NotProcessed {
            statuses: self.not_processed.clone(),
            trust_should_retry: self.trust_should_retry,
        }
    }

    /// Takes each wait from `backoff`, given the retry's number from 1. The cap and jitter still apply.
    pub fn backoff_with(self, backoff: impl Fn(u32) -> Duration + Send + Sync + 'static) -> Self {
        Self { backoff_fn: Some(Callback(Arc::new(backoff))), ..self }
    }

    /// Changes the request's head before each retry, after the wait: to sign it again, say, or to
    /// refresh a token. Changes carry over to later attempts. An error ends the call.
    pub fn before_retry<F, Fut>(self, prepare: F) -> Self
    where
        F: Fn(Parts, NextAttempt) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Parts, BoxError>> + Send + 'static,
    {
        Self {
            prepare: Some(Callback(Arc::new(move |head, next| Box::pin(prepare(head, next))))),
            ..self
        }
    }
}

impl Settings for RetryConfig {
    type Layer = RetryLayer;

    fn validate(&self) -> Result<(), ConfigError> {
        require_statuses(self.not_processed.as_ref(), "not_processed")?;
        require(
            self.multiplier.is_finite() && self.multiplier >= 1.0,
            "multiplier",
            "must be 1 or more",
        )?;
        let is_used = self.backoff == Backoff::Exponential && self.backoff_fn.is_none();
        let is_default = self.multiplier == Self::default().multiplier;
        require(is_used || is_default, "multiplier", r#"needs backoff = "exponential""#)?;
        let cap = format!("is above max_delay ({:?})", self.max_delay);
        require(self.delay <= self.max_delay, "delay", &cap)?;
        require_statuses(self.statuses.as_ref(), "statuses")?;
        self.budget
            .iter()
            .try_for_each(BudgetConfig::validate)
            .map_err(|error| error.within("budget"))
    }

    fn assemble(self, pipeline: &Hooks, previous: Option<&RetryLayer>) -> RetryLayer {
        let spent = previous.and_then(|previous| previous.0.budget.as_ref());
        RetryLayer(Shared::new(ResendPolicy {
            style: Style::Retry,
            observer: self.hooks.observer("retry", pipeline).trusting(self.unprocessed()),
            max_resends: self.retries,
            backoff: self.waits(),
            budget: self.budget.map(|config| Budget::new(config, spent)),
            statuses: self.statuses,
            assume_idempotent: self.assume_idempotent,
            replay_limit: self.replay_limit.0,
            multiply_nested: self.multiply_nested,
            resume: self.resume,
            prepare: self.prepare,
        }))
    }
}
