//! What a compartment knows of each route: how long its calls take, and whether they still succeed.
//!
//! The figures are statistics, so threads may lose each other's updates. Only `calls` is exact.

use std::{iter, sync::OnceLock, time::Duration};

use seawall_core::__private::{
    Moment, Route,
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*},
};

/// The routes that a compartment tells apart. Later ones share these slots.
const SLOTS: usize = 16;
/// How many slots a route looks at before it shares one.
const PROBES: usize = 4;

/// Calls that are quicker than this are timed only once in this long, which spares the rest a
/// reading of the clock and keeps threads from fighting over the figures.
const STEP: Duration = Duration::from_millis(16);
/// A route's recent latency is a moving average of about this many answers.
const SMOOTHING: f64 = 16.0;
/// A route is delayed when it takes twice its usual time and this much more.
const JITTER: Duration = Duration::from_millis(20);

/// A route stalls when calls keep coming and none succeeds for this many times its latency...
const SILENCE: u32 = 4;
/// ...and for at least this long. Calls that come further apart than this start the count again.
const LEAST_SILENCE: Duration = Duration::from_secs(1);
/// The silence that stalls a route which has never answered, and may just be slow.
const FIRST_SILENCE: Duration = Duration::from_secs(30);
/// How often a stalled route gets one call more, since those that hang cannot show that it is back.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// A route's throughput is a mean over at least this long, and seldom over much more than this.
const LEAST_SPAN: Duration = Duration::from_secs(4);
const MOST_SPAN: Duration = Duration::from_secs(32);

/// A route's place in [`Routes`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot(u8);

/// A fixed table. Most keys of a crawler or of a server's clients see one route, so the other slots
/// are made when a second is seen.
#[derive(Debug, Default)]
pub(crate) struct Routes {
    first: RouteStats,
    others: OnceLock<Box<[RouteStats; SLOTS - 1]>>,
}

#[derive(Debug, Default)]
pub(crate) struct RouteStats {
    /// Which route has the slot, or 0 if none has.
    tag: AtomicU32,
    /// The calls in progress in the low half, and a wrapping count of those that have ended in the
    /// high half, so that one addition keeps both.
    calls: AtomicU64,
    /// The calls that were in progress when the route stalled, or have been since if that is fewer.
    before_stall: AtomicU32,
    /// The recent latency and the lowest that it has been, in microseconds; 0 before any answer.
    recent: AtomicU32,
    usual: AtomicU32,
    is_delayed: AtomicBool,
    /// When a call last arrived, to within a `STEP`.
    last_arrival: AtomicU64,
    /// When the first call since the latest success arrived, or 0.
    silent_since: AtomicU64,
    /// When the stalled route last had a probe, or first held a call back.
    last_probe: AtomicU64,
    /// When the span that throughput is measured over began, or 0, and the calls ended by then.
    span_began: AtomicU64,
    ended_before: AtomicU32,
    /// The calls a second that ended while answers were last prompt, as an `f32`; 0 if unknown.
    prompt_throughput: AtomicU32,
}

impl Routes {
    #[inline]
    pub(crate) fn find(&self, route: Route) -> Slot {
        let tag = route.spread() | 1 << 31;
        if self.first.claim(tag) {
            return Slot(0);
        }
        let nearby = |step| Slot(1 + ((tag as usize + step) % (SLOTS - 1)) as u8);
        (0..PROBES).map(nearby).find(|&slot| self.get(slot).claim(tag)).unwrap_or(nearby(0))
    }

    #[inline]
    pub(crate) fn get(&self, slot: Slot) -> &RouteStats {
        match slot.0.checked_sub(1) {
            None => &self.first,
            Some(index) => &self.others.get_or_init(Box::default)[usize::from(index)],
        }
    }

    fn all(&self) -> impl Iterator<Item = &RouteStats> {
        iter::once(&self.first).chain(self.others.get().into_iter().flat_map(|it| it.iter()))
    }

    pub(crate) fn any_is_delayed(&self) -> bool {
        self.all().any(RouteStats::is_delayed)
    }

    /// The calls in progress on routes that show no sign of a queue.
    pub(crate) fn undelayed_calls(&self) -> usize {
        let undelayed = self.all().filter(|route| !route.is_delayed());
        undelayed.map(RouteStats::running).sum()
    }

    /// The calls a second that the delayed routes got through while they were prompt.
    pub(crate) fn prompt_throughput(&self) -> f64 {
        let delayed = self.all().filter(|route| route.is_delayed());
        delayed.map(|route| f64::from(f32::from_bits(route.prompt_throughput.load(Relaxed)))).sum()
    }

    /// Whether a call must wait because its route has stalled. One that need not may have become the
    /// route's probe.
    ///
    /// Stalled routes share `headroom`, so that a dead upstream ties up no more for having many.
    /// Each may still double its calls, since one that had many at once may only be slow with them,
    /// and each keeps a small share, so that one which hangs does not shut out one which paused.
    #[inline]
    pub(crate) fn holds_back(&self, slot: Slot, now: Moment, headroom: usize) -> bool {
        let route = self.get(slot);
        route.is_stalled(now) && {
            let running = route.running() as u32;
            let before = route.before_stall.fetch_min(running, Relaxed).min(running);
            let stalled = self.all().filter(|route| route.is_stalled(now));
            running as usize >= (2 * before as usize).max(headroom.div_ceil(SLOTS))
                && stalled.map(RouteStats::running).sum::<usize>() >= headroom
                && !route.take_probe(now)
        }
    }

