use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use seawall_core::{
    AnswerOf, Call, Dispatch, Error, ErrorKind, Hooks, Inner, Observer, Settings, Shared,
    deadline::Limit,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};
use tower_service::Service;

use crate::{ResponseFuture, TimeoutConfig, TimeoutMode, abandon::Remote, future::Work};

/// Applies a [`Timeout`]. Clones share their count of abandoned work.
#[derive(Clone, Debug)]
pub struct TimeoutLayer(pub(crate) Shared<Policy>);

#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) config: TimeoutConfig,
    pub(crate) observer: Observer,
    pub(crate) abandoned: Arc<AtomicUsize>,
}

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

    pub(crate) fn assemble(
        observer: Observer,
        config: TimeoutConfig,
        previous: Option<&Self>,
    ) -> Self {
        let abandoned = previous.map(|previous| previous.0.abandoned.clone()).unwrap_or_default();
        Self(Shared::new(Policy { config, observer, abandoned }))
    }
}

seawall_core::layer! {
    TimeoutLayer =>
    /// Fails calls that take too long.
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

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        let policy = &self.layer.0;
        let duration = policy.config.duration_for(request.overrides());
        let (limit, work) = Limit::start(duration, || {
            let dispatch = if duration.is_zero() {
                Dispatch::failed(ErrorKind::Timeout.into())
            } else if policy.config.mode == TimeoutMode::Cooperative {
                Dispatch::new(&mut self.inner, request)
            } else if self.layer.abandoned() >= policy.config.max_abandoned {
                Dispatch::failed(policy.observer.refuse(ErrorKind::TooManyAbandoned, None))
            } else {
                return Work::Remote { remote: Remote::spawn(policy, self.inner.clone(), request) };
            };
            Work::Here { dispatch }
        });
        ResponseFuture::new(limit, work, policy.clone(), duration)
    }
}
