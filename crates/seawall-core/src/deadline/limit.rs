use std::{
    cell::Cell,
    task::{Context, Poll},
    time::Duration,
};

use super::{ATTEMPTS_SEEN, CancellationToken, DEADLINE, HAS_TOKEN, TOKEN, began, due, moment};
use crate::{Moment, alarm::Alarm};

/// The alarm that the limits polled under one waker share.
#[derive(Clone, Copy, Debug)]
struct Sharing {
    /// The waker's address; 0 if no limit keeps an alarm. An equal waker would not do: a `block_on`
    /// inside another can have one, and keeps the outer poll from ever setting the alarm.
    waker: usize,
    /// The time, if the alarm has just rung; zero otherwise.
    rung: Moment,
    /// The earliest time at which a limit wants it to ring.
    wanted: Moment,
}

thread_local! {
    static SHARING: Cell<Sharing> = const {
        Cell::new(Sharing { waker: 0, rung: Moment::ZERO, wanted: Moment::NEVER })
    };
}

/// A deadline that is published to the work inside it. Dropping it cancels the work's token.
///
/// Limits nested in one task share the outermost one's timer, and read the clock only when it rings.
#[derive(Debug)]
pub struct Limit {
    deadline: Moment,
    pub(super) token: Option<CancellationToken>,
    alarm: Alarm,
    attempts: u32,
}

/// Publishes a limit until it is dropped, also by a panic.
#[derive(Debug)]
struct Entered<'a> {
    limit: &'a mut Limit,
    outer_deadline: Moment,
}

/// A [`Limit`] whose work is being polled.
#[derive(Debug)]
pub struct Polling<'a> {
    entered: Entered<'a>,
    /// The sharing further out, if this limit keeps the alarm.
    outer: Option<Sharing>,
    outer_seen: u32,
}

impl Limit {
    /// A limit that ends at `deadline`.
    #[inline]
    pub fn new(deadline: impl Into<Moment>) -> Self {
        Self { deadline: deadline.into(), token: None, alarm: Alarm::default(), attempts: 1 }
    }

    /// Starts a limit of `duration`, and runs `call` inside it.
    #[inline]
    pub fn start<T>(duration: Duration, call: impl FnOnce() -> T) -> (Self, T) {
        let now = moment();
        let mut limit = Self::new(now.after(duration));
        let calling = limit.calling(now);
        let called = call();
        drop(calling);
        (limit, called)
    }

    /// Publishes the limit, and that the time is `now`, for as long as the result lives.
    #[inline(always)]
    pub fn calling(&mut self, now: Moment) -> impl Sized {
        (Entered::new(self), began(now))
    }

    /// Runs `work` with the deadline and the token published.
    #[inline]
    pub fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let _entered = Entered::new(self);
        work()
    }

    /// Publishes the limit for one poll of its work. If the work is pending, ask the result whether
    /// time is [up](Polling::is_up). In that order, a tie goes to the work.
    #[inline(always)]
    pub fn polling(&mut self, cx: &Context<'_>) -> Polling<'_> {
        let waker = std::ptr::from_ref(cx.waker()).addr();
        // With another waker in between, the outer alarm would not get this future polled.
        let outer = (waker != SHARING.with(Cell::get).waker).then(|| {
            let rung = if self.alarm.has_rung() { Moment::now() } else { Moment::ZERO };
            SHARING.with(|sharing| sharing.replace(Sharing { waker, rung, wanted: Moment::NEVER }))
        });
        Polling {
            entered: Entered::new(self),
            outer,
            outer_seen: ATTEMPTS_SEEN.with(|seen| seen.replace(1)),
        }
    }

    /// Polls `work` inside the limit. Gives `None` once `grace` has passed since the deadline.
    #[inline]
    pub fn poll<T>(
        &mut self,
        grace: Duration,
        cx: &mut Context<'_>,
        work: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Option<T>> {
        let mut polling = self.polling(cx);
        match work(cx) {
            Poll::Pending if polling.is_up(grace, cx) => Poll::Ready(None),
            polled => polled.map(Some),
        }
    }

    /// Ready once the limit has ended. So used, it is a timer that allocates nothing.
    #[inline]
    pub fn poll_elapsed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.poll(Duration::ZERO, cx, |_| Poll::<()>::Pending).map(drop)
    }

    /// When the limit ends, grace aside.
    #[inline]
    pub fn deadline(&self) -> Moment {
        self.deadline
    }

    /// Moves the deadline, and keeps the timer.
    #[inline]
    pub fn reset(&mut self, deadline: Moment) {
        self.deadline = deadline;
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

    /// Exchanges the work's token for the published one. While the limit is entered, it so keeps
    /// that of the limit outside.
    #[inline(always)]
    fn swap_token(&mut self) {
        if self.token.is_some() || HAS_TOKEN.with(Cell::get) {
            self.token = swap_token(self.token.take());
        }
    }
}

#[cold]
fn swap_token(token: Option<CancellationToken>) -> Option<CancellationToken> {
    HAS_TOKEN.set(token.is_some());
    TOKEN.replace(token)
}

/// Cancels the published token if the deadline has passed. Gives when to look again.
#[cold]
fn signal(now: Moment) -> Moment {
    let token = super::cancellation();
    if now >= due() {
        token.cancel();
    }
    if token.is_cancelled() { Moment::NEVER } else { due() }
}

impl Polling<'_> {
    /// Whether `grace` has passed since the deadline. If not, the task will be woken in time.
    #[inline(always)]
    pub fn is_up(&mut self, grace: Duration, cx: &mut Context<'_>) -> bool {
        let limit = &mut *self.entered.limit;
        limit.attempts = limit.attempts.max(ATTEMPTS_SEEN.with(Cell::get));
        let mut sharing = SHARING.with(Cell::get);
        if HAS_TOKEN.with(Cell::get) {
            sharing.wanted = sharing.wanted.min(signal(sharing.rung));
        }
        let end = limit.deadline.after(grace);
        if sharing.rung >= end {
            return true;
        }
        sharing.wanted = sharing.wanted.min(end);
        match self.outer {
            Some(_) => limit.alarm.set(sharing.wanted, cx),
            None => SHARING.with(|shared| shared.set(sharing)),
        }
        false
    }
}

impl Drop for Polling<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        ATTEMPTS_SEEN.with(|seen| seen.set(seen.get().max(self.outer_seen)));
        if let Some(outer) = self.outer {
            SHARING.with(|sharing| sharing.set(outer));
        }
    }
}

impl<'a> Entered<'a> {
    #[inline(always)]
    fn new(limit: &'a mut Limit) -> Self {
        let outer_deadline = DEADLINE.with(|due| due.replace(due.get().min(limit.deadline)));
        limit.swap_token();
        Self { limit, outer_deadline }
    }
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        DEADLINE.with(|due| due.set(self.outer_deadline));
        self.limit.swap_token();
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
