use std::{sync::Arc, time::Duration};

use http::request::Parts;
use seawall_core::{
    __private::{NotProcessed, Prepare, Shared},
    BudgetConfig, ConfigError, Hooks, Key, Settings, Statuses,
    config::{ByteSize, Callback, require, require_statuses},
};

use crate::{HedgeLayer, policy::Policy};

/// Bounds the attempts that one call can have in flight.
const MAX_HEDGES: u32 = 32;

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a [`HedgeLayer`].
    pub struct HedgeConfig {
        /// How many attempts may follow the first, up to 32.
        hedges: u32 = 2,
        /// How long an attempt runs before the next starts. If not set, this is measured.
        delay: Option<Duration> = None,
        /// The percentile of recent latencies that is the measured delay, from 50 to 99.9.
        percentile: f64 = 95.0,
        /// The delay until there are enough latencies to measure.
        initial_delay: Duration = Duration::from_secs(1),
        /// The mean wait after a failed attempt. It doubles with each further failure.
        pause: Duration = Duration::from_millis(100),
        /// The longest such wait. If `Retry-After` asks for more, no further attempt is made.
        max_pause: Duration = Duration::from_secs(30),
        /// The budget that pays for every attempt after the first.
        budget: Option<BudgetConfig> = Some(BudgetConfig::default()),
        /// Treats every request as safe to send twice, as for gRPC calls that only read.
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
        /// What to measure latencies separately for.
        key: Key = Key::origin(),
        /// The most keys to measure latencies for.
        max_keys: usize = 16_384,
    }
    code {
        has_timeout_beneath: bool,
        hooks: Hooks,
        prepare: Option<Prepare>,
    }
}

seawall_core::hooks!(HedgeConfig => HedgeLayer);

impl HedgeConfig {
    /// Says that an attempt timeout beneath tells when a call may be hung, so this need not guess.
    #[doc(hidden)]
    pub fn timeout_beneath(self) -> Self {
        Self { has_timeout_beneath: true, ..self }
    }

    /// What these settings say about answers that prove a request to have had no effect.
    #[doc(hidden)]
    pub fn unprocessed(&self) -> NotProcessed {
        NotProcessed {
            statuses: self.not_processed.clone(),
            trust_should_retry: self.trust_should_retry,
        }
    }

    /// Changes the request's head for each attempt after the first, given its number from 2: to
    /// send it to another replica, say. Every attempt starts from the original head.
    pub fn before_hedge(self, prepare: impl Fn(&mut Parts, u32) + Send + Sync + 'static) -> Self {
        let prepare: Prepare = Callback(Arc::new(move |mut head, next| {
            prepare(&mut head, next.number);
            Box::pin(std::future::ready(Ok(head)))
        }));
        Self { prepare: Some(prepare), ..self }
    }
}

impl Settings for HedgeConfig {
    type Layer = HedgeLayer;

    fn validate(&self) -> Result<(), ConfigError> {
        require_statuses(self.not_processed.as_ref(), "not_processed")?;
        require(self.hedges <= MAX_HEDGES, "hedges", "must be at most 32")?;
        require((50.0..=99.9).contains(&self.percentile), "percentile", "must be from 50 to 99.9")?;
        require(self.pause <= self.max_pause, "pause", "must not be above max_pause")?;
        require(self.max_keys > 0, "max_keys", "must be at least 1")?;
        let budget = self.budget.iter().try_for_each(BudgetConfig::validate);
        budget.map_err(|error| error.within("budget"))
    }

    fn assemble(self, pipeline: &Hooks, previous: Option<&HedgeLayer>) -> HedgeLayer {
        let previous = previous.map(|previous| &*previous.0);
        HedgeLayer(Shared::new(Policy::new(self, pipeline, previous)))
    }
}
