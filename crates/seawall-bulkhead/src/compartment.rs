//! The permits and the queue of one key.

use std::{task::Waker, time::Duration};

use seawall_core::__private::{
    Evictability, State,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*},
    },
};
use tokio::time::Instant;

use crate::{
    BulkheadConfig, QueueOrder,
    adaptive::{self, Adaptive},
    queue::{Progress, Queue, Rank, Ticket},
};

/// The limits of all keys. They outlive a reload, so that permits already out obey the new ones.
#[derive(Debug, Default)]
pub(crate) struct Bounds {
    ceiling: AtomicUsize,
    /// `usize::MAX` if the limit is fixed.
    headroom: AtomicUsize,
}

impl Bounds {
    pub(crate) fn set(&self, config: &BulkheadConfig) {
        self.ceiling.store(config.limit.unwrap_or(config.max_limit), SeqCst);
        self.headroom.store(config.limit.map_or(config.headroom, |_| usize::MAX), SeqCst);
    }
}

/// A call that frees a permit then reads `queued`, and one that joins the queue then reads
/// `running`. Both are `SeqCst`, so one of the two sees the other and no permit lies idle.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Compartment {
    /// The calls in progress.
    running: AtomicUsize,
    queued: AtomicUsize,
    /// About how many calls were in progress when the latest success began.
    proven: AtomicUsize,
    /// The limit while the upstream is overloaded; 0 otherwise.
    lowered: AtomicUsize,
    /// When a call last arrived, roughly, in milliseconds. It tells a call that ends whether it
    /// was slow, without a reading of the clock.
    last_arrival: AtomicU64,
    /// Whether `adaptive` wants to hear of fast calls too.
    is_watching: AtomicBool,
    /// The calls refused since `adaptive` last heard of one that ended.
    refused: AtomicUsize,
    queue: Mutex<Queue>,
    adaptive: Mutex<Adaptive>,
}

impl Compartment {
    #[inline]
    pub(crate) fn running(&self) -> usize {
        self.running.load(Relaxed)
    }

    #[inline]
    pub(crate) fn queued(&self) -> usize {
        self.queued.load(SeqCst)
    }

    #[inline]
    pub(crate) fn limit(&self, bounds: &Bounds) -> usize {
        let reach = self.proven.load(SeqCst).saturating_add(bounds.headroom.load(SeqCst));
        let limit = reach.min(bounds.ceiling.load(SeqCst));
        match self.lowered.load(SeqCst) {
            0 => limit,
            lowered => lowered.min(limit),
        }
    }

    /// Takes a permit, if one is free and nobody is waiting for it.
    #[inline]
    pub(crate) fn try_enter(&self, bounds: &Bounds) -> bool {
        self.queued() == 0 && self.take(bounds)
    }

