use std::{
    task::{Context, Poll},
    time::Duration,
};

use seawall_core::{
    __private::{Attempts, Budget, Reopened, Shared},
    AnswerOf, Dispatch, Error, Hooks, Inner, Replay, Settings,
    context::Above,
};
use tower_service::Service;

use crate::{HedgeConfig, ResponseFuture, future::Stopwatch, latency::Latencies, policy::Policy};

/// Sends a request again when it is slow or fails, and answers with the first success. Clones share
/// their budget and their measurements.
///
/// Until it has measured the upstream, the default layer hedges a call after a second:
///
/// ```
/// use std::time::Duration;
///
/// use seawall_hedge::HedgeLayer;
/// use tokio::time::{Instant, sleep};
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall_core::BoxError> {
/// let service = HedgeLayer::default().layer(service_fn(async |_: http::Request<()>| {
///     if seawall_core::context::attempt() == 1 {
///         sleep(Duration::from_secs(60)).await;
///     }
///     http::Response::builder().body(String::new())
/// }));
/// let began = Instant::now();
/// service.oneshot(http::Request::new(())).await?;
/// assert_eq!(began.elapsed().as_secs(), 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct HedgeLayer(pub(crate) Shared<Policy>);

/// The live figures of a [`HedgeLayer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct HedgeSnapshot {
    /// The delay before a hedge; the longest, if it is measured for several keys.
    pub delay: Duration,
    /// The tokens left in the budget; in the emptiest, if there is one for each key.
    pub tokens: Option<u32>,
}

impl HedgeLayer {
    /// Returns the delay before a hedge and the tokens left, as they are now.
    pub fn snapshot(&self) -> HedgeSnapshot {
        let Policy { config, resend, latencies } = &*self.0;
        let measured = || latencies.states().filter_map(Latencies::percentile).max();
        HedgeSnapshot {
            delay: config.delay.or_else(measured).unwrap_or(config.initial_delay),
            tokens: resend.budget.as_ref().map(Budget::fewest_tokens),
        }
    }
}

impl Default for HedgeLayer {
    fn default() -> Self {
        HedgeConfig::default().assemble(&Hooks::default(), None)
    }
}

seawall_core::layer! {
    HedgeLayer =>
    /// A service behind a [`HedgeLayer`].
    Hedge
}

impl<S, R> Service<R> for Hedge<S>
where
    S: Inner<R, Future: Send> + Send + 'static,
    R: Replay + Send + 'static,
{
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = ResponseFuture<S, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: R) -> Self::Future {
        let policy = &self.layer.0;
        let has_key = policy.resend.observer.require_key(&policy.config.key, &request);
        if let Err(error) = has_key.and_then(|()| policy.resend.require_key(&request)) {
            return ResponseFuture::new(Dispatch::failed(error), None, None);
        }
        let attempts = Attempts::new(&policy.resend, &self.inner, &mut request);
        // A second copy of a large upload would only slow the first.
        let is_upload =
            request.head().is_some_and(|it| Reopened::of(it.extensions, it.headers).is_some());
        let stopwatch = (!is_upload && attempts.as_ref().is_some_and(Attempts::may_overlap))
            .then(|| Stopwatch::start(policy, policy.config.key.hash(&request)));
        let above = if attempts.is_some() { Above::Hedges } else { Above::SendsOnce };
        ResponseFuture::new(Dispatch::beneath(above, &mut self.inner, request), attempts, stopwatch)
    }
}
