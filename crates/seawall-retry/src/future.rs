use std::{
    fmt,
    ops::ControlFlow::{self, Break, Continue},
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::request::Parts;
use pin_project_lite::pin_project;
use seawall_core::{
    AnswerOf, Dispatch, Error, ErrorKind, EventKind, GiveUp, Health, Inner, Outcome, Replay,
    Resend, Shared, Verdict, attempts, deadline,
};

use crate::{
    NextAttempt,
    pause::{BoxFuture, Paused, pause},
    policy::{Policy, Terms},
};

type Output<S, R> = Result<AnswerOf<S, R>, Error>;

pin_project! {
    /// The future of a [`Retry`](crate::Retry).
    pub struct ResponseFuture<S: Inner<R>, R: Replay> {
        #[pin]
        attempt: Dispatch<S, R>,
        retained: Option<Retained<S, R>>,
    }
}

/// What another attempt would need.
pub(crate) struct Retained<S: Inner<R>, R: Replay> {
    pub(crate) terms: Terms,
    pub(crate) saved: R::Saved,
    pub(crate) inner: S,
    pub(crate) policy: Shared<Policy>,
    /// Boxed, and only once an attempt has failed, so that the future stays small.
    pub(crate) progress: Option<Box<Progress<AnswerOf<S, R>, R>>>,
}

pub(crate) struct Progress<A, R> {
    /// The attempts made so far, with those of any retry further in.
    made: u32,
    /// Those of them that count against `retries`.
    counted: u32,
    /// The latest result, in case no attempt gets through after it.
    last: Option<Result<A, Error>>,
    /// The head as `before_retry` left it.
    head: Option<Parts>,
    next: Option<(BoxFuture<Paused<A>>, R)>,
}

impl<S: Inner<R>, R: Replay> ResponseFuture<S, R> {
    #[inline]
    pub(crate) fn new(attempt: Dispatch<S, R>, retained: Option<Retained<S, R>>) -> Self {
        Self { attempt, retained }
    }
}

impl<S: Inner<R>, R: Replay> Future for ResponseFuture<S, R> {
    type Output = Output<S, R>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(call) = this.retained.as_mut().filter(|call| call.progress.is_some()) {
            return call.poll_retries(this.attempt, None, cx);
        }
        let polled = this.attempt.as_mut().poll(cx);
        let (Poll::Ready(result), Some(call)) = (&polled, this.retained) else { return polled };
        let verdict = call.judge(result);
        match polled {
            Poll::Ready(result) if verdict.resend != Resend::Never => {
                call.poll_retries(this.attempt, Some((result, verdict)), cx)
            }
            polled => polled,
        }
    }
}

impl<S: Inner<R>, R: Replay> Retained<S, R> {
    #[inline]
    fn judge(&self, result: &Output<S, R>) -> Verdict {
        let verdict = self.policy.verdict(Outcome::of(result));
        if let (Health::Success, Some(budget)) = (verdict.health, &self.policy.budget) {
            budget.deposit(self.terms.key);
        }
        verdict
    }

    #[inline(never)]
    fn poll_retries(
        &mut self,
        mut attempt: Pin<&mut Dispatch<S, R>>,
        mut judged: Option<(Output<S, R>, Verdict)>,
        cx: &mut Context<'_>,
    ) -> Poll<Output<S, R>> {
        let result = loop {
            if let Some((result, verdict)) = judged.take() {
                attempt.set(Dispatch::idle());
                if let Break(result) = self.decide(result, verdict) {
                    break result;
                }
            }
            let number = self.progress().made.saturating_add(1);
            match ready!(self.poll_pause(cx)) {
                Break(result) => break result,
                Continue(Some(request)) => {
                    attempt.set(deadline::as_attempt(number, || {
                        Dispatch::new(&mut self.inner, request)
                    }));
                }
                Continue(None) => {}
            }
            let result = ready!(deadline::as_attempt(number, || attempt.as_mut().poll(cx)));
            let verdict = self.judge(&result);
            judged = Some((result, verdict));
        };
        Poll::Ready(attempts::counted(result, self.progress().made))
    }

    fn progress(&mut self) -> &mut Progress<AnswerOf<S, R>, R> {
        let none =
            || Box::new(Progress { made: 0, counted: 0, last: None, head: None, next: None });
        self.progress.get_or_insert_with(none)
    }

    /// Ends the call with a result, or starts the pause before another attempt.
    fn decide(&mut self, result: Output<S, R>, verdict: Verdict) -> ControlFlow<Output<S, R>> {
        let outcome = Outcome::of(&result);
        let last = self.progress().last.take();
        if verdict.resend == Resend::Never && outcome.error().is_some_and(Error::is_refusal) {
            self.policy.refund(self.terms);
            return self.give_up(GiveUp::Refused, last.unwrap_or(result));
        }
        let attempts = outcome.attempts();
        let counted = if self.policy.config.multiply_nested { 1 } else { attempts.max(1) };
        let progress = self.progress();
        progress.made = progress.made.saturating_add(attempts);
        progress.counted = progress.counted.saturating_add(counted);
        let (made, counted) = (progress.made, progress.counted);
        if verdict.resend == Resend::Never {
            return Break(result);
        }

        let delay = match self.policy.permit(self.terms, verdict, counted, deadline::time_left()) {
            Ok(delay) => delay,
            Err(reason) => return self.give_up(reason, result),
        };
        // Restored now, or an upload still in progress could outgrow the limit during the pause.
        let Some(mut request) = R::restore(&self.saved) else {
            self.policy.refund(self.terms);
            return self.give_up(GiveUp::BodyNotReplayable, result);
        };
        self.policy.observer.emit(EventKind::Retry { attempt: made, delay, cause: outcome });

        let prepare = self.policy.config.prepare.clone().map(|prepare| {
            let mut head = http::Request::new(()).into_parts().0;
            request.swap_head(&mut head);
            let number = made.saturating_add(1);
            let next =
                NextAttempt { number, last_status: outcome.status(), body: R::body(&self.saved) };
            (prepare, self.progress().head.take().unwrap_or(head), next)
        });
        self.progress().next = Some((Box::pin(pause(result, delay, prepare)), request));
        Continue(())
    }

    /// Gives the next request when a pause ends, and nothing if there is no pause.
    fn poll_pause(&mut self, cx: &mut Context<'_>) -> Poll<ControlFlow<Output<S, R>, Option<R>>> {
        let progress = self.progress();
        let Some((pause, request)) = &mut progress.next else { return Poll::Ready(Continue(None)) };
        let Paused { last, head } = ready!(pause.as_mut().poll(cx));
        let result = match head.transpose() {
            Err(error) => Err(Error::new(error).with_verdict(Verdict::IGNORE)),
            Ok(_) if deadline::has_passed() => {
                last.unwrap_or_else(|| Err(ErrorKind::Timeout.into()))
            }
            Ok(head) => {
                if let Some(mut head) = head {
                    progress.head = Some(head.clone());
                    request.swap_head(&mut head);
                }
                progress.last = last;
                return Poll::Ready(Continue(progress.next.take().map(|(_, request)| request)));
            }
        };
        progress.next = None;
        self.policy.refund(self.terms);
        Poll::Ready(Break(result))
    }

    fn give_up(&mut self, reason: GiveUp, result: Output<S, R>) -> ControlFlow<Output<S, R>> {
        let attempts = self.progress().made;
        self.policy.observer.emit(EventKind::GaveUp { attempts, reason });
        Break(result)
    }
}

impl<S: Inner<R>, R: Replay> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
