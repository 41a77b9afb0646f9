//! What all clones of a layer share, and how long an attempt runs before it is hedged.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    __private::{Backoff, Budget, Keyed, Moment, ResendPolicy, Shared, Style, scale},
    Hooks, KeyHash,
    config::Callback,
    context,
};

use crate::{HedgeConfig, latency::Latencies};

const FIRST_LOOK: Duration = Duration::from_millis(50);
/// Two slow attempts are seldom bad luck, so a third waits for this many measured delays.
const LATER: u32 = 3;
const OVERDUE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) config: HedgeConfig,
    pub(crate) resend: Shared<ResendPolicy>,
    pub(crate) latencies: Arc<Keyed<Latencies>>,
}

impl Policy {
    pub(crate) fn new(config: HedgeConfig, pipeline: &Hooks, previous: Option<&Self>) -> Self {
        let spent = previous.and_then(|previous| previous.resend.budget.as_ref());
        let latencies =
            previous.map_or_else(|| Arc::new(Keyed::new(0)), |previous| previous.latencies.clone());
        latencies.set_max_keys(config.max_keys);
        let pause = config.pause;
        let mean = move |failures| scale(pause, f64::from(failures - 1).exp2());
        let resend = Shared::new(ResendPolicy {
            style: Style::Hedge,
            observer: config.hooks.observer("hedge", pipeline).trusting(config.unprocessed()),
            max_resends: config.hedges,
            backoff: Backoff {
                mean: Callback(Arc::new(mean)),
                max: config.max_pause,
                jitter: true,
            },
            budget: config.budget.clone().map(|budget| Budget::new(budget, spent)),
            statuses: None,
            assume_idempotent: config.assume_idempotent,
            replay_limit: config.replay_limit.0,
            multiply_nested: false,
            resume: config.resume,
            prepare: config.prepare.clone(),
        });
        Self { config, resend, latencies }
    }

    /// How long an attempt runs before it is hedged.
    fn delay(&self, key: KeyHash) -> Duration {
        self.known_delay(key).unwrap_or(self.config.initial_delay)
    }

    /// When to look at a first attempt again, counted from its start. It is slow if that is within
    /// the time that it has `waited`.
    ///
    /// Calls that start before there is a measurement look now and then whether one has come.
    #[inline]
    pub(crate) fn next_look(&self, key: KeyHash, waited: Duration) -> Duration {
        let look = || waited.saturating_mul(2).max(FIRST_LOOK).min(self.config.initial_delay);
        self.known_delay(key).unwrap_or_else(look)
    }

    #[inline]
    fn known_delay(&self, key: KeyHash) -> Option<Duration> {
        self.config.delay.or_else(|| self.latencies.peek(key).percentile())
    }

    /// Whether a slow call may be hedged now.
    ///
    /// A hedge helps if one attempt was unlucky. If the upstream is queueing, all are slow, and the
    /// hedges of many clients keep it so. So after one call is hedged, the next waits for a sign that
    /// the upstream is prompt: a call that needs no hedge, or a hedge that wins.
    /// A call that has `waited` for long, or for a third of its time, may be hung and waits no more.
    pub(crate) fn may_hedge(&self, key: KeyHash, waited: Duration) -> bool {
        let may_be_hung =
            waited >= OVERDUE || context::time_left().is_some_and(|left| left / 2 <= waited);
        self.config.delay.is_some()
            || self.latencies.lease(key).claim_hedge()
            || (!self.config.has_timeout_beneath && may_be_hung)
    }

    /// How long an attempt after the first runs before the next starts.
    pub(crate) fn later_delay(&self, key: KeyHash) -> Duration {
        self.config.delay.unwrap_or_else(|| self.delay(key).saturating_mul(LATER))
    }

    /// Records the time to a success. If a hedge won, the first attempt would have taken longer
    /// still, so the sample falls on the right side of the percentile.
    #[inline]
    pub(crate) fn measure(&self, key: KeyHash, started: Moment, has_hedge_won: bool) {
        if self.config.delay.is_none() {
            let (latencies, took) = (self.latencies.lease(key), Moment::now().since(started));
            if has_hedge_won {
                latencies.hedge_won();
            } else if took <= latencies.percentile().unwrap_or(self.config.initial_delay) {
                latencies.answered_promptly();
            }
            latencies.record(took, self.config.percentile);
        }
    }
}