    #[inline]
    fn take(&self, bounds: &Bounds) -> bool {
        let limit = self.limit(bounds);
        let add = |running| (running < limit).then(|| running + 1);
        self.running.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    /// Gives a permit back.
    #[inline]
    pub(crate) fn leave(&self, bounds: &Bounds) {
        self.running.fetch_sub(1, SeqCst);
        if self.queued() > 0 {
            self.grant(bounds);
        }
    }

    /// Hands the free permits to waiting calls.
    pub(crate) fn grant(&self, bounds: &Bounds) {
        while self.queued() > 0
            && self.running.load(SeqCst) < self.limit(bounds)
            && let Some(waker) = self.with_queue(|queue| {
                if queue.len() > 0 && self.take(bounds) { queue.grant() } else { None }
            })
        {
            waker.wake();
        }
    }

    /// Queues a call, if there is room for one of its rank.
    pub(crate) fn join(
        &self,
        rank: Rank,
        order: QueueOrder,
        capacity: usize,
        bounds: &Bounds,
    ) -> Option<Ticket> {
        let (ticket, displaced) = self.with_queue(|queue| queue.join(rank, order, capacity))?;
        displaced.into_iter().for_each(Waker::wake);
        self.grant(bounds);
        Some(ticket)
    }

    /// What has become of the call at `ticket`. With no waker, it leaves the queue.
    pub(crate) fn check(&self, ticket: Ticket, mut waker: Option<Waker>) -> Progress {
        self.with_queue(|queue| queue.check(ticket, &mut waker))
    }

    fn with_queue<T>(&self, work: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.queue.lock();
        let (before, output) = (queue.len(), work(&mut queue));
        if queue.len() != before {
            self.queued.store(queue.len(), SeqCst);
        }
        output
    }

    /// Notes that a call arrived `now`, which is in milliseconds.
    #[inline]
    pub(crate) fn note_arrival(&self, now: u64) {
        // Threads would fight over a value that changed on every call.
        const STEP: u64 = 16;
        if now >= self.last_arrival.load(Relaxed) + STEP {
            self.last_arrival.store(now, Relaxed);
        }
    }

    pub(crate) fn note_refusal(&self) {
        if self.is_watching.load(Relaxed) {
            self.refused.fetch_add(1, Relaxed);
        }
    }

    /// Whether the adaptive limit has a use for the latency of a call that began at `began`.
    #[inline]
    pub(crate) fn wants_latency(&self, began: u64, slow: u64) -> bool {
        self.last_arrival.load(Relaxed).saturating_sub(began) >= slow
            || self.is_watching.load(Relaxed)
    }

    /// Whether a success that began among `company` calls would move the limit by much.
    #[inline]
    pub(crate) fn is_news(&self, company: usize, config: &BulkheadConfig) -> bool {
        self.proven.load(Relaxed).abs_diff(company) > config.headroom / 16
    }

    /// Notes that the upstream succeeded with a call that began among `company` calls.
    pub(crate) fn prove(&self, company: usize) {
        self.proven.store(company, SeqCst);
    }

    /// Tells the adaptive limit of an answer. True if the limit changed.
    pub(crate) fn adapt(&self, latency: Duration, config: &BulkheadConfig, now: Instant) -> bool {
        let mut adaptive = self.adaptive.lock();
        let answer = adaptive::Answer {
            latency,
            running: self.running(),
            refused: self.refused.swap(0, Relaxed),
        };
        adaptive.record(answer, config, now);
        self.is_watching.store(adaptive.is_watching(), Relaxed);
        let lowered = adaptive.limit().unwrap_or(0);
        self.lowered.swap(lowered, SeqCst) != lowered
    }
}

impl State for Compartment {
    fn evictability(&self, _now: Instant) -> Evictability {
        // Every call holds a lease, so a compartment that is given away has none.
        if self.lowered.load(Relaxed) == 0 {
            Evictability::Idle
        } else {
            Evictability::Forgettable(0)
        }
    }

    /// Forgets what the adaptive limit has learnt.
    fn reset(&self) {
        let mut adaptive = self.adaptive.lock();
        *adaptive = Adaptive::default();
        self.is_watching.store(false, Relaxed);
        self.proven.store(0, SeqCst);
        self.lowered.store(0, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fast_call_in_familiar_company_is_of_no_use_to_the_limit() {
        let (compartment, config) =
            (Compartment::default(), BulkheadConfig::default().headroom(160));
        compartment.note_arrival(1000);
        assert_eq!([500, 501].map(|began| compartment.wants_latency(began, 500)), [true, false]);
        compartment.prove(50);
        let is_news = |company| compartment.is_news(company, &config);
        assert_eq!([39, 40, 60, 61].map(is_news), [true, false, false, true]);
    }

    #[test]
    fn only_a_lowered_limit_is_worth_remembering() {
        let (compartment, now) = (Compartment::default(), Instant::now());
        assert_eq!(compartment.evictability(now), Evictability::Idle);
        compartment.lowered.store(4, SeqCst);
        assert_eq!(compartment.evictability(now), Evictability::Forgettable(0));
    }
}
