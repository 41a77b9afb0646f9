//! Makes the attempts of one call.

use std::{
    fmt, mem,
    ops::ControlFlow::{self, Break, Continue},
    task::{Context, Poll, ready},
};

use http::request::Parts;
use seawall_core::{
    AnswerOf, Dispatch, Error, ErrorKind, EventKind, GiveUp, Health, Inner, KeyHash, Outcome,
    Outgoing, Replay, Resend, Verdict, attempts, deadline,
    wrap::{Beneath, Onward, Polled, Stack, Wrap, fill},
};

use crate::{
    NextAttempt, RetryLayer,
    pause::{BoxFuture, Paused, pause},
    policy::{Policy, Terms},
};

type Output<S, R> = Result<AnswerOf<S, R>, Error>;

/// What another attempt would need.
pub struct Retained<S: Inner<R>, R: Replay> {
    terms: Terms,
    saved: R::Saved,
    inner: S,
    /// Boxed, and only once an attempt has failed, so that the future stays small.
    progress: Option<Box<Progress<AnswerOf<S, R>, R>>>,
}

struct Progress<A, R> {
    /// The attempts made so far, with those of any retry further in.
    made: u32,
    /// Those of them that count against `retries`.
    counted: u32,
    /// The latest result, in case no attempt gets through after it.
    last: Option<Result<A, Error>>,
    /// The head as `before_retry` left it.
    head: Option<Box<Parts>>,
    next: Option<(BoxFuture<Paused<A>>, R)>,
}

impl<S: Inner<R>, R: Replay, T: Stack<S, R>> Wrap<S, R, T> for RetryLayer {
    type State = Option<Retained<S, R>>;

    #[inline(always)]
    fn call(
        &self,
        state: &mut Self::State,
        next: Onward<'_, S, R, T>,
        mut request: Outgoing<'_, R>,
    ) -> Dispatch<S, R> {
        let Policy { config, budget, .. } = &*self.0;
        if config.retries > 0 && !request.is_sent_once() {
            let retained = Retained {
                terms: Terms {
                    idempotent: config.assume_idempotent || request.is_idempotent(),
                    key: budget.as_ref().map_or(KeyHash::NONE, |budget| request.key(budget.key())),
                },
                saved: request.save(config.replay_limit.0),
                inner: next.inner.clone(),
                progress: None,
            };
            fill(state, Some(retained));
        }
        next.send(request)
    }

    #[inline(always)]
    fn poll(
        &self,
        state: &mut Self::State,
        mut next: Beneath<'_, S, R, T>,
        cx: &mut Context<'_>,
        polled: &mut Polled<S, R>,
    ) {
        let mut first = None;
        if state.as_ref().is_none_or(|call| call.progress.is_none()) {
            next.poll(cx, polled);
            let (Poll::Ready(result), Some(call)) = (&*polled, &state) else { return };
            let verdict = call.judge(&self.0, result);
            if verdict.resend == Resend::Never {
                return;
            }
            first = Some(verdict);
        }
        if let Some(call) = state {
            call.poll_retries(&self.0, next, first, cx, polled);
        }
    }

    #[inline(always)]
    fn end(&self, state: &mut Self::State, mut next: Beneath<'_, S, R, T>) {
        next.end();
        *state = None;
    }
}

impl<S: Inner<R>, R: Replay> Retained<S, R> {
    #[inline(always)]
    fn judge(&self, policy: &Policy, result: &Output<S, R>) -> Verdict {
        let verdict = policy.verdict(Outcome::of(result));
        if let (Health::Success, Some(budget)) = (verdict.health, &policy.budget) {
            budget.deposit(self.terms.key);
        }
        verdict
    }

