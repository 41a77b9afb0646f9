//! The future of a layer that sends a request again when it fails.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;

use super::{Attempts, Continuation, ResendPolicy};
use crate::{
    context::Above,
    error::Error,
    replay::Replay,
    response::Outcome,
    service::{AnswerOf, Dispatch, Inner},
    util::Shared,
};

pin_project! {
    /// Makes the first attempt, and then as many as the policy allows.
    pub struct Resending<S: Inner<R>, R: Replay> {
        #[pin]
        first: Dispatch<S, R>,
        // This is `None` if the request is sent only once, and after the first attempt has failed.
        attempts: Option<Attempts<S, R>>,
        rest: Option<Continuation<AnswerOf<S, R>>>,
    }
}

impl<S: Inner<R>, R: Replay> Resending<S, R> {
    /// Keeps `request` if it may be sent again, and sends it.
    #[inline(never)]
    pub fn new(policy: &Shared<ResendPolicy>, inner: &mut S, mut request: R) -> Self {
        if let Err(error) = policy.require_key(&request) {
            return Self::only(Dispatch::failed(error));
        }
        let attempts = Attempts::new(policy, inner, &mut request);
        let is_sent_once = attempts.as_ref().is_none_or(Attempts::is_sent_once);
        let above = if is_sent_once { Above::SendsOnce } else { Above::Retries };
        Self { first: Dispatch::beneath(above, inner, request), attempts, rest: None }
    }

    /// A call that nothing follows.
    #[inline]
    pub fn only(first: Dispatch<S, R>) -> Self {
        Self { first, attempts: None, rest: None }
    }
}

impl<S, R> Future for Resending<S, R>
where
    S: Inner<R, Future: Send> + Send + 'static,
    R: Replay + Send + 'static,
{
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            if let Some(rest) = this.rest {
                return rest.poll(this.first, cx).map(|ending| ending.result);
            }
            let Some(mut result) = ready!(this.first.as_mut().poll_attempt(cx)) else {
                match this.attempts.take_if(|attempts| attempts.may_overlap()) {
                    Some(attempts) => *this.rest = Some(attempts.beside(&this.first, true, None)),
                    // A layer further up may have kept the request.
                    None if this.attempts.is_none() => this.first.tell_overdue(),
                    None => {}
                }
                continue;
            };
            let Some(attempts) = this.attempts else { return Poll::Ready(result) };
            let first = this.first.as_mut();
            if attempts.follows_body(&mut result) {
                *this.rest = this.attempts.take().map(|it| it.after_head(first, result, None));
                continue;
            }
            let verdict = attempts.judge_first(Outcome::of(&result));
            if Attempts::is_final(&first, Outcome::of(&result), verdict) {
                return Poll::Ready(result);
            }
            *this.rest =
                this.attempts.take().map(|it| it.after_failure(first, result, verdict, None));
        }
    }
}

impl<S: Inner<R>, R: Replay> fmt::Debug for Resending<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resending").field("has_resent", &self.rest.is_some()).finish()
    }
}
