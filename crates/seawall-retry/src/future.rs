use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use seawall_core::{
    __private::{Attempts, Continuation},
    AnswerOf, Dispatch, Error, Inner, Outcome, Replay, Resend,
};

pin_project! {
    /// The future of a [`Retry`](crate::Retry).
    pub struct ResponseFuture<S: Inner<R>, R: Replay> {
        #[pin]
        first: Dispatch<S, R>,
        // This is `None` if the request is sent only once, and after the first attempt has failed.
        attempts: Option<Attempts<S, R>>,
        retries: Option<Continuation<AnswerOf<S, R>>>,
    }
}

impl<S: Inner<R>, R: Replay> ResponseFuture<S, R> {
    #[inline]
    pub(crate) fn new(first: Dispatch<S, R>, attempts: Option<Attempts<S, R>>) -> Self {
        Self { first, attempts, retries: None }
    }
}

impl<S, R> Future for ResponseFuture<S, R>
where
    S: Inner<R, Future: Send> + Send + 'static,
    R: Replay + Send + 'static,
{
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_call(cx).map_err(Error::passed_on_by::<crate::Retry<S>>)
    }
}

impl<S, R> ResponseFuture<S, R>
where
    S: Inner<R, Future: Send> + Send + 'static,
    R: Replay + Send + 'static,
{
    #[inline]
    fn poll_call(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<AnswerOf<S, R>, Error>> {
        let mut this = self.project();
        loop {
            if let Some(retries) = this.retries {
                return retries.poll(this.first, cx).map(|ending| ending.result);
            }
            let Some(mut result) = ready!(this.first.as_mut().poll_attempt(cx)) else {
                let attempts = this.attempts.take_if(|attempts| attempts.is_idempotent());
                *this.retries = attempts.map(|attempts| attempts.beside_first(None));
                continue;
            };
            let Some(attempts) = this.attempts else { return Poll::Ready(result) };
            if attempts.follows_body(&mut result) {
                this.first.set(Dispatch::idle());
                *this.retries = this.attempts.take().map(|it| it.after_head(result, None));
                continue;
            }
            let verdict = attempts.judge_first(Outcome::of(&result));
            if verdict.resend == Resend::Never {
                return Poll::Ready(result);
            }
            this.first.set(Dispatch::idle());
            *this.retries = this.attempts.take().map(|it| it.after_failure(result, verdict, None));
        }
    }
}

impl<S: Inner<R>, R: Replay> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("retrying", &self.retries.is_some()).finish()
    }
}
