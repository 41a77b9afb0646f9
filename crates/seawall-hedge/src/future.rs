use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use seawall_core::{
    AnswerOf, Dispatch, Error, Health, Inner, Moment, Outcome, Replay, Resend, Shared,
    deadline::Limit,
};

use crate::{
    policy::{Policy, Terms},
    race::Race,
};

pin_project! {
    /// The future of [`Hedge`](crate::Hedge).
    pub struct ResponseFuture<S: Inner<R>, R: Replay> {
        #[pin]
        first: Dispatch<S, R>,
        retained: Option<Retained<S, R>>,
        // Boxed, and only once the first attempt is slow or has failed.
        race: Option<Box<Race<S, R>>>,
    }
}

/// What another attempt would need.
pub(crate) struct Retained<S, R: Replay> {
    pub(crate) policy: Shared<Policy>,
    pub(crate) terms: Terms,
    pub(crate) saved: R::Saved,
    pub(crate) inner: S,
    /// When the next attempt is due.
    pub(crate) timer: Timer,
}

/// A [`Limit`] around nothing, which shares the enclosing timeout's timer and so allocates nothing.
pub(crate) enum Timer {
    Off,
    Due,
    Set(Limit),
}

impl Timer {
    #[inline]
    pub(crate) fn after(now: impl Into<Moment>, wait: Duration) -> Self {
        if wait.is_zero() { Self::Due } else { Self::Set(Limit::new(now.into().after(wait))) }
    }

    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Off => return Poll::Pending,
            Self::Due => {}
            Self::Set(limit) => {
                ready!(limit.poll_elapsed(cx));
                *self = Self::Due;
            }
        }
        Poll::Ready(())
    }
}

impl<S, R: Replay> Retained<S, R> {
    #[inline]
    pub(crate) fn new(policy: Shared<Policy>, inner: S, request: &mut R) -> Self {
        let terms = policy.terms(request);
        let timer = match terms.idempotent {
            true => Timer::after(terms.started, policy.next_look(terms, Duration::ZERO)),
            false => Timer::Off,
        };
        Self { saved: request.save(policy.config.replay_limit.0), policy, terms, inner, timer }
    }

    /// Ready when the first attempt has outlasted the delay, as that is now.
    #[inline]
    fn poll_slow(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(self.timer.poll(cx));
            let waited = Moment::now().since(self.terms.started);
            match self.policy.next_look(self.terms, waited) {
                look if look <= waited => return Poll::Ready(()),
                look => self.timer = Timer::after(self.terms.started, look),
            }
        }
    }
}

impl<S: Inner<R>, R: Replay> ResponseFuture<S, R> {
    #[inline]
    pub(crate) fn new(first: Dispatch<S, R>, retained: Option<Retained<S, R>>) -> Self {
        Self { first, retained, race: None }
    }
}

impl<S: Inner<R>, R: Replay> Future for ResponseFuture<S, R> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let Some(call) = this.retained else { return this.first.poll(cx) };
        let mut failed = None;
        if this.race.is_none() {
            match this.first.as_mut().poll(cx) {
                Poll::Pending => ready!(call.poll_slow(cx)),
                Poll::Ready(result) => {
                    let verdict = call.policy.observer.verdict(Outcome::of(&result));
                    if verdict.health == Health::Success {
                        call.policy.deposit(call.terms);
                        call.policy.measure(call.terms);
                    }
                    if verdict.resend == Resend::Never {
                        return Poll::Ready(result);
                    }
                    this.first.set(Dispatch::idle());
                    failed = Some((result, verdict));
                }
            }
        }
        let race = this.race.get_or_insert_with(Race::new);
        let result = ready!(race.poll(call, this.first.as_mut(), failed, cx));
        // The losers' permits are free by the time that the caller has the answer.
        this.first.set(Dispatch::idle());
        *this.race = None;
        Poll::Ready(result)
    }
}

impl<S: Inner<R>, R: Replay> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