    /// Forgets every route. Calls in progress still count until they end.
    pub(crate) fn reset(&self) {
        for route in self.all() {
            [&route.tag, &route.recent, &route.usual].iter().for_each(|it| it.store(0, Relaxed));
            route.is_delayed.store(false, Relaxed);
            route.last_arrival.store(0, Relaxed);
            route.span_began.store(0, Relaxed);
            route.prompt_throughput.store(0, Relaxed);
        }
    }
}

impl RouteStats {
    /// Takes the slot if it is free. True if it now belongs to `tag`.
    #[inline]
    fn claim(&self, tag: u32) -> bool {
        match self.tag.load(Relaxed) {
            0 => self.tag.compare_exchange(0, tag, Relaxed, Relaxed).err().unwrap_or(tag) == tag,
            owner => owner == tag,
        }
    }

    fn running(&self) -> usize {
        self.calls.load(Relaxed) as u32 as usize
    }

    #[inline]
    pub(crate) fn enter(&self) {
        self.calls.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(crate) fn leave(&self) {
        self.calls.fetch_add((1 << 32) - 1, Relaxed);
    }

    /// How long answers have lately taken, or zero before the first.
    #[inline]
    pub(crate) fn recent(&self) -> Duration {
        Duration::from_micros(self.recent.load(Relaxed).into())
    }

    /// How long answers take with no queue, or zero before the first.
    pub(crate) fn usual(&self) -> Duration {
        Duration::from_micros(self.usual.load(Relaxed).into())
    }

    /// Whether the route is much slower than usual, as it would be behind a queue.
    #[inline]
    pub(crate) fn is_delayed(&self) -> bool {
        self.is_delayed.load(Relaxed)
    }

    #[inline]
    pub(crate) fn note_arrival(&self, now: Moment) {
        let last = Moment(self.last_arrival.load(Relaxed));
        if now < last.after(STEP) {
            return;
        }
        self.last_arrival.store(now.0, Relaxed);
        if now.since(last) > LEAST_SILENCE || self.silent_since.load(Relaxed) == 0 {
            self.before_stall.store(u32::MAX, Relaxed);
            self.silent_since.store(now.0, SeqCst);
        }
    }

    /// Whether there is a use for the result of a call that `began` then.
    #[inline]
    pub(crate) fn wants_result(&self, began: Moment) -> bool {
        self.silent_since.load(Relaxed) != 0
            || self.last_arrival.load(Relaxed) >= began.after(STEP).0
            || self.is_delayed()
    }

    /// Ends the route's silence. True if that was long enough for calls to have been held back.
    pub(crate) fn note_success(&self, now: Moment) -> bool {
        let since = self.silent_since.swap(0, SeqCst);
        since != 0 && now.since(Moment(since)) >= LEAST_SILENCE
    }

    /// Adds an answer to the figures. A delayed route stays so while the limit is lowered, since
    /// that may be all that keeps it fast.
    pub(crate) fn note_latency(&self, latency: Duration, is_limited: bool) {
        let micros = (latency.as_secs_f64() * 1e6).max(1.0);
        let (recent, usual) = match self.recent.load(Relaxed) {
            0 => (micros, u32::MAX),
            old => {
                (f64::from(old) + (micros - f64::from(old)) / SMOOTHING, self.usual.load(Relaxed))
            }
        };
        self.recent.store(recent as u32, Relaxed);
        self.usual.store(usual.min(recent as u32), Relaxed);
        let is_delayed = self.recent() > 2 * self.usual() + JITTER;
        if is_delayed || !is_limited {
            self.is_delayed.store(is_delayed, Relaxed);
        }
    }

    /// Brings the throughput up to date, at a time when answers are prompt.
    pub(crate) fn note_prompt(&self, now: Moment) {
        let ended = (self.calls.load(Relaxed) >> 32) as u32;
        let began = Moment(self.span_began.load(Relaxed));
        let (span, calls) = (now.since(began), ended.wrapping_sub(self.ended_before.load(Relaxed)));
        let keep = |began: Moment, calls: u32| {
            self.span_began.store(began.0, Relaxed);
            self.ended_before.store(ended.wrapping_sub(calls), Relaxed);
        };
        if began == Moment::ZERO {
            return keep(now, 0);
        }
        if span >= LEAST_SPAN {
            self.prompt_throughput.store((calls as f32 / span.as_secs_f32()).to_bits(), Relaxed);
        }
        if span >= MOST_SPAN {
            let kept = MOST_SPAN / 2;
            keep(began.after(span - kept), (f64::from(calls) * kept.div_duration_f64(span)) as u32);
        }
    }

    /// True for one call in each `PROBE_INTERVAL`, from the first that a stall holds back.
    fn take_probe(&self, now: Moment) -> bool {
        let last = self.last_probe.load(Relaxed);
        if last < self.silent_since.load(Relaxed) {
            self.last_probe.store(now.0, Relaxed);
            return false;
        }
        now.since(Moment(last)) >= PROBE_INTERVAL
            && self.last_probe.compare_exchange(last, now.0, Relaxed, Relaxed).is_ok()
    }

    #[inline]
    fn is_stalled(&self, now: Moment) -> bool {
        let (since, recent) = (self.silent_since.load(SeqCst), self.recent());
        since != 0 && now >= Moment(since).after(LEAST_SILENCE) && {
            let allowed = if recent.is_zero() { FIRST_SILENCE } else { recent * SILENCE };
            now.since(Moment(since)) >= allowed
        }
    }
}

#[cfg(test)]
mod tests;
