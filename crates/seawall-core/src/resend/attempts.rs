//! What a call keeps while its first attempt runs, and how it goes on if that fails or is slow.

use std::{
    fmt,
    pin::Pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use tokio::sync::mpsc;

use super::{
    ResendPolicy, Speculative, Style,
    race::{InFlight, Race, Running, Sender},
    resume::Resumer,
};
use crate::{
    classify::{Health, Resend, Verdict},
    context::{Above, Caller, SharedItinerary},
    error::Error,
    observe::GiveUp,
    replay::Replay,
    request::{Call, KeyHash},
    response::{Effect, Outcome},
    service::{AnswerOf, Deferred, Dispatch, Inner},
    util::{BoxFuture, Shared},
};

/// Everything that another attempt needs.
pub struct Attempts<S, R: Replay> {
    terms: Terms<R>,
    inner: Deferred<S>,
}

/// The saved request, and the rules for sending it again.
pub(super) struct Terms<R: Replay> {
    pub(super) policy: Shared<ResendPolicy>,
    pub(super) saved: R::Saved,
    pub(super) is_idempotent: bool,
    pub(super) effect: Effect,
    /// Whether the request is kept only to go on from an endpoint that turns it away.
    pub(super) is_sent_once: bool,
    /// This is set once the first attempt has told of it.
    pub(super) itinerary: Option<SharedItinerary>,
    budget_key: KeyHash,
    /// Whether the latest attempt cost no token, so that there is none to refund.
    is_free: AtomicBool,
}

/// How a call with several attempts ended.
#[derive(Debug)]
pub struct Ending<A> {
    /// What the caller gets.
    pub result: Result<A, Error>,
    /// Whether an attempt succeeded before any had failed.
    pub is_clean: bool,
}

impl<S: Inner<R>, R: Replay> Attempts<S, R> {
    /// Saves `request`, unless it is to be sent only once.
    #[inline]
    pub fn new(policy: &Shared<ResendPolicy>, inner: &S, request: &mut R) -> Option<Self> {
        let mut is_sent_once = policy.max_resends == 0 || request.is_sent_once();
        if policy.style == Style::Failover {
            is_sent_once |= Caller::current().above == Above::SendsOnce;
        } else if is_sent_once {
            return None;
        }
        let terms = Terms {
            is_idempotent: policy.assume_idempotent || request.is_idempotent(),
            budget_key: policy.budget.as_ref().map_or(KeyHash::NONE, |it| it.key().hash(request)),
            is_free: AtomicBool::new(true),
            is_sent_once,
            itinerary: None,
            effect: Effect::of(request),
            saved: request.save(policy.replay_limit),
            policy: policy.clone(),
        };
        Some(Self { terms, inner: Deferred::new(inner) })
    }

    /// Whether the request is kept only to go on from an endpoint that turns it away.
    #[inline]
    pub(super) fn is_sent_once(&self) -> bool {
        self.terms.is_sent_once
    }

    /// Whether the request may be sent again while an attempt is still running.
    #[inline]
    pub fn may_overlap(&self) -> bool {
        self.terms.is_idempotent && !self.terms.is_sent_once
    }

    /// Whether the first attempt is not over until its body is. Then go on with `after_head`.
    #[inline]
    pub fn follows_body(&self, result: &mut Result<AnswerOf<S, R>, Error>) -> bool {
        self.terms.follows_body(result)
    }

    /// Judges the first attempt's result. A success pays into the budget.
    #[inline]
    pub fn judge_first(&self, outcome: Outcome<'_>) -> Verdict {
        let verdict = self.terms.policy.verdict(outcome);
        if verdict.health == Health::Success {
            self.terms.deposit();
        }
        verdict
    }

    /// Whether no attempt can follow `first`, which has ended. An error that is final for one
    /// endpoint may not be for the next.
    #[inline]
    pub fn is_final(first: &Dispatch<S, R>, outcome: Outcome<'_>, verdict: Verdict) -> bool {
        verdict.resend == Resend::Never
            && (outcome.error().is_none() || first.itinerary().is_none())
    }
}

/// Adds an extension to `request`, if that is HTTP.
fn mark(request: &mut impl Call, extension: impl Clone + Send + Sync + 'static) {
    let mut head = http::Request::new(()).into_parts().0;
    request.swap_head(&mut head);
    head.extensions.insert(extension);
    request.swap_head(&mut head);
}

impl<R: Replay> Terms<R> {
    #[inline]
    pub(super) fn deposit(&self) {
        if let Some(budget) = &self.policy.budget {
            budget.deposit(self.budget_key);
        }
    }

    pub(super) fn refund(&self) {
        if let Some(budget) = self.policy.budget.as_ref().filter(|_| !self.is_free.load(Relaxed)) {
            budget.refund(self.budget_key);
        }
    }

    /// Pays for an attempt beside one that is slow.
    pub(super) fn buy_hedge(&self) -> Result<R, GiveUp> {
        let mut request = self.buy(false)?;
        mark(&mut request, Speculative);
        Ok(request)
    }

    /// Pays for an attempt, unless it is free, and gives its request.
    pub(super) fn buy(&self, is_free: bool) -> Result<R, GiveUp> {
        self.is_free.store(is_free, Relaxed);
        let budget = self.policy.budget.as_ref().filter(|_| !is_free);
        if budget.is_some_and(|budget| !budget.withdraw(self.budget_key)) {
            return Err(GiveUp::Budget);
        }
        self.restore()
    }

    /// The request for an attempt that is paid for.
    pub(super) fn restore(&self) -> Result<R, GiveUp> {
        R::restore(&self.saved).ok_or(GiveUp::BodyNotReplayable).inspect_err(|_| self.refund())
    }
}

impl<S, R> Attempts<S, R>
where
    S: Inner<R, Future: Send> + Send + 'static,
    R: Replay + Send + 'static,
{
    /// Goes on after a `first` attempt that failed. With `hedge_after`, an attempt that takes that
    /// long gets another beside it.
    pub fn after_failure(
        mut self,
        first: Pin<&mut Dispatch<S, R>>,
        result: Result<AnswerOf<S, R>, Error>,
        verdict: Verdict,
        hedge_after: Option<Duration>,
    ) -> Continuation<AnswerOf<S, R>> {
        self.end_first(first);
        Continuation { first: None, rest: self.race_after(result, verdict, hedge_after) }
    }

    /// Goes on after a `first` attempt whose body may yet break.
    pub fn after_head(
        mut self,
        first: Pin<&mut Dispatch<S, R>>,
        result: Result<AnswerOf<S, R>, Error>,
        hedge_after: Option<Duration>,
    ) -> Continuation<AnswerOf<S, R>> {
        self.end_first(first);
        let rest = async move {
            let mut result = self.terms.hold(1, result).await;
            let verdict = self.judge_first(Outcome::of(&result));
            if verdict.resend != Resend::Never {
                return self.race_after(result, verdict, hedge_after).await;
            }
            if let Some(content) = self.terms.resumable(&mut result) {
                let (terms, sender) = self.into_parts();
                Resumer::new(terms, sender, None).attach(content, &mut result);
            }
            Ending { result, is_clean: verdict.health == Health::Success }
        };
        Continuation { first: None, rest: Box::pin(rest) }
    }

    /// Goes on beside a `first` attempt that is overdue, or only slower than most.
    pub fn beside(
        mut self,
        first: &Dispatch<S, R>,
        is_overdue: bool,
        hedge_after: Option<Duration>,
    ) -> Continuation<AnswerOf<S, R>> {
        self.terms.itinerary = first.itinerary().cloned();
        let (first, news) = mpsc::channel(2);
        let mut race = self.into_race(hedge_after);
        race.watch(1, Box::pin(news));
        match is_overdue {
            true => race.overdue(),
            false => race.hedge(false),
        }
        Continuation { first: Some(first), rest: Box::pin(race.run()) }
    }

    /// Drops the first attempt, which frees its permits, and keeps what it told.
    fn end_first(&mut self, mut first: Pin<&mut Dispatch<S, R>>) {
        self.terms.itinerary = first.itinerary().cloned();
        first.set(Dispatch::idle());
    }

    fn race_after(
        self,
        result: Result<AnswerOf<S, R>, Error>,
        verdict: Verdict,
        hedge_after: Option<Duration>,
    ) -> BoxFuture<Ending<AnswerOf<S, R>>> {
        let mut race = self.into_race(hedge_after);
        race.failed(1, result, verdict);
        Box::pin(race.run())
    }

    fn into_race(self, hedge_after: Option<Duration>) -> Race<R, AnswerOf<S, R>> {
        let (terms, sender) = self.into_parts();
        Race::new(terms, sender, hedge_after)
    }

    fn into_parts(self) -> (Terms<R>, Sender<R, AnswerOf<S, R>>) {
        let Self { terms, mut inner } = self;
        let itinerary = terms.itinerary.clone();
        inner.caller.above = Above::Retries;
        let sender = move |number, mut request| -> Running<_> {
            if let Some(itinerary) = &itinerary {
                mark(&mut request, itinerary.clone());
            }
            Box::pin(inner.attempt(number, request))
        };
        (terms, Box::new(sender))
    }
}

impl<S: Inner<R, Future: Send> + Send, R: Send> InFlight<AnswerOf<S, R>> for Dispatch<S, R> {
    fn poll_end(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<AnswerOf<S, R>, Error>>> {
        self.poll_attempt(cx)
    }
}

/// The news of a first attempt. Its sender is dropped only together with the race.
impl<A: Send> InFlight<A> for mpsc::Receiver<Option<Result<A, Error>>> {
    fn poll_end(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<A, Error>>> {
        self.poll_recv(cx).map(Option::flatten)
    }
}

/// The rest of a call whose first attempt has failed or is slow.
pub struct Continuation<A> {
    /// The first attempt is pinned in the layer's future, so its result is handed over. Before that,
    /// `None` says that it is overdue.
    first: Option<mpsc::Sender<Option<Result<A, Error>>>>,
    rest: BoxFuture<Ending<A>>,
}

impl<A> Continuation<A> {
    /// Whether the first attempt was slow and has not ended.
    pub fn is_first_behind(&self) -> bool {
        self.first.is_some()
    }

    /// Drives all attempts. `first` is dropped as soon as it has ended or lost, which frees its permits.
    pub fn poll<S, R>(
        &mut self,
        mut first: Pin<&mut Dispatch<S, R>>,
        cx: &mut Context<'_>,
    ) -> Poll<Ending<A>>
    where
        S: Inner<R, Response: crate::IntoAnswer<Answer = A>>,
    {
        match (first.as_mut().poll_attempt(cx), &self.first) {
            (Poll::Ready(Some(result)), _) => {
                first.set(Dispatch::idle());
                let _ = self.first.take().map(|news| news.try_send(Some(result)));
            }
            // Its endpoint may have fallen silent since it was hedged. The result keeps its place.
            (Poll::Ready(None), Some(news))
                if first.itinerary().is_some() && news.capacity() > 1 =>
            {
                let _ = news.try_send(None);
            }
            _ => {}
        }
        let ending = std::task::ready!(self.rest.as_mut().poll(cx));
        first.set(Dispatch::idle());
        Poll::Ready(ending)
    }
}

impl<S, R: Replay> fmt::Debug for Attempts<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempts").finish_non_exhaustive()
    }
}

impl<A> fmt::Debug for Continuation<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Continuation").finish_non_exhaustive()
    }
}
