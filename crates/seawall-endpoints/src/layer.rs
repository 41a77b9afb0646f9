use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::Request;
use pin_project_lite::pin_project;
use seawall_core::{
    __private::{Backoff, Budget, ResendPolicy, Resending, Shared, Style, tower_layer::Layer},
    AnswerOf, BudgetConfig, ConfigError, Dispatch, Error, Inner, Observer, ReplayBody,
    config::Callback,
    context::{Above, Caller},
};
use tower_service::Service;

use crate::{Endpoint, EndpointsConfig, attempt::Choosing, chooser::Chooser, trip::MOST_STOPS};

/// How much of a streaming request body this layer keeps, where no layer above does.
const REPLAY_LIMIT: usize = 1 << 20;

/// Sends each attempt to one of several endpoints. Clones share the list and all that is known about it.
///
/// Put it beneath a retry or a hedge, whose attempts it spreads over the endpoints, and above the
/// layers that are keyed by origin. With no retry above, it tries each endpoint at most once.
/// [`EndpointsConfig`] builds one.
#[derive(Clone, Debug)]
pub struct EndpointsLayer {
    chooser: Shared<Chooser>,
    failover: Shared<ResendPolicy>,
}

/// The live figures of one endpoint.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct EndpointSnapshot {
    /// Its scheme, host and port.
    pub origin: String,
    /// Whether its latest calls failed, so that it gets only probes while another works.
    pub is_down: bool,
    /// The calls that it is working on.
    pub in_flight: usize,
    /// Its usual time to a response's head, once that has been measured.
    pub latency: Option<Duration>,
}

impl EndpointsLayer {
    pub(crate) fn assemble(
        config: EndpointsConfig,
        observer: Observer,
        previous: Option<&Self>,
    ) -> Self {
        let live = previous.map(|previous| previous.chooser.live.clone()).unwrap_or_default();
        // A reload that leaves the list as it was written must not undo what discovery has set since.
        if previous.is_none_or(|previous| previous.chooser.config.urls != config.urls) {
            // The settings have been checked. With others, every call would fail for want of an endpoint.
            let _ = live.set(&config.urls);
        }
        let spent = previous.and_then(|previous| previous.failover.budget.as_ref());
        let no_wait = Callback(Arc::new(|_| Duration::ZERO) as Arc<_>);
        let failover = Shared::new(ResendPolicy {
            style: Style::Failover,
            observer: observer.clone(),
            max_resends: MOST_STOPS as u32,
            backoff: Backoff { mean: no_wait, max: Duration::ZERO, jitter: false },
            budget: Some(Budget::new(BudgetConfig::default(), spent)),
            statuses: None,
            assume_idempotent: false,
            replay_limit: REPLAY_LIMIT,
            multiply_nested: false,
            resume: false,
            prepare: None,
        });
        Self { chooser: Shared::new(Chooser { config, observer, live }), failover }
    }

    /// Replaces the list, for this layer and all of its clones. Call it from your own discovery.
    ///
    /// Endpoints that stay keep their state, and attempts in flight go on. If the new list is empty
    /// or has a mistake, the old one stays. A reload replaces the list only if its `urls` have changed.
    ///
    /// ```
    /// let replicas = seawall_endpoints::EndpointsConfig::balanced(["http://10.0.0.1"]).build()?;
    /// replicas.set(["http://10.0.0.1", "http://10.0.0.2"])?;
    /// assert_eq!(replicas.snapshot().len(), 2);
    /// # Ok::<(), seawall_core::ConfigError>(())
    /// ```
    pub fn set(
        &self,
        endpoints: impl IntoIterator<Item: Into<Endpoint>>,
    ) -> Result<(), ConfigError> {
        self.chooser.live.set(&Vec::from_iter(endpoints.into_iter().map(Into::into)))
    }

    /// The live figures of each endpoint, in the list's order.
    pub fn snapshot(&self) -> Vec<EndpointSnapshot> {
        let list = self.chooser.live.list.load();
        let snapshots = list.members.iter().map(|member| {
            let health = member.health.lock();
            EndpointSnapshot {
                origin: member.target.origin.clone(),
                is_down: health.whole().is_down(),
                in_flight: health.in_flight(),
                latency: health.whole().usual().and_then(|it| Duration::try_from_secs_f64(it).ok()),
            }
        });
        snapshots.collect()
    }
}

impl<S> Layer<S> for EndpointsLayer {
    type Service = Endpoints<S>;

    #[inline]
    fn layer(&self, inner: S) -> Endpoints<S> {
        let inner = Choosing { chooser: self.chooser.clone(), inner };
        Endpoints { failover: self.failover.clone(), inner }
    }
}

/// A service behind an [`EndpointsLayer`].
#[derive(Clone)]
pub struct Endpoints<S> {
    failover: Shared<ResendPolicy>,
    inner: Choosing<S>,
}

impl<S, B> Service<Request<B>> for Endpoints<S>
where
    S: Inner<Request<B>, Future: Send> + Send + 'static,
    B: ReplayBody,
{
    type Response = AnswerOf<S, Request<B>>;
    type Error = Error;
    type Future = ResponseFuture<S, B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        // A retry or a hedge above has kept the request, and makes the attempts that follow.
        let is_kept = matches!(Caller::current().above, Above::Retries | Above::Hedges);
        let call = if is_kept || self.inner.chooser.live.list.load().members.len() < 2 {
            Resending::only(Dispatch::new(&mut self.inner, request))
        } else {
            Resending::new(&self.failover, &mut self.inner, request)
        };
        ResponseFuture { call }
    }
}

pin_project! {
    /// The future of an [`Endpoints`].
    pub struct ResponseFuture<S: Inner<Request<B>>, B: ReplayBody> {
        #[pin]
        call: Resending<Choosing<S>, Request<B>>,
    }
}

impl<S, B> Future for ResponseFuture<S, B>
where
    S: Inner<Request<B>, Future: Send> + Send + 'static,
    B: ReplayBody,
{
    type Output = Result<AnswerOf<S, Request<B>>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().call.poll(cx).map_err(Error::passed_on_by::<Endpoints<S>>)
    }
}

impl<S: fmt::Debug> fmt::Debug for Endpoints<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoints").field("inner", &self.inner.inner).finish_non_exhaustive()
    }
}

impl<S: Inner<Request<B>>, B: ReplayBody> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ResponseFuture").field(&self.call).finish()
    }
}
