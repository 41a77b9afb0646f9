use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use seawall_core::{
    Answer, AnswerOf, Dispatch, Error, ErrorKind, Inner, Shared, TimeoutPhase, deadline::Limit,
};

use crate::{abandon::Remote, body, layer::Policy};

pin_project! {
    /// The future of a [`Timeout`](crate::Timeout).
    pub struct ResponseFuture<S: Inner<R>, R> {
        // Before `work`, so that a drop cancels the token first.
        limit: Limit,
        #[pin]
        work: Work<S, R>,
        policy: Shared<Policy>,
        duration: Duration,
    }
}

pin_project! {
    #[project = Projected]
    pub(crate) enum Work<S: Inner<R>, R> {
        Here { #[pin] dispatch: Dispatch<S, R> },
        Remote { remote: Remote<AnswerOf<S, R>> },
    }
}

impl<S: Inner<R>, R> ResponseFuture<S, R> {
    #[inline]
    pub(crate) fn new(
        limit: Limit,
        work: Work<S, R>,
        policy: Shared<Policy>,
        duration: Duration,
    ) -> Self {
        Self { limit, work, policy, duration }
    }
}

impl<S: Inner<R>, R> Future for ResponseFuture<S, R> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let result = ready!(this.limit.poll(this.policy.config.grace, cx, |cx| {
            match this.work.as_mut().project() {
                Projected::Here { dispatch } => dispatch.poll(cx),
                Projected::Remote { remote } => remote.poll(cx),
            }
        }));
        let attempts = match result {
            Some(Ok(mut answer)) => {
                let token = this.limit.take_token();
                if let Some(response) = answer.streaming() {
                    body::watch(
                        response,
                        this.policy,
                        *this.duration,
                        this.limit.deadline(),
                        token,
                    );
                }
                return Poll::Ready(Ok(answer));
            }
            // A layer inside found the deadline passed before it made its call.
            Some(Err(error)) if error.kind() == ErrorKind::Timeout && error.layer().is_none() => {
                error.attempts()
            }
            Some(Err(error)) => return Poll::Ready(Err(error)),
            None => this.limit.attempts(),
        };
        this.work.set(Work::Here { dispatch: Dispatch::idle() });
        let error = this.policy.observer.time_out(*this.duration, TimeoutPhase::Head);
        Poll::Ready(Err(error.with_attempts(attempts)))
    }
}

impl<S: Inner<R>, R> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("duration", &self.duration).finish_non_exhaustive()
    }
}
