//! Request extensions that change how one request goes through a pipeline.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use seawall_core::{Body, BoxError, Dispatch, Error, config::Callback};
use tower::util::BoxCloneService;
use tower_layer::Layer;

use crate::HttpService;

pub(crate) type Reply = BoxFuture<'static, Result<Response<Body>, Error>>;

/// Stands in for the network. Put it in a request's extensions.
///
/// It answers each attempt from beneath the layers, so they retry, time and judge it as they would
/// the upstream. The cache is bypassed, so no other request gets a mock's response.
///
/// ```
/// let mock = seawall::Mock::new(|_request| http::Response::builder().status(503).body("down"));
/// let request = http::Request::get("/items").extension(mock).body(());
/// ```
#[derive(Clone, Debug)]
pub struct Mock(pub(super) Callback<dyn Fn(Request<Body>) -> Reply + Send + Sync>);

impl Mock {
    /// Answers at once with what `answer` gives.
    pub fn new<B, E>(
        answer: impl Fn(Request<Body>) -> Result<Response<B>, E> + Send + Sync + 'static,
    ) -> Self
    where
        B: Into<Body> + Send + 'static,
        E: Into<BoxError> + Send + 'static,
    {
        Self::from_async(move |request| std::future::ready(answer(request)))
    }

    /// Answers with what `answer` resolves to: for a slow upstream, or to read the request's body.
    pub fn from_async<F, B, E>(answer: impl Fn(Request<Body>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Response<B>, E>> + Send + 'static,
        B: Into<Body> + 'static,
        E: Into<BoxError> + 'static,
    {
        let convert = |result: F::Output| Ok(result.map_err(Error::new)?.map(Into::into));
        Self(Callback(Arc::new(move |request| answer(request).map(convert).boxed())))
    }
}

/// The layers of a pipeline and the service beneath them, as a [`RequestLayer`] sees them.
pub type Next = BoxCloneService<Request<Body>, Response<Body>, Error>;

/// A tower layer, or a `ServiceBuilder` of them, for one request. Put it in the request's extensions.
///
/// It goes inside the pipeline's hooks and outside its layers, so it sees the call once.
///
/// This gives one request a timeout in a pipeline that has none:
///
/// ```
/// use std::time::Duration;
///
/// use seawall::{Pipeline, RequestLayer, TimeoutLayer};
/// use tower::{Layer, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall::BoxError> {
/// let client = Pipeline::builder().build()?.layer(service_fn(async |_: http::Request<String>| {
///     tokio::time::sleep(Duration::from_secs(60)).await;
///     http::Response::builder().body(String::new())
/// }));
/// let hurry = RequestLayer::new(TimeoutLayer::new(Duration::from_secs(1)));
/// let request = http::Request::get("/").extension(hurry).body(String::new())?;
/// assert!(client.oneshot(request).await.unwrap_err().is_timeout());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RequestLayer(pub(super) Callback<dyn Fn(Next, Request<Body>) -> Reply + Send + Sync>);

impl RequestLayer {
    /// Makes an extension that adds `layer` to the request that carries it.
    pub fn new<L>(layer: L) -> Self
    where
        L: Layer<Next, Service: HttpService<Body>> + Send + Sync + 'static,
    {
        Self(Callback(Arc::new(move |next, request| {
            Dispatch::new(&mut layer.layer(next), request).boxed()
        })))
    }
}
