use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use seawall_core::{
    __private::Shared, Answer, AnswerOf, Dispatch, Error, EventKind, Inner, Outcome, Report,
    Resend, Source, Verdict,
};

use crate::{Failure, Substitute, layer::Plan};

pin_project! {
    /// The future of [`Fallback`](crate::Fallback).
    pub struct ResponseFuture<S: Inner<R>, R, F: Substitute<R>> {
        #[pin]
        primary: Dispatch<S, R>,
        plan: Shared<Plan<F>>,
        saved: Option<F::Saved>,
        // Boxed so that a rare failure does not make every future large.
        substitute: Option<Pin<Box<F::Future>>>,
        attempts: u32,
        can_resend: bool,
    }
}

impl<S: Inner<R>, R, F: Substitute<R>> ResponseFuture<S, R, F> {
    #[inline]
    pub(crate) fn new(
        primary: Dispatch<S, R>,
        plan: Shared<Plan<F>>,
        saved: F::Saved,
        can_resend: bool,
    ) -> Self {
        Self { primary, plan, saved: Some(saved), substitute: None, attempts: 0, can_resend }
    }
}

impl<S: Inner<R>, R, F: Substitute<R, Answer = AnswerOf<S, R>>> Future for ResponseFuture<S, R, F> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            if let Some(future) = this.substitute {
                let result = ready!(future.as_mut().poll(cx));
                return Poll::Ready(mark(result, *this.attempts, *this.can_resend));
            }
            let result = ready!(this.primary.as_mut().poll(cx));
            let Plan { policy, substitute } = &**this.plan;
            let cause = Outcome::of(&result);
            let verdict = policy.observer.verdict(cause);
            let Some(saved) = this.saved.take().filter(|_| policy.covers(cause, verdict)) else {
                return Poll::Ready(result);
            };
            this.primary.set(Dispatch::idle());
            *this.attempts = cause.attempts();
            *this.can_resend |= verdict.resend == Resend::Always || was_refused(cause);
            let request = match substitute.restore(saved, *this.can_resend) {
                Ok(request) => request,
                Err(reason) => {
                    policy.observer.emit(EventKind::GaveUp { attempts: *this.attempts, reason });
                    return Poll::Ready(result);
                }
            };
            policy.observer.emit(EventKind::Fallback { cause });
            let failure = Failure::new(result, *this.can_resend);
            *this.substitute = Some(Box::pin(substitute.answer(request, failure)));
        }
    }
}

fn was_refused(outcome: Outcome<'_>) -> bool {
    let is_refusal = match outcome {
        Outcome::Error(error) => error.is_refusal(),
        // A fallback or a cache also reports no attempts, but a backup or a handler may have acted.
        Outcome::Response(response) => Report::of(response.extensions()).source == Source::Upstream,
        Outcome::Value(_) => false,
    };
    is_refusal && outcome.attempts() == 0
}

/// Has the substitute's result tell what became of the original call.
fn mark<A: Answer>(result: Result<A, Error>, attempts: u32, can_resend: bool) -> Result<A, Error> {
    match result {
        Ok(mut answer) => {
            if let Some(response) = answer.http_mut() {
                let extensions = response.extensions_mut();
                extensions.insert(Report::new(attempts, Source::Fallback));
                if !can_resend && let Some(verdict) = extensions.get_mut::<Verdict>() {
                    *verdict = verdict.unproven();
                }
            }
            Ok(answer)
        }
        Err(mut error) => {
            // Layers further out must not take this for proof that nothing was sent.
            let verdict = error.verdict();
            if verdict.resend == Resend::Always && !can_resend {
                error = error.with_verdict(verdict.unproven());
            }
            let attempts = attempts.max(error.attempts());
            Err(error.with_attempts(attempts))
        }
    }
}

impl<S: Inner<R>, R, F: Substitute<R>> fmt::Debug for ResponseFuture<S, R, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
