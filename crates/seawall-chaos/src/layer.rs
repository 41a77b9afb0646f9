use std::task::{Context, Poll};

use http::{Request, Response};
use seawall_core::{
    __private::{Shared, sync::atomic::Ordering::Relaxed},
    Body, Error, Inner, IntoAnswer,
};
use tower_service::Service;

use crate::{ResponseFuture, injector::Injector};

/// Injects faults into HTTP calls. Build it with [`ChaosConfig`](crate::ChaosConfig); clones share
/// their switch.
///
/// This one delays every call by the default of a second:
///
/// ```
/// use seawall_chaos::ChaosConfig;
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall_core::BoxError> {
/// let chaos = ChaosConfig::default().latency_rate(1.0).build()?;
/// let service = chaos.layer(service_fn(async |_: http::Request<()>| {
///     http::Response::builder().body(String::new())
/// }));
/// let began = tokio::time::Instant::now();
/// service.oneshot(http::Request::new(())).await?;
/// assert_eq!((began.elapsed().as_secs(), chaos.snapshot().injected), (1, 1));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct ChaosLayer(pub(crate) Shared<Injector>);

/// The live figures of a [`ChaosLayer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ChaosSnapshot {
    /// Whether the switch is on.
    pub enabled: bool,
    /// How many faults have been injected.
    pub injected: u64,
}

impl ChaosLayer {
    /// Switches injection on or off, for calls that start from now on.
    pub fn set_enabled(&self, enabled: bool) {
        self.0.live.enabled.store(enabled, Relaxed);
    }

    /// Returns whether faults are switched on, and how many have been injected.
    pub fn snapshot(&self) -> ChaosSnapshot {
        let live = &self.0.live;
        ChaosSnapshot { enabled: live.enabled.load(Relaxed), injected: live.injected.load(Relaxed) }
    }
}

/// Injects nothing.
impl Default for ChaosLayer {
    fn default() -> Self {
        crate::ChaosConfig::default().build().expect("the defaults are valid")
    }
}

seawall_core::layer! {
    ChaosLayer =>
    /// A service with faults injected.
    Chaos
}

impl<S, B> Service<Request<B>> for Chaos<S>
where
    S: Inner<Request<B>, Response: IntoAnswer<Answer = Response<Body>>, Future: Send>
        + Send
        + 'static,
    B: Send + 'static,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = ResponseFuture<S, Request<B>>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let faults = self.layer.0.faults((&request).into());
        ResponseFuture::new(&mut self.inner, request, faults)
    }
}
