//! Times one call, up to its response's head.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use seawall_core::{
    Answer, Call, Dispatch, Error, ErrorKind, Inner, Outgoing, TimeoutPhase,
    deadline::{self, Limit},
    wrap::{Beneath, Flight, Onward, Polled, Stack, Wrap},
};

use crate::{TimeoutLayer, TimeoutMode, abandon::Remote, body};

/// The time that one call has.
#[derive(Debug)]
pub struct Timing {
    limit: Limit,
    duration: Duration,
}

impl<S, R, T> Wrap<S, R, T> for TimeoutLayer
where
    S: Inner<R, Future: Send> + Send + 'static,
    R: Call + Send + 'static,
    T: Stack<S, R, State: Send> + Send + 'static,
{
    type State = Option<Timing>;

    #[inline(always)]
    fn call(
        &self,
        state: &mut Self::State,
        next: Onward<'_, S, R, T>,
        request: Outgoing<'_, R>,
    ) -> Dispatch<S, R> {
        let (config, now) = (&self.policy().config, deadline::moment());
        let duration =
            request.overrides().and_then(|asked| config.overridden(asked)).unwrap_or(self.duration);
        let timing = state.insert(Timing { limit: Limit::new(now.after(duration)), duration });
        let _calling = timing.limit.calling(now);
        if duration.is_zero() {
            Dispatch::failed(ErrorKind::Timeout.into())
        } else if config.mode == TimeoutMode::Cooperative {
            next.send(request)
        } else {
            self.send_away(next, request)
        }
    }

    #[inline(always)]
    fn poll(
        &self,
        state: &mut Self::State,
        mut next: Beneath<'_, S, R, T>,
        cx: &mut Context<'_>,
        polled: &mut Polled<S, R>,
    ) {
        let mut polling = state.as_mut().map(|timing| timing.limit.polling(cx));
        next.poll(cx, polled);
        let is_up = polled.is_pending()
            && polling
                .as_mut()
                .is_some_and(|polling| polling.is_up(self.policy().config.grace, cx));
        drop(polling);
        let Some(Timing { limit, duration }) = state else { return };
        let attempts = match polled {
            Poll::Ready(Ok(answer)) => {
                let token = limit.take_token();
                if let Some(response) = answer.streaming() {
                    body::watch(response, self.policy(), *duration, limit.deadline(), token);
                }
                return;
            }
            // A layer inside found the deadline passed before it made its call.
            Poll::Ready(Err(error))
                if error.kind() == ErrorKind::Timeout && error.layer().is_none() =>
            {
                error.attempts()
            }
            Poll::Pending if is_up => limit.attempts(),
            _ => return,
        };
        *polled = Poll::Ready(Err(self.time_out(next, *duration).with_attempts(attempts)));
    }

    #[inline(always)]
    fn end(&self, state: &mut Self::State, mut next: Beneath<'_, S, R, T>) {
        // The work's token is cancelled before the work is dropped.
        *state = None;
        next.end();
    }
}

impl TimeoutLayer {
    #[cold]
    fn time_out<S: Inner<R>, R>(
        &self,
        mut next: Beneath<'_, S, R, impl Stack<S, R>>,
        after: Duration,
    ) -> Error {
        next.end();
        self.policy().observer.time_out(after, TimeoutPhase::Head)
    }

    /// Starts work that can be abandoned, if there is room for it.
    #[inline(never)]
    fn send_away<S, R, T>(
        &self,
        next: Onward<'_, S, R, T>,
        request: Outgoing<'_, R>,
    ) -> Dispatch<S, R>
    where
        S: Inner<R, Future: Send> + Send + 'static,
        R: Send + 'static,
        T: Stack<S, R, State: Send> + Send + 'static,
    {
        if self.abandoned() >= self.policy().config.max_abandoned {
            return Dispatch::failed(
                self.policy().observer.refuse(ErrorKind::TooManyAbandoned, None),
            );
        }
        let (stack, mut inner, request) = (next.stack.clone(), next.inner.clone(), request.take());
        let work = async move {
            if deadline::has_passed() {
                return Err(ErrorKind::Timeout.into());
            }
            Flight::start(stack, &mut inner, request).await
        };
        Dispatch::boxed(Box::pin(Remote::spawn(self.policy(), Box::pin(work))))
    }
}
