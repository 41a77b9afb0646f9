//! The deadline of the call in progress.
//!
//! A timeout publishes its deadline to everything that runs inside it, for as long as it is being
//! called or polled. Nothing is added to the request, so this works for any kind of call. A task
//! that the callee spawns is outside: read [`deadline`] or [`cancellation`] first, and move them in.

mod carried;
mod limit;

use std::{cell::Cell, time::Duration};

use tokio::time::Instant;
pub use tokio_util::sync::CancellationToken;

pub use self::{
    carried::Carried,
    limit::{Limit, Polling},
};
use crate::{Moment, moment::LONGEST};

// No destructors, so each of these is as cheap as a global.
thread_local! {
    /// When the outermost timeout was called, while that call lasts; zero otherwise.
    static NOW: Cell<Moment> = const { Cell::new(Moment::ZERO) };
    static DEADLINE: Cell<Moment> = const { Cell::new(Moment::NEVER) };
    static ATTEMPT: Cell<u32> = const { Cell::new(1) };
    /// The highest attempt polled inside the innermost limit.
    static ATTEMPTS_SEEN: Cell<u32> = const { Cell::new(1) };
    /// Whether `TOKEN`, which has a destructor, is set.
    static HAS_TOKEN: Cell<bool> = const { Cell::new(false) };
    static TOKEN: Cell<Option<CancellationToken>> = const { Cell::new(None) };
}

/// When the call in progress must have its answer, if a timeout encloses it.
#[inline]
pub fn deadline() -> Option<Instant> {
    Some(due()).filter(|&due| due != Moment::NEVER).map(Instant::from)
}

/// As [`deadline`], with [`Moment::NEVER`] for none.
#[inline]
pub fn due() -> Moment {
    DEADLINE.with(Cell::get)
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
    if due() == Moment::NEVER {
        return CancellationToken::new();
    }
    let token = TOKEN.take().unwrap_or_default();
    TOKEN.set(Some(token.clone()));
    HAS_TOKEN.set(true);
    token
}

/// Which attempt of the call is in progress, from 1.
#[inline]
pub fn attempt() -> u32 {
    ATTEMPT.with(Cell::get)
}

/// Runs `work`, which calls or polls the inner service, as attempt `number`.
#[inline]
pub fn as_attempt<T>(number: u32, work: impl FnOnce() -> T) -> T {
    ATTEMPTS_SEEN.with(|seen| seen.set(seen.get().max(number)));
    let outer = ATTEMPT.with(|attempt| attempt.replace(number));
    let _restore = Defer(|| ATTEMPT.with(|attempt| attempt.set(outer)));
    work()
}

/// Has [`moment`] give `now` for as long as the result lives: keep it while calling the layers beneath.
#[inline(always)]
pub fn began(now: Moment) -> impl Sized {
    let outer = NOW.with(|began| began.replace(now));
    Defer(move || NOW.with(|began| began.set(outer)))
}

/// The time. Layers that are called one inside another share one reading of the clock.
#[inline]
pub fn moment() -> Moment {
    match NOW.with(Cell::get) {
        Moment::ZERO => Moment::now(),
        now => now,
    }
}

/// As [`moment`].
#[inline]
pub fn now() -> Instant {
    match NOW.with(Cell::get) {
        Moment::ZERO => Instant::now(),
        now => now.into(),
    }
}

/// `start + wait`, where any wait above 30 years is 30 years, so that the sum cannot overflow.
#[inline]
pub fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(LONGEST)
}

/// Restores thread-local state, also when the work panics.
pub(crate) struct Defer<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for Defer<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}
