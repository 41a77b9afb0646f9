use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use pin_project_lite::pin_project;
use seawall_core::{
    Answer, AnswerOf, Dispatch, Error, ErrorKind, Inner, Moment, Overrides, Shared, TimeoutPhase,
    deadline::Limit,
};

use crate::{TimeoutMode, abandon::Remote, body, layer::Policy};

pin_project! {
    /// The future of a [`Timeout`](crate::Timeout).
    pub struct ResponseFuture<S: Inner<R>, R> {
        // Before the work, so that a drop cancels the token first.
        timing: Option<Timing>,
        #[pin]
        here: Dispatch<S, R>,
        // The work, in place of `here`, if it can be abandoned.
        remote: Option<Remote<AnswerOf<S, R>>>,
    }
}

/// The time that one call has.
pub(crate) struct Timing {
    pub(crate) limit: Limit,
    pub(crate) duration: Duration,
    policy: Shared<Policy>,
}

impl Timing {
    #[inline(always)]
    pub(crate) fn new(policy: &Shared<Policy>, overrides: Option<&Overrides>, now: Moment) -> Self {
        let duration = policy.config.duration_for(overrides);
        Self { limit: Limit::new(now.after(duration)), duration, policy: policy.clone() }
    }

    /// Whether the inner service is called straight away, in the caller's task.
    #[inline]
    pub(crate) fn runs_here(&self) -> bool {
        self.policy.config.mode == TimeoutMode::Cooperative && !self.duration.is_zero()
    }

    #[inline(always)]
    fn finish(&mut self, answer: &mut impl Answer) {
        let token = self.limit.take_token();
        if let Some(response) = answer.streaming() {
            body::watch(response, &self.policy, self.duration, self.limit.deadline(), token);
        }
    }
}

impl<S: Inner<R>, R> ResponseFuture<S, R> {
    #[inline(always)]
    pub(crate) fn new(
        timing: Option<Timing>,
        here: Dispatch<S, R>,
        remote: Option<Remote<AnswerOf<S, R>>>,
    ) -> Self {
        Self { timing, here, remote }
    }
}

impl<S: Inner<R>, R> Future for ResponseFuture<S, R> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut polling = this.timing.as_mut().map(|it| (it.limit.polling(cx), &it.policy.config));
        let mut polled = match this.remote {
            None => this.here.as_mut().poll(cx),
            Some(remote) => remote.poll(cx),
        };
        let is_up = polled.is_pending()
            && polling.as_mut().is_some_and(|(polling, config)| polling.is_up(config.grace, cx));
        drop(polling);
        let Some(timing) = this.timing else { return polled };
        let attempts = match &mut polled {
            Poll::Ready(Ok(answer)) => {
                timing.finish(answer);
                return polled;
            }
            // A layer inside found the deadline passed before it made its call.
            Poll::Ready(Err(error))
                if error.kind() == ErrorKind::Timeout && error.layer().is_none() =>
            {
                error.attempts()
            }
            Poll::Pending if is_up => timing.limit.attempts(),
            _ => return polled,
        };
        this.here.set(Dispatch::idle());
        *this.remote = None;
        let error = timing.policy.observer.time_out(timing.duration, TimeoutPhase::Head);
        Poll::Ready(Err(error.with_attempts(attempts)))
    }
}

impl<S: Inner<R>, R> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
