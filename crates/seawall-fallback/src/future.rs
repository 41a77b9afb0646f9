use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::{Response, header::CONTENT_LENGTH};
use pin_project_lite::pin_project;
use seawall_core::{
    __private::{Effect, Shared, is_in_doubt},
    Answer, AnswerOf, Body, Call, Dispatch, Error, ErrorKind, EventKind, Health, Inner, OriginId,
    Outcome, Report, Resend, Source, Verdict,
};

use crate::{Failure, Fallback, Substitute, layer::Plan, substitute::Kind};

pin_project! {
    /// The future of a [`Fallback`].
    pub struct ResponseFuture<S: Inner<R>, R, F: Substitute<R>> {
        #[pin]
        primary: Dispatch<S, R>,
        plan: Shared<Plan<F>>,
        saved: Option<F::Saved>,
        origin: OriginId,
        effect: Effect,
        is_idempotent: bool,
        // This is boxed, so that a rare failure does not make every future large.
        substituting: Option<Box<Substituting<F::Future, AnswerOf<S, R>>>>,
    }
}

/// A substitute that is answering, and what became of the call that it stands in for.
struct Substituting<F, A> {
    answer: Pin<Box<F>>,
    attempts: u32,
    /// Whether the original call provably had no effect.
    was_unsent: bool,
    /// The failure of a write that may have had its effect, in case the substitute runs into that.
    in_doubt: Option<Result<A, Error>>,
}

impl<S: Inner<R>, R: Call, F: Substitute<R>> ResponseFuture<S, R, F> {
    #[inline]
    pub(crate) fn new(plan: Shared<Plan<F>>, inner: &mut S, mut request: R) -> Self {
        let is_assumed = plan.policy.assume_idempotent && !request.is_sent_once();
        let (effect, is_idempotent) = (Effect::of(&request), is_assumed || request.is_idempotent());
        let saved = Some(plan.substitute.save(&mut request, plan.policy.replay_limit));
        let origin = OriginId::of(&request);
        let primary = Dispatch::new(inner, request);
        Self { primary, plan, saved, origin, effect, is_idempotent, substituting: None }
    }
}

impl<S: Inner<R>, R, F: Substitute<R, Answer = AnswerOf<S, R>>> Future for ResponseFuture<S, R, F> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = loop {
            let this = self.as_mut().project();
            if let Some(substituting) = this.substituting {
                let result = ready!(substituting.answer.as_mut().poll(cx));
                break substituting.finish::<R>(result, *this.effect, this.plan);
            }
            let result = ready!(this.primary.poll(cx));
            let verdict = this.plan.policy.observer.verdict(Outcome::of(&result));
            if !this.plan.covers(Outcome::of(&result), verdict, *this.effect) {
                break result;
            }
            if let Some(result) = self.as_mut().substitute(result, verdict) {
                break result;
            }
        };
        Poll::Ready(result.map_err(Error::passed_on_by::<Fallback<S, F>>))
    }
}

impl<S: Inner<R>, R, F: Substitute<R, Answer = AnswerOf<S, R>>> ResponseFuture<S, R, F> {
    /// Starts the substitute. If that may not have the request, this gives `failed` back.
    fn substitute(
        self: Pin<&mut Self>,
        mut failed: Result<F::Answer, Error>,
        verdict: Verdict,
    ) -> Option<Result<F::Answer, Error>> {
        let mut this = self.project();
        this.primary.set(Dispatch::idle());
        let Some(saved) = this.saved.take() else { return Some(failed) };
        let (Plan { policy, substitute }, cause) = (&**this.plan, Outcome::of(&failed));
        let was_unsent = verdict.resend == Resend::Always || cause.was_refused();
        let can_resend = *this.is_idempotent || was_unsent;
        let attempts = cause.attempts();
        let request = match substitute.restore(saved, can_resend) {
            Ok(request) => request,
            Err(reason) => {
                policy.observer.give_up(*this.origin, attempts, reason, Some(&mut failed));
                return Some(failed);
            }
        };
        policy.observer.emit_at(this.origin.unless_blamed(cause), EventKind::Fallback { cause });
        let may_collide = *this.effect != Effect::Read && can_resend && is_in_doubt(cause, verdict);
        let (in_doubt, failure) = match substitute.kind() {
            Kind::Service if may_collide => {
                failed.iter_mut().filter_map(Answer::http_mut).for_each(drop_body);
                (Some(failed), Failure::unseen(can_resend))
            }
            Kind::Function if may_collide => {
                (Some(Err(unknown(cause))), Failure::new(failed, can_resend))
            }
            _ => (None, Failure::new(failed, can_resend)),
        };
        let answer = Box::pin(substitute.answer(request, failure));
        *this.substituting =
            Some(Box::new(Substituting { answer, attempts, was_unsent, in_doubt }));
        None
    }
}

/// Stands for the failure of a write that is in doubt, where a function is given the failure itself.
fn unknown(cause: Outcome<'_>) -> Error {
    let is_timeout = cause.error().is_some_and(Error::is_timeout);
    Error::new("a write failed, and its fallback could not tell what became of it")
        .with_kind(if is_timeout { ErrorKind::Timeout } else { ErrorKind::Inner })
        .with_verdict(Verdict::TRANSIENT)
        .with_attempts(cause.attempts())
}

/// Frees the permits that travel with a failed response's body.
fn drop_body(response: &mut Response<Body>) {
    if !response.body().is_settled() {
        *response.body_mut() = Body::empty();
        response.headers_mut().remove(CONTENT_LENGTH);
    }
}

impl<F, A: Answer> Substituting<F, A> {
    /// Has the substitute's result tell what became of the original call.
    fn finish<R>(
        &mut self,
        result: Result<A, Error>,
        effect: Effect,
        plan: &Plan<impl Substitute<R>>,
    ) -> Result<A, Error> {
        let (outcome, kind) = (Outcome::of(&result), plan.substitute.kind());
        if let Some(original) = self.in_doubt.take() {
            // A second service that turned the write away has told nothing about the first attempt.
            let verdict = plan.policy.observer.verdict(outcome);
            let was_turned_away =
                verdict.health != Health::Success && !is_in_doubt(outcome, verdict);
            if effect.collision(outcome).is_some() || (was_turned_away && kind == Kind::Service) {
                return original;
            }
        }
        // The substitute's failure proves that nothing was sent only if the original's did. A
        // function's never does, since it may have acted before it failed.
        let is_proof = self.was_unsent && kind != Kind::Function;
        let mut answer = result.map_err(|error| {
            let attempts = self.attempts.max(error.attempts());
            let error = if is_proof { error } else { error.secondhand(true) };
            error.with_attempts(attempts)
        })?;
        if let Some(extensions) = answer.http_mut().map(Response::extensions_mut) {
            extensions.insert(Report::new(self.attempts, Source::Fallback));
            if let Some(verdict) = extensions.get_mut::<Verdict>().filter(|_| !is_proof) {
                *verdict = verdict.unproven();
            }
        }
        Ok(answer)
    }
}

impl<S: Inner<R>, R, F: Substitute<R>> fmt::Debug for ResponseFuture<S, R, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
