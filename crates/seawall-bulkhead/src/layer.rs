use std::{
    sync::Arc,
    task::{Context, Poll},
};

use seawall_core::{
    __private::{
        Keyed, Lease, Shared, State, WaitingRoom,
        sync::atomic::{AtomicBool, Ordering::SeqCst},
    },
    AnswerOf, Call, Error, ErrorKind, Hooks, Inner, Observer, Settings,
    admit::{Admission, AdmitFuture},
};
use tower_service::Service;

use crate::{
    BulkheadConfig,
    compartment::{Ceiling, Compartment},
    limiter::{Limiter, Live},
    permit::BulkheadPermit,
    wait,
};

/// Limits the calls in progress. Clones share their permits.
///
/// With a limit of 2, four calls of 100 ms each take 200 ms:
///
/// ```
/// use std::time::Duration;
///
/// use seawall_bulkhead::BulkheadLayer;
/// use tokio::time::{Instant, sleep};
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall_core::BoxError> {
/// let service = BulkheadLayer::new(2).layer(service_fn(async |_: http::Request<()>| {
///     sleep(Duration::from_millis(100)).await;
///     http::Response::builder().body(seawall_core::Body::empty())
/// }));
/// let (call, began) = (|| service.clone().oneshot(http::Request::new(())), Instant::now());
/// tokio::try_join!(call(), call(), call(), call())?;
/// assert_eq!(began.elapsed(), Duration::from_millis(200));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct BulkheadLayer(Shared<Limiter>);

/// The live figures of a bulkhead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BulkheadSnapshot {
    /// The calls that hold a permit, over all keys.
    pub running: usize,
    /// The calls that wait for one, over all keys.
    pub queued: usize,
    /// The limit; with several keys, the lowest.
    pub limit: usize,
    /// The keys that have a limit of their own.
    pub keys: usize,
}

impl BulkheadLayer {
    #[inline]
    fn admit(&self, request: &impl Call) -> Admission<BulkheadPermit> {
        let limiter = &self.0;
        if let Err(error) = limiter.observer.require_key(&limiter.config.key, request) {
            return Admission::Refused(error);
        }
        let lease = Lease::new(limiter, limiter.config.key.hash(request));
        let (compartment, Limiter { config, live, .. }) = (&*lease, &**limiter);
        let arrival = limiter.arrive(compartment, request);
        match arrival {
            Some(arrival) if limiter.lags(compartment, arrival) => {
                Admission::Refused(limiter.refuse())
            }
            Some(it) if compartment.routes.holds_back(it.slot, it.at, config.headroom) => {
                wait::hold(lease, it, request.overrides())
            }
            _ if compartment.try_enter(arrival, &live.ceiling) => {
                Admission::Admitted(BulkheadPermit::new(lease, arrival))
            }
            _ => wait::join(lease, arrival, request.overrides()),
        }
    }

    /// A fixed limit, with the default queue.
    ///
    /// # Panics
    ///
    /// If `limit` is 0. [`BulkheadConfig::build`] gives an error instead.
    #[track_caller]
    pub fn new(limit: usize) -> Self {
        match BulkheadConfig::default().limit(limit).build() {
            Ok(layer) => layer,
            Err(error) => panic!("{}", error.within("bulkhead")),
        }
    }

    pub(crate) fn assemble(
        config: BulkheadConfig,
        observer: Observer,
        previous: Option<&Self>,
    ) -> Self {
        let live = previous.map(|previous| previous.0.live.clone()).unwrap_or_else(|| {
            Arc::new(Live {
                compartments: Keyed::new(0),
                ceiling: Ceiling::default(),
                room: WaitingRoom::default(),
                adapts: AtomicBool::new(false),
            })
        });
        let adapts = config.limit.is_none();
        live.compartments.set_max_keys(config.max_keys);
        live.ceiling.set(&config);
        live.adapts.store(adapts, SeqCst);
        for compartment in live.compartments.states() {
            if !adapts {
                compartment.reset();
            }
            compartment.grant(&live.ceiling);
        }
        Self(Shared::new(Limiter { config, observer, lag: Arc::default(), live }))
    }

    /// Returns the limit, and how many calls are running and queued now.
    pub fn snapshot(&self) -> BulkheadSnapshot {
        let Live { compartments, ceiling, .. } = &*self.0.live;
        let limits = compartments.states().map(|compartment| compartment.limit(ceiling));
        BulkheadSnapshot {
            running: compartments.states().map(Compartment::running).sum(),
            queued: compartments.states().map(|it| it.queued() + it.held()).sum(),
            limit: limits.min().unwrap_or_default(),
            keys: compartments.keys(),
        }
    }
}

/// An adaptive limit.
impl Default for BulkheadLayer {
    fn default() -> Self {
        BulkheadConfig::default().assemble(&Hooks::default(), None)
    }
}

seawall_core::layer! {
    BulkheadLayer =>
    /// A service behind a [`BulkheadLayer`].
    Bulkhead
}

/// The future of a [`Bulkhead`].
pub type ResponseFuture<S, R> = AdmitFuture<S, R, BulkheadPermit>;

impl<S, R> Service<R> for Bulkhead<S>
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
            .or_elsewhere(is_for_origin, ErrorKind::BulkheadFull);
        ResponseFuture::new::<Self>(admission, &mut self.inner, request)
    }
}
