use std::{f64::consts::LN_2, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    config::{ConfigError, IntoSetting, require},
    keyed::{Evictability, Keyed, State},
    request::{Key, KeyHash},
    util::sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// Once more than this share of attempts fails, retries can no longer hide the fault, and every
/// service up a chain is adding its own...
const DEEP_FAULT: f64 = 0.35;
/// ...so successes earn no more than if only this share of attempts succeeded.
const DEEP_FAULT_EARNERS: f64 = 0.38;
/// The fewest recent attempts from which to tell.
const FEWEST_ATTEMPTS: f64 = 6.0;
/// Unless `per_second` is set, a failure earns this many tokens after a lull this long.
const PER_LULL: f64 = 0.35;
const LULL: Duration = Duration::from_secs(7);
/// After this many successes in a row that find the bucket full, it stops counting them.
const SPILLS: u32 = 16;

crate::settings! {
    serde if feature = "serde";
    /// The settings of a retry budget: a bucket from which each retry or hedge takes a token.
    pub struct BudgetConfig {
        /// How many tokens the bucket holds, and starts with.
        tokens: u32 = 100,
        /// The tokens that each success puts back. It is less while over 35% of attempts fail.
        per_success: f64 = 0.5,
        /// The tokens that each second puts back. If not set it is 0.05, but only the 7 s before a
        /// failure count, so that a quiet client cannot afford more retries than a busy one.
        per_second: Option<f64> = None,
        /// The time in which half of the tokens above `reserve` fade, so that the budget of a quiet
        /// client is in proportion to its traffic.
        half_life: Option<Duration> = Some(Duration::from_secs(5)),
        /// The tokens that never fade.
        reserve: u32 = 6,
        /// What to keep a separate budget for.
        key: Key = Key::none(),
        /// The most keys to keep a budget for.
        max_keys: usize = 131_072,
    }
}

/// `false` is no budget, and `true` is the default one.
impl IntoSetting<Option<BudgetConfig>> for bool {
    fn into_setting(self) -> Option<BudgetConfig> {
        self.then(BudgetConfig::default)
    }
}

impl BudgetConfig {
    /// The tokens that each second puts back, however few calls there are.
    fn refill(&self) -> f64 {
        self.per_second.unwrap_or(0.0)
    }

    /// Checks the settings.
    pub fn validate(&self) -> Result<(), ConfigError> {
        require(self.tokens > 0, "tokens", "must be at least 1")?;
        for (rate, name) in [(self.per_success, "per_success"), (self.refill(), "per_second")] {
            require(rate.is_finite() && rate >= 0.0, name, "must be a number, 0 or more")?;
        }
        require(self.half_life != Some(Duration::ZERO), "half_life", "must be above 0")?;
        require(self.max_keys > 0, "max_keys", "must be at least 1")
    }
}

/// Limits retries and hedges to a share of the calls that succeed. Clones share their tokens.
#[derive(Clone, Debug)]
pub struct Budget {
    config: BudgetConfig,
    buckets: Arc<Keyed<Bucket>>,
}

#[derive(Default)]
#[repr(C)]
struct Bucket {
    /// Lets a success skip the lock while traffic keeps the bucket full.
    is_brimming: AtomicBool,
    ledger: Mutex<Ledger>,
}

/// The default is a full bucket.
#[derive(Clone, Copy, Default)]
struct Ledger {
    /// When the rest was worked out.
    at: Option<Instant>,
    /// The tokens missing from a full bucket.
    debt: f64,
    /// Recent attempts, fading as tokens do.
    successes: f64,
    failures: f64,
    spills: u32,
}

impl Budget {
    /// A budget with valid settings. It takes over the tokens spent from `previous`.
    pub fn new(config: BudgetConfig, previous: Option<&Self>) -> Self {
        let buckets =
            previous.map_or_else(|| Arc::new(Keyed::new(0)), |previous| previous.buckets.clone());
        buckets.set_max_keys(config.max_keys);
        Self { config, buckets }
    }

    /// What there is a bucket for each of.
    #[inline]
    pub fn key(&self) -> &Key {
        &self.config.key
    }

    /// Records a success.
    #[inline]
    pub fn deposit(&self, key: KeyHash) {
        if !self.buckets.peek(key).is_brimming.load(Relaxed) {
            self.update(key, |ledger, _| ledger.earn(&self.config));
        }
    }

    /// Takes a token, if there is one.
    pub fn withdraw(&self, key: KeyHash) -> bool {
        self.update(key, |ledger, lull| ledger.spend(&self.config, lull))
    }

    /// Returns a token that paid for an attempt which never reached the upstream.
    pub fn refund(&self, key: KeyHash) {
        self.update(key, |ledger, _| ledger.debt = (ledger.debt - 1.0).max(0.0));
    }

    /// The whole tokens left in the emptiest bucket.
    pub fn fewest_tokens(&self) -> u32 {
        let now = Instant::now();
        let ledgers = self.buckets.states().map(|bucket| *bucket.ledger.lock());
        let debts = ledgers.map(|ledger| ledger.aged(&self.config, now).debt);
        (f64::from(self.config.tokens) - debts.fold(0.0, f64::max)) as u32
    }

    #[inline(never)]
    fn update<T>(&self, key: KeyHash, change: impl FnOnce(&mut Ledger, Duration) -> T) -> T {
        let now = Instant::now();
        let bucket = self.buckets.lease(key);
        let mut ledger = bucket.ledger.lock();
        let lull = ledger.at.map_or(Duration::ZERO, |at| now - at);
        *ledger = ledger.aged(&self.config, now);
        let output = change(&mut ledger, lull);
        let is_brimming = ledger.spills >= SPILLS;
        if is_brimming {
            *ledger = Ledger::default();
        }
        bucket.is_brimming.store(is_brimming, Relaxed);
        output
    }
}

impl Ledger {
    /// The ledger once time has refilled the bucket and faded its tokens.
    fn aged(self, config: &BudgetConfig, now: Instant) -> Self {
        let seconds = self.at.map_or(0.0, |at| (now - at).as_secs_f64());
        let full = f64::from(config.tokens);
        let (kept, level) = config.half_life.map_or((1.0, full), |half_life| {
            let lifetime = half_life.as_secs_f64() / LN_2;
            // At this level, tokens fade as fast as time refills them.
            let level = f64::from(config.reserve) + config.refill() * lifetime;
            ((-seconds / lifetime).exp(), level.min(full))
        });
        let tokens = (full - self.debt).max(0.0);
        let tokens = if tokens > level {
            tokens - (tokens - level) * (1.0 - kept)
        } else {
            level.min(tokens + seconds * config.refill())
        };
        Self {
            at: self.at.max(Some(now)),
            debt: full - tokens,
            successes: self.successes * kept,
            failures: self.failures * kept,
            ..self
        }
    }

    fn earn(&mut self, config: &BudgetConfig) {
        self.successes += 1.0;
        let attempts = self.successes + self.failures;
        let is_deep = attempts >= FEWEST_ATTEMPTS && self.failures > attempts * DEEP_FAULT;
        let share = if is_deep { DEEP_FAULT_EARNERS * attempts / self.successes } else { 1.0 };
        self.debt = (self.debt - config.per_success * share.min(1.0)).max(0.0);
        self.spills = if self.debt == 0.0 { self.spills + 1 } else { 0 };
    }

    fn spend(&mut self, config: &BudgetConfig, lull: Duration) -> bool {
        // Time earns only through calls, or a quiet client could afford every retry of every call.
        if config.per_second.is_none() {
            self.debt = (self.debt - PER_LULL * lull.div_duration_f64(LULL).min(1.0)).max(0.0);
        }
        self.failures += 1.0;
        self.spills = 0;
        // Rounding must not cost a token that has been earned in many small steps.
        let is_covered = self.debt + 1.0 <= f64::from(config.tokens) + 1e-9;
        if is_covered {
            self.debt += 1.0;
        }
        is_covered
    }
}

impl State for Bucket {
    fn evictability(&self, now: Instant) -> Evictability {
        let ledger = *self.ledger.lock();
        match ledger.at {
            Some(at) if ledger.failures > 0.0 => Evictability::fading(ledger.debt as u64, now - at),
            _ => Evictability::Idle,
        }
    }

    fn reset(&self) {
        *self.ledger.lock() = Ledger::default();
        self.is_brimming.store(false, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const KEY: KeyHash = KeyHash::NONE;

    fn budget(config: BudgetConfig) -> Budget {
        Budget::new(config, None)
    }

    /// Takes every token, and says how many there were.
    fn drain(budget: &Budget) -> usize {
        std::iter::from_fn(|| budget.withdraw(KEY).then_some(())).count()
    }

    #[tokio::test(start_paused = true)]
    async fn time_refills_it_however_often_it_is_asked() {
        let budget = budget(BudgetConfig::default().tokens(10).per_second(0.5));
        assert_eq!(drain(&budget), 10);
        for tenths in 1..=20 {
            advance(Duration::from_millis(100)).await;
            assert_eq!(budget.withdraw(KEY), tenths == 20);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn tokens_above_the_reserve_fade_unless_that_is_off() {
        for (half_life, left) in [(Some(Duration::from_secs(5)), [52, 6]), (None, [99, 99])] {
            let budget = budget(BudgetConfig::default().per_second(0.0).half_life(half_life));
            budget.withdraw(KEY);
            for (seconds, left) in [5, 3600].into_iter().zip(left) {
                advance(Duration::from_secs(seconds)).await;
                assert_eq!(budget.fewest_tokens(), left);
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_bucket_that_traffic_keeps_full_stays_full() {
        for (successes, left) in [(SPILLS - 1, 6), (SPILLS, 100)] {
            let budget = budget(BudgetConfig::default());
            (0..successes).for_each(|_| budget.deposit(KEY));
            advance(Duration::from_secs(3600)).await;
            assert_eq!(drain(&budget), left);
            (0..2).for_each(|_| budget.refund(KEY));
            assert_eq!(drain(&budget), 2);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn retries_stay_under_a_fifth_of_attempts_in_a_deep_fault() {
        for (failing, expected) in [(3, 0.3), (4, 0.19), (6, 0.19), (9, 0.05)] {
            let budget = budget(BudgetConfig::default().tokens(5));
            let mut retries = 0;
            for attempt in 0..10_000 {
                if attempt % 10 < failing {
                    retries += u32::from(budget.withdraw(KEY));
                } else {
                    budget.deposit(KEY);
                }
            }
            assert!((f64::from(retries) / 1e4 - expected).abs() < 0.002, "{failing}: {retries}");
        }
    }

    #[test]
    fn recent_attempts_fade_as_tokens_do() {
        let (now, config) = (Instant::now(), BudgetConfig::default());
        let ledger = Ledger { at: Some(now), successes: 8.0, failures: 4.0, ..Ledger::default() };
        let aged = ledger.aged(&config, now + 2 * config.half_life.unwrap());
        assert_eq!([aged.successes, aged.failures].map(|count| count as f32), [2.0, 1.0]);
    }

    #[test]
    fn a_fault_is_deep_only_above_the_threshold_and_on_enough_attempts() {
        for (successes, failures, is_deep) in
            [(12.0, 7.0, false), (11.0, 7.0, true), (2.0, 2.0, false), (2.0, 3.0, true)]
        {
            let mut ledger = Ledger { debt: 1.0, successes, failures, ..Ledger::default() };
            ledger.earn(&BudgetConfig::default());
            assert_eq!(ledger.debt > 0.5, is_deep, "{successes} to {failures}");
        }
    }
}
