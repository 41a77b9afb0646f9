use std::{
    sync::Arc,
    task::{Context, Poll},
};

use seawall_core::{
    __private::{
        Keyed, Owner, Route, Shared, WaitingRoom,
        sync::{Mutex, atomic::AtomicBool},
    },
    AnswerOf, Call, Error, ErrorKind, EventKind, Hooks, Inner, Observer, OriginId, Settings,
    admit::{Admission, AdmitFuture},
};
use tower_service::Service;

use crate::{
    CircuitBreakerConfig, CircuitBreakerHandle, CircuitBreakerSnapshot,
    breaker::{Breaker, Live, Target},
    permit::CircuitPermit,
    wait::WaitForClose,
};

/// Refuses calls while the upstream is down. Clones share their circuits.
///
/// By default, 20 failures in a row open the circuit.
/// [`CircuitBreakerConfig`](crate::CircuitBreakerConfig) has other rules.
///
/// ```
/// use seawall_circuit_breaker::CircuitBreakerLayer;
/// use seawall_core::ErrorKind;
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall_core::BoxError> {
/// let down = CircuitBreakerLayer::default().layer(service_fn(async |_: http::Request<()>| {
///     http::Response::builder().status(503).body(String::new())
/// }));
/// for _ in 0..20 {
///     assert_eq!(down.clone().oneshot(http::Request::new(())).await?.status(), 503);
/// }
/// let refusal = down.oneshot(http::Request::new(())).await.unwrap_err();
/// assert_eq!(refusal.kind(), ErrorKind::CircuitOpen);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct CircuitBreakerLayer(Shared<Breaker>);

impl CircuitBreakerLayer {
    pub(crate) fn assemble(
        config: CircuitBreakerConfig,
        observer: Observer,
        previous: Option<&Self>,
    ) -> Self {
        let live = previous.map(|previous| previous.0.live.clone()).unwrap_or_else(|| {
            Arc::new(Live {
                circuits: Keyed::new(0),
                isolated: AtomicBool::new(false),
                room: WaitingRoom::default(),
                key: Mutex::default(),
            })
        });
        live.circuits.set_max_keys(config.key_bound());
        let _earlier = std::mem::replace(&mut *live.key.lock(), config.key.clone());
        Self(Shared::new(Breaker { config, observer, live }))
    }

    #[inline]
    fn admit(&self, request: &impl Call) -> Admission<Option<CircuitPermit>> {
        let breaker = &self.0;
        if let Err(error) = breaker.observer.require_key(&breaker.config.key, request) {
            return Admission::Refused(error);
        }
        let target = Target {
            key: breaker.config.key.hash(request),
            route: Route::of(request),
            is_read: request.head().is_some_and(|head| head.method.is_safe()),
        };
        let circuit = breaker.keyed().peek(target.key);
        match breaker.admit(target, circuit) {
            Ok(generation) => {
                Admission::Admitted(Some(CircuitPermit::new(breaker, target, circuit, generation)))
            }
            Err(_) if breaker.config.observe_only => {
                breaker.observer.emit_at(OriginId::of(request), EventKind::WouldRefuse);
                Admission::Admitted(None)
            }
            Err((denied, now)) => match WaitForClose::join(breaker, target, denied, now) {
                Some(wait) => Admission::Waiting(Box::pin(async { wait.permit().await.map(Some) })),
                None => Admission::Refused(breaker.refuse(denied, now)),
            },
        }
    }

    /// A handle that reads, isolates and resets the circuits. It stays valid across reloads.
    pub fn handle(&self) -> CircuitBreakerHandle {
        CircuitBreakerHandle(self.0.clone())
    }

    /// Returns how many circuits are open, half-open and isolated now.
    pub fn snapshot(&self) -> CircuitBreakerSnapshot {
        self.handle().snapshot()
    }
}

impl Default for CircuitBreakerLayer {
    fn default() -> Self {
        CircuitBreakerConfig::default().assemble(&Hooks::default(), None)
    }
}

seawall_core::layer! {
    CircuitBreakerLayer =>
    /// A service behind a [`CircuitBreakerLayer`].
    CircuitBreaker
}

/// The future of a [`CircuitBreaker`].
pub type ResponseFuture<S, R> = AdmitFuture<S, R, Option<CircuitPermit>>;

impl<S, R> Service<R> for CircuitBreaker<S>
where
    S: Inner<R>,
    R: Call,
{
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = ResponseFuture<S, R>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(never)]
    fn call(&mut self, request: R) -> Self::Future {
        let is_for_origin = self.layer.0.config.key.is_origin();
        let admission = self
            .layer
            .admit(&request)
            .supervised(&self.layer.0.observer, &request)
            .or_elsewhere(is_for_origin, ErrorKind::CircuitOpen);
        ResponseFuture::new::<Self>(admission, &mut self.inner, request)
    }
}
