//! The deadline of the call in progress.
//!
//! A timeout publishes its deadline to everything that runs inside it, for as long as it is being
//! called or polled. Nothing is added to the request, so this works for any kind of call. A task
//! that the callee spawns is outside: read [`deadline`] or [`cancellation`] first, and move them in.

use std::{
    cell::Cell,
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::Instant;
pub use tokio_util::sync::CancellationToken;

use crate::alarm::Alarm;

struct Ambient {
    /// The time at which the outermost timeout was called, while that call lasts.
    now: Cell<Option<Instant>>,
    deadline: Cell<Option<Instant>>,
    /// Identifies the waker for which an enclosing [`Limit`] keeps an alarm; 0 for none.
    waker: Cell<usize>,
    /// The time, if that alarm has just rung.
    rung: Cell<Option<Instant>>,
    /// The earliest time at which a limit inside wants that alarm to ring.
    wanted: Cell<Option<Instant>>,
    /// Whether `TOKEN` is set. It spares most calls a thread-local with a destructor.
    has_token: Cell<bool>,
    attempt: Cell<u32>,
    /// The highest attempt polled inside the innermost limit.
    attempts_seen: Cell<u32>,
}

thread_local! {
    static AMBIENT: Ambient = const {
        Ambient {
            now: Cell::new(None),
            deadline: Cell::new(None),
            waker: Cell::new(0),
            rung: Cell::new(None),
            wanted: Cell::new(None),
            has_token: Cell::new(false),
            attempt: Cell::new(1),
            attempts_seen: Cell::new(1),
        }
    };
    static TOKEN: Cell<Option<CancellationToken>> = const { Cell::new(None) };
}

/// When the call in progress must have its answer, if a timeout encloses it.
#[inline]
pub fn deadline() -> Option<Instant> {
    AMBIENT.with(|ambient| ambient.deadline.get())
}

/// How long the call in progress has left, if a timeout encloses it.
pub fn time_left() -> Option<Duration> {
    deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()))
}

/// Whether the call in progress is out of time, so that no attempt may start.
pub fn has_passed() -> bool {
    time_left().is_some_and(|left| left.is_zero())
}

/// A token that is cancelled when the call in progress passes its deadline or is dropped, or when
/// its response body fails or is dropped unfinished. Outside a timeout it is never cancelled.
pub fn cancellation() -> CancellationToken {
    if deadline().is_none() {
        return CancellationToken::new();
    }
    let token = swap_token(None).unwrap_or_default();
    swap_token(Some(token.clone()));
    token
}

/// Which attempt of the call is in progress, from 1.
#[inline]
pub fn attempt() -> u32 {
    AMBIENT.with(|ambient| ambient.attempt.get())
}

/// Runs `work`, which calls or polls the inner service, as attempt `number`.
#[inline]
pub fn as_attempt<T>(number: u32, work: impl FnOnce() -> T) -> T {
    let outer = AMBIENT.with(|ambient| {
        ambient.attempts_seen.set(ambient.attempts_seen.get().max(number));
        ambient.attempt.replace(number)
    });
    let _restore = Defer(|| AMBIENT.with(|ambient| ambient.attempt.set(outer)));
    work()
}

/// The time. Layers that are called one inside another share one reading of the clock.
#[inline]
pub fn now() -> Instant {
    AMBIENT.with(|ambient| ambient.now.get()).unwrap_or_else(Instant::now)
}

/// `start + wait`, where any wait above 30 years is 30 years, so that the sum cannot overflow.
#[inline]
pub fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(Duration::from_secs(30 * 365 * 86_400))
}

#[inline]
fn swap_token(token: Option<CancellationToken>) -> Option<CancellationToken> {
    let had_token = AMBIENT.with(|ambient| ambient.has_token.replace(token.is_some()));
    if had_token || token.is_some() { TOKEN.replace(token) } else { None }
}

#[inline]
fn earlier(a: Instant, b: Option<Instant>) -> Instant {
    b.map_or(a, |b| a.min(b))
}

/// Restores thread-local state, also when the work panics.
pub(crate) struct Defer<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for Defer<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}

/// A deadline that is published to the work inside it. Dropping it cancels the work's token.
///
/// Limits nested in one task share the outermost one's timer, and read the clock only when it rings.
#[derive(Debug)]
pub struct Limit {
    deadline: Instant,
    token: Option<CancellationToken>,
    alarm: Alarm,
    attempts: u32,
}

impl Limit {
    /// A limit that ends at `deadline`.
    #[inline]
    pub fn new(deadline: Instant) -> Self {
        Self { deadline, token: None, alarm: Alarm::default(), attempts: 1 }
    }

