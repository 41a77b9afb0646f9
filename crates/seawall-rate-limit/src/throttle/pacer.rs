//! What all clones of a throttle share, and how answers reach the pace of their key.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    __private::{
        Evictability, Keyed, Moment, Owner, Route, Shared, State, Unpaced, WaitingRoom,
        quota_reset, secrets,
        sync::{
            Mutex,
            atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
        },
    },
    Answer, Call, Error, EventKind, KeyHash, Observer, OriginId, Outcome,
    admit::Permit,
};
use tokio::{sync::Notify, time::Instant};

use super::{
    ThrottleConfig,
    pace::{Pace, Reaction, Sent, Signal},
};

/// A wait that is longer than this, and than callers will wait, is obeyed for this long. One call
/// then asks again, so that one bad header cannot stop a client.
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// How many answers are counted before the first refusal. They show that it may be a stray.
const WARM: u32 = 32;

#[derive(Debug)]
pub(super) struct Pacer {
    pub(super) config: ThrottleConfig,
    pub(super) observer: Observer,
    pub(super) live: Arc<Live>,
}

/// What outlasts a reload.
#[derive(Debug)]
pub(super) struct Live {
    /// Until when any key is remembered, or 0. While it is 0, calls touch no other state.
    watch_until: AtomicU64,
    watched_since: AtomicU64,
    answers: AtomicU32,
    pub(super) lanes: Keyed<Lane>,
    pub(super) room: WaitingRoom,
}

/// One key's pace, and the calls that wait for it.
#[derive(Default)]
pub(super) struct Lane {
    pub(super) pace: Mutex<Pace>,
    /// Retries wait in the first queue, and first attempts in the second.
    pub(super) queues: [Queue; 2],
    pub(super) changed: Notify,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) len: AtomicU32,
    /// Held by the first waiter. It is fair, so it also keeps the others in order.
    pub(super) front: tokio::sync::Mutex<()>,
}

impl Lane {
    pub(super) fn waiting(&self) -> usize {
        self.queues.iter().map(|queue| queue.len.load(Relaxed) as usize).sum()
    }
}

impl State for Lane {
    fn evictability(&self, now: Instant) -> Evictability {
        let (pace, now) = (self.pace.lock(), Moment::from(now));
        match now > pace.forget_at() {
            true => Evictability::Idle,
            false => Evictability::Forgettable(pace.is_paced(now).into()),
        }
    }

    fn reset(&self) {
        *self.pace.lock() = Pace::default();
    }
}

impl Owner for Pacer {
    type State = Lane;

    fn keyed(&self) -> &Keyed<Lane> {
        &self.live.lanes
    }
}

impl Pacer {
    pub(super) fn new(config: ThrottleConfig, observer: Observer, previous: Option<&Self>) -> Self {
        let fresh = || Live {
            watch_until: AtomicU64::new(0),
            watched_since: AtomicU64::new(0),
            answers: AtomicU32::new(0),
            lanes: Keyed::new(0),
            room: WaitingRoom::default(),
        };
        let live = previous.map_or_else(|| Arc::new(fresh()), |previous| previous.live.clone());
        live.lanes.set_max_keys(config.max_keys);
        Self { config, observer, live }
    }

    /// The time, if any key has been throttled lately.
    #[inline]
    pub(super) fn watching(&self) -> Option<Moment> {
        let until = Some(self.live.watch_until.load(Relaxed)).filter(|&until| until != 0)?;
        let now = Moment::now();
        if now.0 > until {
            let _ = self.live.watch_until.compare_exchange(until, 0, Relaxed, Relaxed);
        }
        Some(now)
    }

    #[inline]
    fn for_caller(&self, key: KeyHash, request: &impl Call) -> KeyHash {
        let Some(head) = request.head().filter(|_| self.config.per_caller) else { return key };
        secrets::callers(head.headers).fold(key, KeyHash::with)
    }

    #[inline]
    fn accepted(&self, key: KeyHash) {
        if self.live.answers.load(Relaxed) < WARM {
            self.live.answers.fetch_add(1, Relaxed);
        }
        if let Some(now) = self.watching()
            && self.keyed().get(key).is_some()
        {
            self.keyed().lease(key).pace.lock().accepted(now);
        }
    }

    #[cold]
    fn hear(&self, turn: &Turn, is_refusal: bool, waits: [Option<Duration>; 2]) -> Reaction {
        let ([asked, reset], now) = (waits, Moment::now());
        let wait = asked.or(reset).filter(|wait| !wait.is_zero());
        let is_capped = wait > Some(MAX_PAUSE.max(self.config.max_wait));
        let signal = Signal {
            is_refusal,
            is_stated: reset.and(wait).is_some(),
            wait: if is_capped { Some(MAX_PAUSE) } else { wait },
            is_capped,
        };
        if self.live.watch_until.load(Relaxed) < now.0 {
            self.live.watched_since.store(now.0, Relaxed);
        }
        let watched = Moment(self.live.watched_since.load(Relaxed));
        let lane = self.keyed().lease(turn.key);
        let mut pace = lane.pace.lock();
        pace.recall(now, self.live.answers.load(Relaxed));
        let reaction = pace.hear(signal, turn.sent, [watched, now], self.config.shed);
        self.live.watch_until.fetch_max(pace.forget_at().0, Relaxed);
        drop(pace);
        lane.changed.notify_waiters();
        if reaction == Reaction::Began {
            self.observer.emit_at(turn.origin, EventKind::SlowedDown);
        }
        reaction
    }
}

/// Shows a throttle the answer to a call that it let through.
#[derive(Debug)]
pub struct Turn {
    pub(super) pacer: Shared<Pacer>,
    pub(super) key: KeyHash,
    origin: OriginId,
    pub(super) sent: Sent,
}

impl Turn {
    #[inline]
    pub(super) fn new(pacer: &Shared<Pacer>, request: &impl Call) -> Self {
        let sent = Sent { route: (Route::of(request).spread() % 64) as u8, ..Sent::default() };
        let key = pacer.config.key.hash(request);
        let origin = pacer.config.key.origin_of(key);
        Self { key: pacer.for_caller(key, request), origin, sent, pacer: pacer.clone() }
    }

    /// The turn of a call that something else has kept waiting until now.
    pub(crate) fn delayed(mut self) -> Self {
        self.sent.at = Moment::now();
        self
    }
}

impl Permit for Turn {
    #[inline]
    fn finish<A: Answer>(self, result: &mut Result<A, Error>) {
        let (pacer, outcome) = (&self.pacer, Outcome::of(result));
        let verdict = pacer.observer.verdict(outcome);
        let is_refusal = outcome.is_throttled(verdict);
        let reset = match outcome {
            Outcome::Response(response) => quota_reset(response.headers()),
            _ => None,
        };
        if !is_refusal && outcome.error().is_none() {
            pacer.accepted(self.key);
        }
        if is_refusal || reset.is_some_and(|reset| !reset.is_zero()) {
            let asked = verdict.delay.filter(|_| is_refusal);
            if pacer.hear(&self, is_refusal, [asked, reset]) == Reaction::Unpaced
                && let Some(response) = result.as_mut().ok().and_then(Answer::http_mut)
            {
                response.extensions_mut().insert(Unpaced);
            }
        }
    }
}
