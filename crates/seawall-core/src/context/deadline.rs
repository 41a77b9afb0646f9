//! Runs work under a deadline.

use std::{
    cell::Cell,
    task::{Context, Poll, ready},
    time::Duration,
};

use super::{CONTEXT, CancellationToken};
use crate::util::{Moment, OnDrop, PooledTimer};

/// When a call must have its answer.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    /// When its timeout started.
    pub started: Moment,
    /// When that timeout ends.
    pub at: Moment,
    /// When the response body must have ended too. Most timeouts bound only the head.
    pub body_at: Moment,
    /// Whether the call is waiting for its own request body, so that a timeout is the caller's fault.
    pub awaits_caller: bool,
}

impl Deadline {
    /// Stands for a call that no timeout encloses.
    pub const NONE: Self = Self {
        started: Moment::ZERO,
        at: Moment::NEVER,
        body_at: Moment::NEVER,
        awaits_caller: false,
    };

    /// The earliest deadline of the call in progress.
    #[inline]
    pub fn current() -> Self {
        super::read(|context| &context.deadline, Self::NONE)
    }

    /// Whether this is not [`NONE`](Self::NONE).
    #[inline]
    pub fn is_set(&self) -> bool {
        self.at != Moment::NEVER
    }
}

/// A deadline and a token for some work. Dropping the scope cancels the token.
#[derive(Debug)]
pub struct DeadlineScope {
    deadline: Deadline,
    pub(super) token: Option<CancellationToken>,
    timer: PooledTimer,
}

impl DeadlineScope {
    /// A scope that ends when `duration` has passed.
    #[inline]
    pub fn after(duration: Duration) -> Self {
        let started = Moment::now();
        Self::of(Deadline { started, at: started.after(duration), ..Deadline::NONE })
    }

    /// Starts a scope of `duration`, and runs `call` inside it.
    pub fn start<T>(duration: Duration, call: impl FnOnce() -> T) -> (Self, T) {
        let mut scope = Self::after(duration);
        let called = scope.enter(call);
        (scope, called)
    }

    /// A scope that ends at `at`.
    pub fn until(at: impl Into<Moment>) -> Self {
        Self::of(Deadline { started: Moment::now(), at: at.into(), ..Deadline::NONE })
    }

    #[inline]
    pub(super) fn of(deadline: Deadline) -> Self {
        Self { deadline, token: None, timer: PooledTimer::default() }
    }

    /// A scope with a token of its own, which ends only with those around it.
    #[inline]
    pub fn unbounded() -> Self {
        Self::of(Deadline::NONE)
    }

    /// Moves the end to `at`, if that is later.
    pub fn extend(&mut self, at: Moment, awaits_caller: bool) {
        self.deadline.at = self.deadline.at.max(at);
        self.deadline.awaits_caller = awaits_caller;
    }

    /// Whether the call was waiting for its own request body when the end was last moved.
    pub fn awaits_caller(&self) -> bool {
        self.deadline.awaits_caller
    }

    /// Publishes that the response body must end by this scope's end too.
    #[inline]
    pub fn cover_body(&mut self) {
        self.deadline.body_at = self.deadline.at;
    }

    /// When the scope ends, whatever encloses it.
    #[inline]
    pub fn end(&self) -> Moment {
        self.deadline.at
    }

    /// Runs `work` with the token published, and the deadline too unless an earlier one is.
    #[inline]
    pub fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let _entered = self.publish(Moment::ZERO);
        work()
    }

    /// As [`enter`](Self::enter), for the call that follows the start of the scope at once. The layers
    /// beneath take that start for their [`arrival`](super::arrival).
    #[inline]
    pub fn enter_first(&mut self) -> impl Sized {
        self.publish(self.deadline.started)
    }

    #[inline]
    fn publish(&mut self, called_at: Moment) -> impl Sized {
        let outer = Deadline::current();
        let earlier = if self.deadline.at <= outer.at { self.deadline } else { outer };
        let deadline = Deadline { body_at: self.deadline.body_at.min(outer.body_at), ..earlier };
        // While the work runs, this scope keeps the token of the scope outside it.
        let mut publish = move |deadline, called_at| {
            // Each of these is small enough to be inlined. One closure for all three is not.
            CONTEXT.with(|context| context.deadline.set(deadline));
            CONTEXT.with(|context| context.token.swap(Cell::from_mut(&mut self.token)));
            CONTEXT.with(|context| context.called_at.replace(called_at))
        };
        let outer_called_at = publish(deadline, called_at);
        OnDrop(move || _ = publish(outer, outer_called_at))
    }

    /// Is ready once `grace` has passed since the scope ended. Ask after polling the work, so that
    /// the work wins a tie.
    #[inline]
    pub fn poll_expired(&mut self, grace: Duration, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_until(self.deadline.at.after(grace), cx)
    }

    /// Is ready once `at` has come. Meanwhile it cancels the token when the call's time is up.
    #[inline]
    pub fn poll_until(&mut self, at: Moment, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(token) = self.token.as_ref().filter(|token| !token.is_cancelled()) {
            let due = self.deadline.at.min(Deadline::current().at);
            if due <= at {
                ready!(self.timer.poll_until(due, cx));
                token.cancel();
            }
        }
        if at == Moment::NEVER { Poll::Pending } else { self.timer.poll_until(at, cx) }
    }

    /// Runs `work` inside the scope. Gives `None` if it is still pending `grace` after the end.
    pub async fn run<T>(&mut self, grace: Duration, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|cx| match self.enter(|| work.as_mut().poll(cx)) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => self.poll_expired(grace, cx).map(|()| None),
        })
        .await
    }

    /// Call this when the work has answered. If it did so after being told to stop, a
    /// [`Cutoff`](super::Cutoff) around the scope hears of it.
    #[inline]
    pub fn note_answer(&self) {
        super::cutoff::note(|| {
            Moment::now() >= self.deadline.at
                || self.token.as_ref().is_some_and(CancellationToken::is_cancelled)
        });
    }

    /// Takes the work's token, if it asked for one, so that dropping the scope does not cancel it.
    #[inline]
    pub fn take_token(&mut self) -> Option<CancellationToken> {
        self.token.take()
    }
}

impl Drop for DeadlineScope {
    #[inline]
    fn drop(&mut self) {
        if let Some(token) = &self.token {
            token.cancel();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::arrival;

    #[tokio::test(start_paused = true)]
    async fn only_the_first_call_takes_the_start_of_a_scope_for_its_arrival() {
        let (started, mut scope) = (Moment::now(), DeadlineScope::after(Duration::from_secs(9)));
        tokio::time::advance(Duration::from_secs(1)).await;
        let now = Moment::now();

        let entered = scope.enter_first();
        assert_eq!(arrival(), started);
        assert_eq!(DeadlineScope::unbounded().enter(arrival), now, "in a poll further in");
        assert_eq!(DeadlineScope::after(Duration::ZERO).end(), now, "for a deadline further in");
        assert_eq!(arrival(), started);
        drop(entered);
        assert_eq!([arrival(), scope.enter(arrival)], [now, now]);
    }
}
