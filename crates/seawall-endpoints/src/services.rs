//! A service for each endpoint, for transports that own their address.

use std::{
    collections::HashMap,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Uri};
use pin_project_lite::pin_project;
use seawall_core::{
    __private::{Moment, sync::Mutex},
    AnswerOf, BoxError, Dispatch, Error, Head, Inner, Key, KeyHash, Verdict,
};
use tower_service::Service;

/// A service that has had no call for this long is dropped when another is made, which is how those
/// of endpoints that have left the list go.
const IDLE: Duration = Duration::from_secs(600);
/// Past this many, the service that has been idle longest is dropped.
const MAX_SERVICES: usize = 16_384;

/// Gives each request to the service of the origin in its URI.
///
/// A client such as tonic's `Channel` ignores the URI and always talks to its own address. Put this
/// beneath the endpoints in place of one, and it makes one for each endpoint, on first use.
///
/// ```
/// use seawall_endpoints::{EndpointsConfig, Services};
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), seawall_core::BoxError> {
/// let services = Services::new(|origin| {
///     let host = origin.host().unwrap_or_default().to_owned();
///     service_fn(move |_| std::future::ready(http::Response::builder().body(host.clone())))
/// });
/// let replicas = EndpointsConfig::balanced(["http://10.0.0.1", "http://10.0.0.2"]).build()?;
/// replicas.layer(services).oneshot(http::Request::new(())).await?;
/// # Ok(()) }
/// ```
pub struct Services<S>(Arc<Pool<S>>);

struct Pool<S> {
    make: Box<dyn Fn(Uri) -> Result<S, BoxError> + Send + Sync>,
    made: Mutex<HashMap<KeyHash, (Arc<S>, Moment)>>,
}

impl<S> Services<S> {
    /// Has `make` give the service for each origin.
    pub fn new(make: impl Fn(Uri) -> S + Send + Sync + 'static) -> Self {
        Self::try_new(move |origin| Ok(make(origin)))
    }

    /// As [`new`](Self::new), where that can fail. The attempt then fails unsent, and the next one
    /// for that origin asks again.
    pub fn try_new(make: impl Fn(Uri) -> Result<S, BoxError> + Send + Sync + 'static) -> Self {
        Self(Arc::new(Pool { make: Box::new(make), made: Mutex::default() }))
    }

    fn service<B>(&self, request: &Request<B>) -> Result<Arc<S>, Error> {
        let (key, now) = (Key::origin().hash(request), Moment::now());
        if let Some((service, used_at)) = self.0.made.lock().get_mut(&key) {
            *used_at = now;
            return Ok(service.clone());
        }
        let origin = Key::origin().with_text(Head::from(request), |origin| origin.parse().ok());
        let Some(origin) = origin.flatten().filter(|_| request.uri().authority().is_some()) else {
            let error =
                Error::new("`Services` needs an origin in the URI; put `endpoints` above it");
            return Err(error.with_verdict(Verdict::IGNORE));
        };
        let unsent = Verdict::new(seawall_core::Health::Failure, seawall_core::Resend::Always);
        let service =
            (self.0.make)(origin).map_err(|error| Error::new(error).with_verdict(unsent))?;
        let mut made = self.0.made.lock();
        let oldest =
            made.values().map(|(_, used_at)| *used_at).min().filter(|_| made.len() >= MAX_SERVICES);
        let is_spare = |used_at| now.since(used_at) >= IDLE || Some(used_at) == oldest;
        let spares: Vec<_> = made.extract_if(|_, (_, used_at)| is_spare(*used_at)).collect();
        let service = Arc::new(service);
        let kept = made.entry(key).or_insert((service.clone(), now)).0.clone();
        // Dropping a service runs the user's code, which must not happen under the lock.
        drop((made, spares));
        Ok(kept)
    }
}

impl<S> Clone for Services<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Inner<Request<B>>, B> Service<Request<B>> for Services<S> {
    type Response = AnswerOf<S, Request<B>>;
    type Error = Error;
    type Future = ServicesFuture<S, B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let call = match self.service(&request) {
            Ok(service) => Dispatch::new(&mut S::clone(&service), request),
            Err(error) => Dispatch::failed(error),
        };
        ServicesFuture { call }
    }
}

pin_project! {
    /// The future of [`Services`].
    pub struct ServicesFuture<S: Inner<Request<B>>, B> {
        #[pin]
        call: Dispatch<S, Request<B>>,
    }
}

impl<S: Inner<Request<B>>, B> Future for ServicesFuture<S, B> {
    type Output = Result<AnswerOf<S, Request<B>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().call.poll(cx).map_err(Error::passed_on_by::<Services<S>>)
    }
}

impl<S> fmt::Debug for Services<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Services").finish_non_exhaustive()
    }
}

impl<S: Inner<Request<B>>, B> fmt::Debug for ServicesFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServicesFuture").finish_non_exhaustive()
    }
}
