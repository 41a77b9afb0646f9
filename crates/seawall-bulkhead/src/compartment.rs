//! The permits and the queue of one key.

use std::{
    sync::{Arc, OnceLock},
    task::Waker,
    time::Duration,
};

use seawall_core::__private::{
    Evictability, Moment, State,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::*},
    },
};
use tokio::{sync::Notify, time::Instant};

use crate::{
    BulkheadConfig, QueueOrder,
    adaptive::{self, Adaptive},
    queue::{Progress, Queue, Rank, Ticket},
    routes::{RouteStats, Routes, Slot},
};

/// The most calls in progress for any key. It outlives a reload, so that permits already out obey
/// the new one.
#[derive(Debug, Default)]
pub(crate) struct Ceiling(AtomicUsize);

impl Ceiling {
    pub(crate) fn set(&self, config: &BulkheadConfig) {
        self.0.store(config.limit.unwrap_or(config.max_limit), SeqCst);
    }

    #[inline]
    fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

/// The route of a call to an adaptive limit, and when the call came.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) slot: Slot,
    pub(crate) at: Moment,
}

/// A call that frees a permit then reads `queued`, and one that joins the queue then reads
/// `running`. Both are `SeqCst`, so one of the two sees the other and no permit lies idle.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Compartment {
    /// The calls in progress.
    running: AtomicUsize,
    queued: AtomicUsize,
    /// The limit on the calls of delayed routes while the upstream is overloaded; 0 otherwise.
    lowered: AtomicUsize,
    pub(crate) routes: Routes,
    /// Tells held calls that a stalled route has answered. Each of them has a reference to it.
    resumed: OnceLock<Arc<Notify>>,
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
    pub(crate) fn is_lowered(&self) -> bool {
        self.lowered.load(SeqCst) != 0
    }

    pub(crate) fn limit(&self, ceiling: &Ceiling) -> usize {
        match self.lowered.load(SeqCst) {
            0 => ceiling.get(),
            lowered => lowered.min(ceiling.get()),
        }
    }

    /// How many permits there are. Calls that have no part in an overload come on top of its limit.
    #[inline]
    fn permits(&self, ceiling: &Ceiling) -> usize {
        match self.lowered.load(SeqCst) {
            0 => ceiling.get(),
            lowered => lowered.saturating_add(self.routes.undelayed_calls()).min(ceiling.get()),
        }
    }

    /// Takes a permit, if one is free and nobody is waiting for it.
    #[inline]
    pub(crate) fn try_enter(&self, arrival: Option<Arrival>, ceiling: &Ceiling) -> bool {
        if self.is_lowered() && arrival.is_some_and(|it| !self.routes.get(it.slot).is_delayed()) {
            return self.take(ceiling.get());
        }
        self.queued() == 0 && self.take(self.permits(ceiling))
    }

    #[inline]
    fn take(&self, limit: usize) -> bool {
        let add = |running| (running < limit).then(|| running + 1);
        self.running.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    /// Gives a permit back.
    #[inline]
    pub(crate) fn leave(&self, ceiling: &Ceiling) {
        self.running.fetch_sub(1, SeqCst);
        if self.queued() > 0 {
            self.grant(ceiling);
        }
    }

    /// Hands the free permits to waiting calls.
    pub(crate) fn grant(&self, ceiling: &Ceiling) {
        while self.queued() > 0
            && self.running.load(SeqCst) < self.permits(ceiling)
            && let Some(waker) = self.with_queue(|queue| {
                if queue.len() > 0 && self.take(self.permits(ceiling)) {
                    queue.grant()
                } else {
                    None
                }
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
        ceiling: &Ceiling,
    ) -> Option<Ticket> {
        let (ticket, displaced) = self.with_queue(|queue| queue.join(rank, order, capacity))?;
        displaced.into_iter().for_each(Waker::wake);
        self.grant(ceiling);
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

    /// Notes that a call found no permit in time.
    pub(crate) fn note_refusal(&self) {
        self.refused.fetch_add(1, Relaxed);
    }

    /// The calls that wait for a stalled route.
    pub(crate) fn held(&self) -> usize {
        self.resumed.get().map_or(0, |resumed| Arc::strong_count(resumed) - 1)
    }

    /// Counts a call as held for as long as the result lives.
    pub(crate) fn hold(&self) -> Arc<Notify> {
        self.resumed.get_or_init(Arc::default).clone()
    }

    pub(crate) fn note_success(&self, route: &RouteStats, now: Moment) {
        if route.note_success(now)
            && let Some(resumed) = self.resumed.get()
        {
            resumed.notify_waiters();
        }
    }

    pub(crate) fn note_latency(&self, route: &RouteStats, latency: Duration) {
        let was_delayed = route.is_delayed();
        route.note_latency(latency, self.is_lowered());
        if was_delayed && !route.is_delayed() && !self.routes.any_is_delayed() {
            self.adaptive.lock().end_climb();
        }
    }

    /// Tells the adaptive limit how a call on a delayed route ended. True if the limit changed.
    pub(crate) fn adapt(
        &self,
        end: adaptive::End,
        usual: Duration,
        config: &BulkheadConfig,
        now: Instant,
    ) -> bool {
        let mut adaptive = self.adaptive.lock();
        let running = self.running().saturating_sub(self.routes.undelayed_calls());
        let refused = self.refused.swap(0, Relaxed);
        let prompt_throughput = self.routes.prompt_throughput();
        let sample = adaptive::Sample { end, usual, running, refused, prompt_throughput };
        adaptive.record(sample, config, now);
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
        self.routes.reset();
        self.lowered.store(0, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lowered_limit_is_worth_remembering() {
        let (compartment, now) = (Compartment::default(), Instant::now());
        assert_eq!(compartment.evictability(now), Evictability::Idle);
        compartment.lowered.store(4, SeqCst);
        assert_eq!(compartment.evictability(now), Evictability::Forgettable(0));
    }
}
