//! The generic cell rate algorithm: a token bucket kept as one number, the time when it is full.

use std::time::Duration;

use seawall_core::__private::{
    Evictability, Moment, State,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
};
use tokio::time::Instant;

/// `time` as nanoseconds on a scale whose zero is long past.
#[inline]
pub(crate) fn nanos(time: impl Into<Moment>) -> u64 {
    time.into().0
}

/// A rate and a burst, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Quota {
    pub(crate) interval: u64,
    /// How far from full a bucket can be and still have a token.
    pub(crate) slack: u64,
}

impl Quota {
    pub(crate) fn new(interval: Duration, burst: u32) -> Self {
        let interval = interval.as_nanos() as u64;
        Self { interval, slack: interval * u64::from(burst - 1) }
    }
}

#[derive(Default)]
pub(crate) struct Bucket {
    full_at: AtomicU64,
    /// What the last token cost. With `refusals`, it tells what forgetting the bucket would lose.
    cost: AtomicU64,
    /// The calls refused since the bucket was last full, up to 255.
    refusals: AtomicU32,
    /// Debt that a reload's smaller burst had no room for. A larger burst takes it back.
    set_aside: AtomicU64,
    pub(crate) waiting: AtomicU32,
    /// Held by the first waiter. It is fair, so it is also the queue.
    pub(crate) turn: tokio::sync::Mutex<()>,
}

impl Bucket {
    /// Takes a token, or says how far off the next one is.
    #[inline]
    pub(crate) fn take(&self, quota: Quota, now: u64) -> Result<(), Duration> {
        let (latest, cost) = (now + quota.slack, quota.interval);
        let spend = |full_at: u64| (full_at <= latest).then(|| full_at.max(now) + cost);
        match self.full_at.try_update(Relaxed, Relaxed, spend) {
            Ok(full_at) => {
                if self.cost.load(Relaxed) != cost {
                    self.cost.store(cost, Relaxed);
                }
                if full_at <= now && self.refusals.load(Relaxed) > 0 {
                    self.refusals.store(0, Relaxed);
                }
                Ok(())
            }
            Err(full_at) => {
                let count = |refusals| (refusals < u8::MAX.into()).then_some(refusals + 1);
                let _ = self.refusals.try_update(Relaxed, Relaxed, count);
                Err(Duration::from_nanos(full_at - latest))
            }
        }
    }

    /// How far off a token is for a call with `ahead` others before it.
    pub(crate) fn wait(&self, quota: Quota, now: u64, ahead: u32) -> Duration {
        let owed = self.full_at.load(Relaxed).saturating_sub(now);
        let promised = quota.interval.saturating_mul(ahead.into());
        Duration::from_nanos(owed.saturating_add(promised).saturating_sub(quota.slack))
    }

    /// Carries the tokens spent under `old` over to `new`. Those that its bucket cannot hold delay
    /// no call, but are remembered, or else lowering and raising the burst would refill it.
    pub(crate) fn convert(&self, old: Quota, new: Quota, now: u64) {
        let mut excess = 0;
        let _ = self.full_at.try_update(Relaxed, Relaxed, |full_at| {
            let owed = u128::from(self.owed(full_at, now));
            let owed = owed * u128::from(new.interval) / u128::from(old.interval);
            let owed = u64::try_from(owed).unwrap_or(u64::MAX);
            excess = owed.saturating_sub(new.slack + new.interval);
            Some(now + (owed - excess))
        });
        self.set_aside.store(excess, Relaxed);
        self.cost.store(new.interval, Relaxed);
    }

    /// The time in which the whole debt is paid.
    fn owed(&self, full_at: u64, now: u64) -> u64 {
        full_at.saturating_add(self.set_aside.load(Relaxed)).saturating_sub(now)
    }
}

impl State for Bucket {
    /// The emptiest bucket weighs most, and of two that are as empty, the one that refuses more.
    fn evictability(&self, now: Instant) -> Evictability {
        let now = nanos(now);
        let owed = self.owed(self.full_at.load(Relaxed), now);
        if owed == 0 {
            return Evictability::Idle;
        }
        let spent = owed.div_ceil(self.cost.load(Relaxed).max(1));
        Evictability::Forgettable(
            spent.saturating_mul(256) | u64::from(self.refusals.load(Relaxed)),
        )
    }

    fn reset(&self) {
        for time in [&self.full_at, &self.set_aside] {
            time.store(0, Relaxed);
        }
        self.refusals.store(0, Relaxed);
    }
}
