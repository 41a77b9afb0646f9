use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use seawall_core::{
    __private::{Attempts, Continuation, Moment, PooledTimer, Shared},
    AnswerOf, Dispatch, Error, Health, Inner, KeyHash, Outcome, Replay,
};

use crate::policy::Policy;

pin_project! {
    /// The future of a [`Hedge`](crate::Hedge).
    pub struct ResponseFuture<S: Inner<R>, R: Replay> {
        #[pin]
        first: Dispatch<S, R>,
        // This is `None` if the request is sent only once, and after the race has begun.
        attempts: Option<Attempts<S, R>>,
        // This is `None` if the request may not be hedged.
        stopwatch: Option<Stopwatch>,
        race: Option<Continuation<AnswerOf<S, R>>>,
    }
}

/// Times a call that may be hedged.
pub(crate) struct Stopwatch {
    policy: Shared<Policy>,
    key: KeyHash,
    started: Moment,
    next_look: Duration,
    timer: PooledTimer,
}

impl Stopwatch {
    #[inline]
    pub(crate) fn start(policy: &Shared<Policy>, key: KeyHash) -> Self {
        let (next_look, timer) = (policy.next_look(key, Duration::ZERO), PooledTimer::default());
        Self { policy: policy.clone(), key, started: Moment::now(), next_look, timer }
    }

    /// Is ready when the first attempt has outlasted the delay, as that is now, and may be hedged.
    fn poll_slow(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(self.timer.poll_until(self.started.after(self.next_look), cx));
            let waited = Moment::now().since(self.started);
            self.next_look = self.policy.next_look(self.key, waited);
            if self.next_look <= waited {
                if self.policy.may_hedge(self.key, waited) {
                    return Poll::Ready(());
                }
                self.next_look = waited + (waited / 4).max(Duration::from_millis(1));
            }
        }
    }

    fn delay(&self) -> Duration {
        self.policy.later_delay(self.key)
    }

    fn succeeded(&self) {
        self.policy.measure(self.key, self.started, false);
    }
}

impl<S: Inner<R>, R: Replay> ResponseFuture<S, R> {
    #[inline]
    pub(crate) fn new(
        first: Dispatch<S, R>,
        attempts: Option<Attempts<S, R>>,
        stopwatch: Option<Stopwatch>,
    ) -> Self {
        Self { first, attempts, stopwatch, race: None }
    }
}

impl<S, R> Future for ResponseFuture<S, R>
where
    S: Inner<R, Future: Send> + Send + 'static,
    R: Replay + Send + 'static,
{
    type Output = Result<AnswerOf<S, R>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_call(cx).map_err(Error::passed_on_by::<crate::Hedge<S>>)
    }
}

impl<S, R> ResponseFuture<S, R>
where
    S: Inner<R, Future: Send> + Send + 'static,
    R: Replay + Send + 'static,
{
    fn poll_call(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<AnswerOf<S, R>, Error>> {
        let mut this = self.project();
        loop {
            if let Some(race) = this.race {
                let ending = ready!(race.poll(this.first, cx));
                if let Some(it) = this.stopwatch.as_ref().filter(|_| ending.is_clean) {
                    it.policy.measure(it.key, it.started, race.is_first_behind());
                }
                return Poll::Ready(ending.result);
            }
            let Some(attempts) = this.attempts else { return this.first.poll(cx) };
            let polled = this.first.as_mut().poll_attempt(cx);
            let Poll::Ready(Some(mut result)) = polled else {
                let Some(stopwatch) = this.stopwatch else { return Poll::Pending };
                // An overdue attempt gets another beside it even while hedging is paused, as under
                // a retry. Otherwise it would be the call's only one.
                if polled.is_pending() {
                    ready!(stopwatch.poll_slow(cx));
                }
                let delay = Some(stopwatch.delay());
                *this.race =
                    this.attempts.take().map(|it| it.beside(&this.first, polled.is_ready(), delay));
                continue;
            };
            let first = this.first.as_mut();
            if attempts.follows_body(&mut result) {
                // Hedges wait for a head, so the time that its body takes is not measured.
                let delay =
                    this.stopwatch.take().inspect(Stopwatch::succeeded).map(|it| it.delay());
                *this.race = this.attempts.take().map(|it| it.after_head(first, result, delay));
                continue;
            }
            let verdict = attempts.judge_first(Outcome::of(&result));
            if verdict.health == Health::Success {
                this.stopwatch.iter().for_each(Stopwatch::succeeded);
            }
            if Attempts::is_final(&first, Outcome::of(&result), verdict) {
                return Poll::Ready(result);
            }
            let delay = this.stopwatch.as_ref().map(Stopwatch::delay);
            *this.race =
                this.attempts.take().map(|it| it.after_failure(first, result, verdict, delay));
        }
    }
}

impl<S: Inner<R>, R: Replay> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("racing", &self.race.is_some()).finish()
    }
}