    /// Goes on after a failure. If that has only just come, it is in `polled` and `judged` is its verdict.
    #[inline(never)]
    fn poll_retries(
        &mut self,
        policy: &Policy,
        mut next: Beneath<'_, S, R, impl Stack<S, R>>,
        mut judged: Option<Verdict>,
        cx: &mut Context<'_>,
        polled: &mut Polled<S, R>,
    ) {
        let result = loop {
            if let Some(verdict) = judged
                && let Poll::Ready(result) = mem::replace(polled, Poll::Pending)
            {
                next.end();
                if let Break(result) = self.decide(policy, result, verdict) {
                    break result;
                }
            }
            let number = self.progress().made.saturating_add(1);
            match self.poll_pause(policy, cx) {
                Poll::Pending => return,
                Poll::Ready(Break(result)) => break result,
                Poll::Ready(Continue(Some(request))) => {
                    deadline::as_attempt(number, || next.send(&mut self.inner, request));
                }
                Poll::Ready(Continue(None)) => {}
            }
            deadline::as_attempt(number, || next.poll(cx, polled));
            let Poll::Ready(result) = polled else { return };
            judged = Some(self.judge(policy, result));
        };
        *polled = Poll::Ready(attempts::counted(result, self.progress().made));
    }

    fn progress(&mut self) -> &mut Progress<AnswerOf<S, R>, R> {
        let none =
            || Box::new(Progress { made: 0, counted: 0, last: None, head: None, next: None });
        self.progress.get_or_insert_with(none)
    }

    /// Ends the call with a result, or starts the pause before another attempt.
    fn decide(
        &mut self,
        policy: &Policy,
        result: Output<S, R>,
        verdict: Verdict,
    ) -> ControlFlow<Output<S, R>> {
        let outcome = Outcome::of(&result);
        let last = self.progress().last.take();
        if verdict.resend == Resend::Never && outcome.error().is_some_and(Error::is_refusal) {
            policy.refund(self.terms);
            return self.give_up(policy, GiveUp::Refused, last.unwrap_or(result));
        }
        let attempts = outcome.attempts();
        let counted = if policy.config.multiply_nested { 1 } else { attempts.max(1) };
        let progress = self.progress();
        progress.made = progress.made.saturating_add(attempts);
        progress.counted = progress.counted.saturating_add(counted);
        let (made, counted) = (progress.made, progress.counted);
        if verdict.resend == Resend::Never {
            return Break(result);
        }

        let delay = match policy.permit(self.terms, verdict, counted, deadline::time_left()) {
            Ok(delay) => delay,
            Err(reason) => return self.give_up(policy, reason, result),
        };
        // Restored now, or an upload still in progress could outgrow the limit during the pause.
        let Some(mut request) = R::restore(&self.saved) else {
            policy.refund(self.terms);
            return self.give_up(policy, GiveUp::BodyNotReplayable, result);
        };
        policy.observer.emit(EventKind::Retry { attempt: made, delay, cause: outcome });

        let prepare = policy.config.prepare.clone().map(|prepare| {
            let mut head = http::Request::new(()).into_parts().0;
            request.swap_head(&mut head);
            let number = made.saturating_add(1);
            let next =
                NextAttempt { number, last_status: outcome.status(), body: R::body(&self.saved) };
            Box::new((prepare, self.progress().head.take().map_or(head, |head| *head), next))
        });
        self.progress().next = Some((Box::pin(pause(result, delay, prepare)), request));
        Continue(())
    }

    /// Gives the next request when a pause ends, and nothing if there is no pause.
    fn poll_pause(
        &mut self,
        policy: &Policy,
        cx: &mut Context<'_>,
    ) -> Poll<ControlFlow<Output<S, R>, Option<R>>> {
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
        policy.refund(self.terms);
        Poll::Ready(Break(result))
    }

    fn give_up(
        &mut self,
        policy: &Policy,
        reason: GiveUp,
        result: Output<S, R>,
    ) -> ControlFlow<Output<S, R>> {
        let attempts = self.progress().made;
        policy.observer.emit(EventKind::GaveUp { attempts, reason });
        Break(result)
    }
}

impl<S: Inner<R>, R: Replay> fmt::Debug for Retained<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retained").finish_non_exhaustive()
    }
}
