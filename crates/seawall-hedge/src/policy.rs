//! What all clones of a layer share, and whether a call may have another attempt.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    Budget, Call, GiveUp, Hooks, KeyHash, Moment, Observer, deadline, keyed::Keyed,
};
use tokio::time::Instant;

use crate::{HedgeConfig, latency::Latencies};

const FIRST_LOOK: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) config: HedgeConfig,
    pub(crate) observer: Observer,
    pub(crate) budget: Option<Budget>,
    pub(crate) latencies: Arc<Keyed<Latencies>>,
}

/// What was learnt from the request before the first attempt consumed it.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) idempotent: bool,
    pub(crate) started: Moment,
    latency_key: KeyHash,
    budget_key: KeyHash,
}

impl Policy {
    pub(crate) fn new(config: HedgeConfig, pipeline: &Hooks, previous: Option<&Self>) -> Self {
        let spent = previous.and_then(|previous| previous.budget.as_ref());
        let latencies =
            previous.map_or_else(|| Arc::new(Keyed::new(0)), |previous| previous.latencies.clone());
        latencies.set_max_keys(config.max_keys);
        Self {
            observer: config.hooks.observer("hedge", pipeline),
            budget: config.budget.clone().map(|budget| Budget::new(budget, spent)),
            latencies,
            config,
        }
    }

    #[inline]
    pub(crate) fn terms(&self, request: &impl Call) -> Terms {
        Terms {
            idempotent: self.config.assume_idempotent || request.is_idempotent(),
            started: deadline::moment(),
            latency_key: self.config.key.hash(request),
            budget_key: self
                .budget
                .as_ref()
                .map_or(KeyHash::NONE, |budget| budget.key().hash(request)),
        }
    }

    /// How long an attempt runs before it is hedged.
    pub(crate) fn delay(&self, terms: Terms) -> Duration {
        self.known_delay(terms).unwrap_or(self.config.initial_delay)
    }

    /// When to look at a first attempt again, from its start. If that is within `waited`, it is slow.
    ///
    /// Calls that start before there is a measurement look now and then whether one has come.
    #[inline]
    pub(crate) fn next_look(&self, terms: Terms, waited: Duration) -> Duration {
        let look = || waited.saturating_mul(2).max(FIRST_LOOK).min(self.config.initial_delay);
        self.known_delay(terms).unwrap_or_else(look)
    }

    #[inline]
    fn known_delay(&self, terms: Terms) -> Option<Duration> {
        self.config.delay.or_else(|| self.latencies.peek(terms.latency_key).percentile())
    }

    /// Records the time to a success. If a hedge won, the first attempt would have taken longer
    /// still, so the sample falls on the right side of the percentile.
    #[inline]
    pub(crate) fn measure(&self, terms: Terms) {
        if terms.idempotent && self.config.delay.is_none() {
            let latency = Moment::now().since(terms.started);
            let percentile = self.config.percentile;
            self.latencies.with(terms.latency_key, |seen| seen.record(latency, percentile));
        }
    }

    /// The wait after failure number `failures`, from 1. `random` is in `0..1`.
    pub(crate) fn pause(&self, failures: u32, asked: Duration, random: f64) -> Duration {
        let mean = self.config.pause.saturating_mul(2_u32.saturating_pow(failures - 1));
        let jittered = Duration::try_from_secs_f64(mean.as_secs_f64() * (0.5 + random));
        jittered.unwrap_or(Duration::MAX).min(self.config.max_pause).max(asked)
    }

    /// Checks that an attempt can start at `at`.
    pub(crate) fn fits(at: Instant) -> Result<(), GiveUp> {
        match deadline::deadline() {
            Some(deadline) if at >= deadline => Err(GiveUp::Deadline),
            _ => Ok(()),
        }
    }

    pub(crate) fn withdraw(&self, terms: Terms) -> Result<(), GiveUp> {
        let is_paid = self.budget.as_ref().is_none_or(|budget| budget.withdraw(terms.budget_key));
        if is_paid { Ok(()) } else { Err(GiveUp::Budget) }
    }

    #[inline]
    pub(crate) fn deposit(&self, terms: Terms) {
        self.budget.iter().for_each(|budget| budget.deposit(terms.budget_key));
    }

    pub(crate) fn refund(&self, terms: Terms) {
        self.budget.iter().for_each(|budget| budget.refund(terms.budget_key));
    }
}
