use std::{sync::Arc, time::Duration};

use seawall_core::{
    AnswerOf, Call, Dispatch, Error, ErrorKind, Hooks, Inner, Moment, Observer, Onward, Settings,
    Shared, Wrap, deadline,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{ResponseFuture, TimeoutConfig, TimeoutMode, abandon::Remote, future::Timing};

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
    wraps TimeoutLayer =>
    /// Fails calls that take too long.
    Timeout
}

impl<S, R> Wrap<S, R> for TimeoutLayer
where
    S: Inner<R, Future: Send> + Send + 'static,
    R: Call + Send + 'static,
{
    type Future = ResponseFuture<S, R>;

    #[inline(always)]
    fn wrap(layer: Option<&Self>, next: impl Onward<R, Service = S>, request: R) -> Self::Future {
        let now = layer.map_or(Moment::ZERO, |_| deadline::moment());
        let mut timing = layer.map(|Self(policy)| Timing::new(policy, request.overrides(), now));
        let away =
            timing.as_ref().filter(|timing| !timing.runs_here()).map(|timing| timing.duration);
        let calling = timing.as_mut().map(|timing| timing.limit.calling(now));
        let mut remote = None;
        let here = match layer.zip(away) {
            None => next.dispatch(request),
            Some((layer, duration)) => match layer.send_away(next.service(), request, duration) {
                Ok(sent) => {
                    remote = Some(sent);
                    Dispatch::idle()
                }
                Err(error) => Dispatch::failed(error),
            },
        };
        drop(calling);
        ResponseFuture::new(timing, here, remote)
    }
}

impl TimeoutLayer {
    /// Starts work that can be abandoned, if there is time and room for it.
    #[inline(never)]
    fn send_away<S, R>(
        &self,
        inner: S,
        request: R,
        duration: Duration,
    ) -> Result<Remote<AnswerOf<S, R>>, Error>
    where
        S: Inner<R, Future: Send> + Send + 'static,
        R: Send + 'static,
    {
        if duration.is_zero() {
            Err(ErrorKind::Timeout.into())
        } else if self.abandoned() >= self.0.config.max_abandoned {
            Err(self.0.observer.refuse(ErrorKind::TooManyAbandoned, None))
        } else {
            Ok(Remote::spawn(&self.0, inner, request))
        }
    }
}
