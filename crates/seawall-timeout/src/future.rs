use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use seawall_core::{
    __private::Shared, Answer, AnswerOf, Dispatch, Error, ErrorKind, Inner, TimeoutPhase,
};

use crate::{
    body,
    clock::{Alarm, Clock, blame},
    policy::Policy,
};

pin_project! {
    /// The future of a [`Timeout`](crate::Timeout).
    pub struct ResponseFuture<S: Inner<R>, R> {
        // Fields are dropped in order, so the work's token is cancelled before the work is dropped.
        clock: Clock,
        #[pin]
        call: Dispatch<S, R>,
        policy: Shared<Policy>,
    }
}

impl<S: Inner<R>, R> ResponseFuture<S, R> {
    #[inline]
    pub(crate) fn new(clock: Clock, call: Dispatch<S, R>, policy: Shared<Policy>) -> Self {
        Self { clock, call, policy }
    }
}

impl<S: Inner<R>, R> Future for ResponseFuture<S, R> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_call(cx).map_err(Error::passed_on_by::<crate::Timeout<S>>)
    }
}

impl<S: Inner<R>, R> ResponseFuture<S, R> {
    #[inline]
    fn poll_call(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<AnswerOf<S, R>, Error>> {
        let mut this = self.project();
        this.clock.catch_up();
        let mut polled = this.clock.scope.enter(|| this.call.as_mut().poll(cx));
        let attempts = match &mut polled {
            Poll::Ready(Ok(answer)) => {
                this.clock.scope.note_answer();
                let token = this.clock.scope.take_token();
                if let Some(response) = answer.streaming() {
                    body::watch(response, this.policy, this.clock, token);
                }
                return polled;
            }
            // A layer further in found that the deadline had passed, and did not make its call.
            Poll::Ready(Err(error))
                if error.kind() == ErrorKind::Timeout
                    && error.layer().is_none()
                    && !this.clock.is_soft() =>
            {
                error.attempts()
            }
            Poll::Ready(Err(_)) => return polled,
            Poll::Pending => {
                while let Alarm::Overdue = ready!(this.clock.poll(this.policy.config.grace, cx)) {
                    this.call.tell_overdue();
                }
                let notes = this.call.as_mut().take_notes();
                let awaited = notes.as_ref().and_then(|it| it.awaited_at(this.clock.scope.end()));
                this.clock.origin = awaited.unwrap_or(this.clock.origin);
                notes.map_or(1, |notes| notes.attempts.max(1))
            }
        };
        this.call.set(Dispatch::idle());
        let Clock { origin, duration, .. } = *this.clock;
        let error = this.policy.observer.time_out_at(origin, duration, TimeoutPhase::Head);
        let mut result =
            Err(blame(error, this.clock.scope.awaits_caller()).with_attempts(attempts));
        origin.blame(&mut result);
        Poll::Ready(result)
    }
}

impl<S: Inner<R>, R> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture")
            .field("duration", &self.clock.duration)
            .finish_non_exhaustive()
    }
}
