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

    /// The live figures.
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
