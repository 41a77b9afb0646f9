//! The generic cell rate algorithm: a token bucket kept as one number, the time when it is full.

use std::time::Duration;

use seawall_core::__private::{
    Evictability, Moment, State,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
};
use tokio::time::Instant;

/// A slowed bucket speeds up by this factor in each step.
const RECOVERY: f64 = 1.1;
/// A cut undoes this many steps, which takes a quarter off the rate.
const CUT_STEPS: u64 = 3;
/// The most steps that a bucket is behind, which leaves a hundredth of the rate.
const MAX_STEPS: u64 = 48;
/// The longest `Retry-After` that is obeyed in full, so that one bad header cannot stop a client.
const MAX_PAUSE: Duration = Duration::from_secs(60);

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

    /// The pace of slowing and recovery: long enough for a few calls to show its effect.
    fn step(self) -> u64 {
        (10 * self.interval).clamp(1_000_000_000, 3_600_000_000_000)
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
    /// When the rate is back to the quota's. How far off that is says how slow it is now.
    recovered_at: AtomicU64,
    cut_at: AtomicU64,
    pub(crate) waiting: AtomicU32,
    /// Held by the first waiter. It is fair, so it is also the queue.
    pub(crate) turn: tokio::sync::Mutex<()>,
}

impl Bucket {
    /// Takes a token, or says how far off the next one is.
    #[inline]
    pub(crate) fn take(&self, quota: Quota, now: u64) -> Result<(), Duration> {
        let (latest, cost) = (now + quota.slack, self.interval(quota, now));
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
        let promised = self.interval(quota, now).saturating_mul(ahead.into());
        Duration::from_nanos(owed.saturating_add(promised).saturating_sub(quota.slack))
    }

    #[inline]
    fn interval(&self, quota: Quota, now: u64) -> u64 {
        match self.recovered_at.load(Relaxed).saturating_sub(now) {
            0 => quota.interval,
            behind => {
                let steps = (behind as f64 / quota.step() as f64).min(MAX_STEPS as f64);
                (quota.interval as f64 * RECOVERY.powf(steps)) as u64
            }
        }
    }

    /// Empties the bucket, keeps it empty for `pause`, and cuts the rate. Says whether it cut: the
    /// refusals of calls that were in flight together count as one.
    pub(crate) fn slow_down(&self, quota: Quota, now: u64, pause: Duration) -> bool {
        let pause = pause.min(MAX_PAUSE).as_nanos() as u64;
        self.full_at.fetch_max(now + quota.slack + pause, Relaxed);
        let step = quota.step();
        let is_due = |cut_at: u64| (now >= cut_at + step / 4).then_some(now);
        let cuts = self.cut_at.try_update(Relaxed, Relaxed, is_due).is_ok();
        if cuts {
            let behind = self.recovered_at.load(Relaxed).saturating_sub(now) + CUT_STEPS * step;
            self.recovered_at.store(now + behind.min(MAX_STEPS * step), Relaxed);
        }
        cuts
    }

    pub(crate) fn is_slowed(&self, now: u64) -> bool {
        self.recovered_at.load(Relaxed) > now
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
        if owed == 0 && !self.is_slowed(now) {
            return Evictability::Idle;
        }
        let spent = owed.div_ceil(self.cost.load(Relaxed).max(1));
        Evictability::Forgettable(
            spent.saturating_mul(256) | u64::from(self.refusals.load(Relaxed)),
        )
    }

    fn reset(&self) {
        for time in [&self.full_at, &self.set_aside, &self.recovered_at, &self.cut_at] {
            time.store(0, Relaxed);
        }
        self.refusals.store(0, Relaxed);
    }
}