    /// Starts a limit of `duration`, and runs `call` inside it.
    #[inline]
    pub fn start<T>(duration: Duration, call: impl FnOnce() -> T) -> (Self, T) {
        let now = now();
        let mut limit = Self::new(after(now, duration));
        let outer = AMBIENT.with(|ambient| ambient.now.replace(Some(now)));
        let _restore = Defer(|| AMBIENT.with(|ambient| ambient.now.set(outer)));
        let called = limit.enter(call);
        (limit, called)
    }

    /// Runs `work` with the deadline and the token published.
    #[inline]
    pub fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let deadline = Some(earlier(self.deadline, deadline()));
        let outer = AMBIENT.with(|ambient| ambient.deadline.replace(deadline));
        let mut outer_token = swap_token(self.token.take());
        let _restore = Defer(|| {
            AMBIENT.with(|ambient| ambient.deadline.set(outer));
            self.token = swap_token(outer_token.take());
        });
        work()
    }

    /// Polls `work` inside the limit. Gives `None` once `grace` has passed since the deadline.
    ///
    /// The work is polled before the timer, so a tie goes to the work.
    #[inline]
    pub fn poll<T>(
        &mut self,
        grace: Duration,
        cx: &mut Context<'_>,
        mut work: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Option<T>> {
        let waker = cx.waker().data() as usize;
        let (outer_waker, outer_rung, outer_wanted) =
            AMBIENT.with(|ambient| (ambient.waker.get(), ambient.rung.get(), ambient.wanted.get()));
        // With another waker in between, the outer alarm would not get this future polled.
        let keeps_alarm = waker == 0 || waker != outer_waker;
        let _restore = Defer(|| {
            if keeps_alarm {
                AMBIENT.with(|ambient| {
                    ambient.waker.set(outer_waker);
                    ambient.rung.set(outer_rung);
                    ambient.wanted.set(outer_wanted);
                });
            }
        });
        let rung = if keeps_alarm { self.alarm.has_rung().then(Instant::now) } else { outer_rung };
        let outer_seen = AMBIENT.with(|ambient| {
            if keeps_alarm {
                ambient.waker.set(waker);
                ambient.rung.set(rung);
                ambient.wanted.set(None);
            }
            ambient.attempts_seen.replace(1)
        });

        let polled = self.enter(|| work(cx));
        let seen = AMBIENT.with(|ambient| ambient.attempts_seen.get());
        AMBIENT.with(|ambient| ambient.attempts_seen.set(seen.max(outer_seen)));
        if let Poll::Ready(output) = polled {
            return Poll::Ready(Some(output));
        }
        self.attempts = self.attempts.max(seen);

        let Some(next) = self.next_wake(grace, rung) else {
            return Poll::Ready(None);
        };
        let next = earlier(next, AMBIENT.with(|ambient| ambient.wanted.get()));
        if !keeps_alarm {
            AMBIENT.with(|ambient| ambient.wanted.set(Some(next)));
        } else if self.alarm.poll(next, cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Cancels the token if that is due, and gives the next time to look. `None` if time is up.
    #[inline]
    fn next_wake(&self, grace: Duration, now: Option<Instant>) -> Option<Instant> {
        let has_passed = |time| now.is_some_and(|now| now >= time);
        let end = if grace.is_zero() { self.deadline } else { after(self.deadline, grace) };
        let mut next = end;
        if let Some(token) = self.token.as_ref().filter(|token| !token.is_cancelled()) {
            let signal = earlier(self.deadline, deadline());
            if has_passed(signal) {
                token.cancel();
            } else {
                next = signal;
            }
        }
        (!has_passed(end)).then_some(next)
    }

    /// When the limit ends, grace aside.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// How many attempts a retry inside the limit has been seen to start.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Takes the work's token, if it asked for one, so that dropping the limit does not cancel it.
    #[inline]
    pub fn take_token(&mut self) -> Option<CancellationToken> {
        self.token.take()
    }
}

impl Drop for Limit {
    #[inline]
    fn drop(&mut self) {
        if let Some(token) = &self.token {
            token.cancel();
        }
    }
}

/// The deadline, token and attempt number of a call, carried to work that is polled elsewhere.
#[derive(Debug)]
pub struct Carried {
    limit: Option<Limit>,
    attempt: u32,
}

impl Carried {
    /// Those of the call in progress.
    pub fn capture() -> Self {
        let limit = deadline().map(|deadline| {
            let mut limit = Limit::new(deadline);
            limit.token = Some(cancellation());
            limit
        });
        Self { limit, attempt: attempt() }
    }

    /// Runs `work` with them published.
    pub fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
        as_attempt(self.attempt, || match &mut self.limit {
            Some(limit) => limit.enter(work),
            None => work(),
        })
    }
}

impl Drop for Carried {
    fn drop(&mut self) {
        // Cancelling is up to the limit that the token came from.
        self.limit.as_mut().map(Limit::take_token);
    }
}
