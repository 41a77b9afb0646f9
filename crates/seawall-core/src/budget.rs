use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    Call, ConfigError, Key, KeyHash,
    keyed::{Keyed, MAX_KEYS, State, Worth},
    settings::require,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

crate::settings! {
    /// The settings of a retry budget: a bucket from which each retry or hedge takes a token.
    pub struct BudgetConfig {
        /// How many tokens the bucket holds, and starts with.
        tokens: u32 = 100,
        /// The tokens that each success puts back.
        per_success: f64 = 0.5,
        /// The tokens that each second puts back.
        per_second: f64 = 0.1,
        /// What to keep a separate budget for.
        key: Key = Key::none(),
        /// The most keys to keep a budget for.
        max_keys: usize = MAX_KEYS,
    }
}

impl BudgetConfig {
    /// Checks the settings.
    pub fn validate(&self) -> Result<(), ConfigError> {
        require(self.tokens > 0, "tokens", "must be at least 1")?;
        for (rate, name) in [(self.per_success, "per_success"), (self.per_second, "per_second")] {
            require(rate.is_finite() && rate >= 0.0, name, "must be a number, 0 or more")?;
        }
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
struct Bucket {
    /// Lets a success skip the lock while the bucket is full.
    in_debt: AtomicBool,
    /// The tokens missing from a full bucket, and when that was worked out.
    debt: Mutex<Option<(f64, Instant)>>,
}

impl Budget {
    /// A budget with valid settings. It takes over the tokens spent from `previous`.
    pub fn new(config: BudgetConfig, previous: Option<&Self>) -> Self {
        let buckets =
            previous.map_or_else(|| Arc::new(Keyed::new(0)), |previous| previous.buckets.clone());
        buckets.set_max_keys(config.max_keys);
        Self { config, buckets }
    }

    /// The key of the bucket that pays for `request`.
    #[inline]
    pub fn key(&self, request: &impl Call) -> KeyHash {
        self.config.key.hash(request)
    }

    /// Records a success.
    #[inline]
    pub fn deposit(&self, key: KeyHash) {
        if self.buckets.peek(key).in_debt.load(Relaxed) {
            self.charge(key, -self.config.per_success);
        }
    }

    /// Takes a token, if there is one.
    pub fn withdraw(&self, key: KeyHash) -> bool {
        self.charge(key, 1.0)
    }

    /// Returns a token that paid for an attempt which never reached the upstream.
    pub fn refund(&self, key: KeyHash) {
        self.charge(key, -1.0);
    }

    /// The whole tokens left in the emptiest bucket.
    pub fn fewest_tokens(&self) -> u32 {
        let now = Instant::now();
        let debts = self.buckets.states().map(|bucket| self.debt_at(*bucket.debt.lock(), now));
        (f64::from(self.config.tokens) - debts.fold(0.0, f64::max)) as u32
    }

    fn charge(&self, key: KeyHash, tokens: f64) -> bool {
        let now = Instant::now();
        self.buckets.with(key, |bucket| {
            let mut debt = bucket.debt.lock();
            let owed = self.debt_at(*debt, now) + tokens;
            let is_covered = owed <= f64::from(self.config.tokens);
            if is_covered {
                *debt = (owed > 0.0).then_some((owed, now));
                bucket.in_debt.store(debt.is_some(), Relaxed);
            }
            is_covered
        })
    }

    fn debt_at(&self, debt: Option<(f64, Instant)>, now: Instant) -> f64 {
        debt.map_or(0.0, |(owed, since)| {
            let refill =
                now.saturating_duration_since(since).as_secs_f64() * self.config.per_second;
            (owed.min(self.config.tokens.into()) - refill).max(0.0)
        })
    }
}

impl State for Bucket {
    fn worth(&self, _now: Instant) -> Worth {
        if self.in_debt.load(Relaxed) { Worth::Forgettable } else { Worth::Idle }
    }

    fn reset(&self) {
        *self.debt.lock() = None;
        self.in_debt.store(false, Relaxed);
    }
}
