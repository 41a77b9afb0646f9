use std::{
    task::{Context, Poll},
    time::Duration,
};

use seawall_core::{
    __private::{Shared, sync::atomic::Ordering::Relaxed},
    AnswerOf, Call, Deferred, Dispatch, Error, ErrorKind, Hooks, Inner, Settings,
    context::{self, DeadlineScope},
};
use tower_service::Service;

use crate::{
    BodyTimeout, ResponseFuture, TimeoutConfig, TimeoutMode, abandon::Remote, policy::Policy,
};

/// Fails calls that take too long. Clones share their count of abandoned work.
#[derive(Clone, Debug)]
pub struct TimeoutLayer(pub(crate) Shared<Policy>);

impl TimeoutLayer {
    /// A cooperative timeout. With a duration of zero, every call has already timed out.
    pub fn new(duration: Duration) -> Self {
        TimeoutConfig::from(duration).assemble(&Hooks::default(), None)
    }

    /// A timeout that answers on time and lets the work run on.
    pub fn abandoning(duration: Duration) -> Self {
        TimeoutConfig::from(duration)
            .mode(TimeoutMode::Abandoning)
            .assemble(&Hooks::default(), None)
    }

    /// How many abandoned calls are still running.
    pub fn abandoned(&self) -> usize {
        self.0.abandoned.load(Relaxed)
    }
}

seawall_core::layer! {
    TimeoutLayer =>
    /// A service behind a [`TimeoutLayer`].
    Timeout
}

impl<S, R> Service<R> for Timeout<S>
where
    S: Inner<R, Future: Send> + Send + 'static,
    R: Call + Send + 'static,
{
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = ResponseFuture<S, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        let config = &self.layer.0.config;
        let asked = request.overrides().and_then(|asked| config.overridden(asked));
        self.call_within(asked.unwrap_or(config.duration), request)
    }
}

impl<S> Timeout<S> {
    /// Makes a call that has `duration`, whatever the settings and the request say.
    #[doc(hidden)]
    #[inline]
    pub fn call_within<R>(&mut self, duration: Duration, request: R) -> ResponseFuture<S, R>
    where
        S: Inner<R, Future: Send> + Send + 'static,
        R: Send + 'static,
    {
        let mut scope = DeadlineScope::after(duration);
        if self.layer.0.config.body == BodyTimeout::Whole {
            scope.cover_body();
        }
        let call = scope.enter(|| match self.layer.0.config.mode {
            _ if duration.is_zero() => Dispatch::failed(ErrorKind::Timeout.into()),
            TimeoutMode::Cooperative => Dispatch::new(&mut self.inner, request),
            TimeoutMode::Abandoning => self.call_abandonable(request),
        });
        ResponseFuture::new(scope, call, self.layer.0.clone(), duration)
    }

    /// Starts work that the caller can walk away from, if there is room for it.
    #[inline(never)]
    fn call_abandonable<R>(&self, request: R) -> Dispatch<S, R>
    where
        S: Inner<R, Future: Send> + Send + 'static,
        R: Send + 'static,
    {
        let policy = &self.layer.0;
        if self.layer.abandoned() >= policy.config.max_abandoned {
            return Dispatch::failed(policy.observer.refuse(ErrorKind::TooManyAbandoned, None));
        }
        let mut inner = Deferred::new(&self.inner);
        let work = async move {
            if context::has_passed() {
                return Err(ErrorKind::Timeout.into());
            }
            inner.call(request).await
        };
        Dispatch::boxed(Box::pin(Remote::spawn(policy, Box::pin(work))))
    }
}
