use std::task::{Context, Poll};

use seawall_core::{
    __private::{Moment, Shared, Speculative},
    AnswerOf, Call, Error, ErrorKind, Hooks, Inner, Observer, Settings,
    admit::{Admission, AdmitFuture},
};
use tower_service::Service;

use super::{
    ThrottleConfig, Turn,
    pacer::{Lane, Pacer},
    queue,
};

/// Paces all calls to an upstream once it throttles any, with no rate to set. Clones share what they
/// learn.
///
/// ```
/// use seawall_rate_limit::ThrottleLayer;
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall_core::BoxError> {
/// let busy = service_fn(async |_: http::Request<()>| {
///     http::Response::builder().status(429).header("retry-after", "5").body(String::new())
/// });
/// let (client, began) = (ThrottleLayer::default().layer(busy), tokio::time::Instant::now());
/// client.clone().oneshot(http::Request::new(())).await?;
/// client.oneshot(http::Request::new(())).await?;
/// assert_eq!(began.elapsed().as_secs(), 5);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct ThrottleLayer(Shared<Pacer>);

/// The live figures of a [`ThrottleLayer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ThrottleSnapshot {
    /// How many keys have their calls paced.
    pub paced: usize,
    /// The calls that are waiting for their turn.
    pub waiting: usize,
}

impl ThrottleLayer {
    pub(crate) fn new(config: ThrottleConfig, observer: Observer, previous: Option<&Self>) -> Self {
        Self(Shared::new(Pacer::new(config, observer, previous.map(|previous| &*previous.0))))
    }

    /// Returns how many keys are paced and how many calls are waiting now.
    pub fn snapshot(&self) -> ThrottleSnapshot {
        let (lanes, now) = (&self.0.live.lanes, Moment::now());
        ThrottleSnapshot {
            paced: lanes.states().filter(|lane| lane.pace.lock().is_paced(now)).count(),
            waiting: lanes.states().map(Lane::waiting).sum(),
        }
    }

    #[inline]
    pub(crate) fn admit(&self, request: &impl Call) -> Admission<Turn> {
        if let Err(error) = self.0.observer.require_key(&self.0.config.key, request) {
            return Admission::Refused(error);
        }
        let turn = Turn::new(&self.0, request);
        let Some(now) = self.0.watching() else { return Admission::Admitted(turn) };
        let hedge = request.head().and_then(|head| head.extensions.get::<Speculative>());
        queue::admit(turn, hedge.is_some(), now)
            .supervised(&self.0.observer, request)
            .or_elsewhere(self.0.config.key.is_origin(), ErrorKind::RateLimited)
    }
}

impl Default for ThrottleLayer {
    fn default() -> Self {
        ThrottleConfig::default().assemble(&Hooks::default(), None)
    }
}

seawall_core::layer! {
    ThrottleLayer =>
    /// A service behind a [`ThrottleLayer`].
    Throttle
}

/// The future of a [`Throttle`].
pub type ThrottleFuture<S, R> = AdmitFuture<S, R, Turn>;

impl<S: Inner<R>, R: Call> Service<R> for Throttle<S> {
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = ThrottleFuture<S, R>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(never)]
    fn call(&mut self, request: R) -> Self::Future {
        ThrottleFuture::new::<Self>(self.layer.admit(&request), &mut self.inner, request)
    }
}
