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
#[derive(Clone, Debug)]
pub struct RequestLayer(pub(super) Callback<dyn Fn(Next, Request<Body>) -> Reply + Send + Sync>);

impl RequestLayer {
    /// Wraps `layer`.
    pub fn new<L>(layer: L) -> Self
    where
        L: Layer<Next, Service: HttpService<Body>> + Send + Sync + 'static,
    {
        Self(Callback(Arc::new(move |next, request| {
            Dispatch::new(&mut layer.layer(next), request).boxed()
        })))
    }
}
