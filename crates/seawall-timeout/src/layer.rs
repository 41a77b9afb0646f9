use std::{
    task::{Context, Poll},
    time::Duration,
};

use seawall_core::{
    __private::{Shared, sync::atomic::Ordering::Relaxed},
    AnswerOf, Call, Deferred, Dispatch, Error, ErrorKind, Hooks, Inner, OriginId, Settings,
    context,
};
use tower_service::Service;

use crate::{
    ResponseFuture, TimeoutConfig, TimeoutMode, abandon::Remote, clock::Clock, policy::Policy,
};

/// Fails calls that take too long. Clones share their count of abandoned work.
///
/// The work can read how long it has, and is dropped when that time is up:
///
/// ```
/// use std::time::Duration;
///
/// use seawall_timeout::{TimeoutLayer, time_left};
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall_core::BoxError> {
/// let slow = service_fn(async |_: http::Request<()>| {
///     assert_eq!(time_left(), Some(Duration::from_secs(2)));
///     tokio::time::sleep(Duration::from_secs(60)).await;
///     http::Response::builder().body(String::new())
/// });
/// let service = TimeoutLayer::new(Duration::from_secs(2)).layer(slow);
/// assert!(service.oneshot(http::Request::new(())).await.unwrap_err().is_timeout());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct TimeoutLayer(pub(crate) Shared<Policy>);

impl TimeoutLayer {
    /// Creates a timeout that drops work which takes longer than `duration`. With a duration of
    /// zero, every call has already timed out.
    pub fn new(duration: Duration) -> Self {
        TimeoutConfig::from(duration).assemble(&Hooks::default(), None)
    }

    /// Creates a timeout that fails the call on time, but lets its work run on to the end.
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

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(never)]
    fn call(&mut self, mut request: R) -> Self::Future {
        let clock = self.start_clock(&mut request);
        self.call_on(clock, request)
    }
}

impl<S> Timeout<S> {
    /// Makes a call that has `duration`, whatever the settings, the request and its upload say.
    #[doc(hidden)]
    pub fn call_within<R>(&mut self, duration: Duration, request: R) -> ResponseFuture<S, R>
    where
        S: Inner<R, Future: Send> + Send + 'static,
        R: Send + 'static,
    {
        self.call_on(Clock::hard(duration, &self.layer.0.config), request)
    }

    #[inline]
    fn start_clock<R: Call + 'static>(&self, request: &mut R) -> Clock {
        let config = &self.layer.0.config;
        if let Some(asked) = request.overrides().and_then(|asked| config.overridden(asked)) {
            // A time that the request states is a promise to its caller, so no upload moves it.
            let mut clock = Clock::hard(asked, config);
            clock.origin = OriginId::of(request);
            return clock;
        }
        let duration = config.duration_for(request);
        let mut clock =
            if config.is_soft { Clock::soft(duration) } else { Clock::hard(duration, config) };
        // A soft timeout ends nothing, unless it has settings for the body.
        if !clock.is_soft() || self.layer.0.has_body_settings {
            clock.origin = OriginId::of(request);
        }
        if config.follows_upload() {
            clock.follow(request, config);
        }
        clock
    }

    #[inline]
    fn call_on<R>(&mut self, mut clock: Clock, request: R) -> ResponseFuture<S, R>
    where
        S: Inner<R, Future: Send> + Send + 'static,
        R: Send + 'static,
    {
        let policy = self.layer.0.clone();
        if clock.duration.is_zero() {
            return ResponseFuture::new(clock, Dispatch::failed(ErrorKind::Timeout.into()), policy);
        }
        if policy.config.mode == TimeoutMode::Abandoning {
            let call = clock.scope.enter(|| self.call_abandonable(clock.origin, request));
            return ResponseFuture::new(clock, call, policy);
        }
        let entered = clock.scope.enter_first();
        let call = Dispatch::new(&mut self.inner, request);
        drop(entered);
        ResponseFuture::new(clock, call, policy)
    }

    /// Starts work that the caller can walk away from, if there is room for it.
    #[inline(never)]
    fn call_abandonable<R>(&self, origin: OriginId, request: R) -> Dispatch<S, R>
    where
        S: Inner<R, Future: Send> + Send + 'static,
        R: Send + 'static,
    {
        let policy = &self.layer.0;
        if self.layer.abandoned() >= policy.config.max_abandoned {
            let refusal = policy.observer.refusal(ErrorKind::TooManyAbandoned, None);
            return Dispatch::failed(policy.observer.announce(origin, refusal));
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
