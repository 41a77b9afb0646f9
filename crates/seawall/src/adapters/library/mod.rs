//! Puts a pipeline inside another library's client, which has bodies and errors of its own.

mod body;
pub(crate) mod object_store;
mod origin;

use std::{
    fmt,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Request, Response};
use seawall_core::{Body, BoxError, Error, IntoAnswer};
use tokio::sync::Mutex;
use tower::service_fn;
use tower_layer::Layer;
use tower_service::Service;

use self::{body::Rebuilder, origin::StandInOrigin};
use super::errors::inner_or_ours;
use crate::Pipeline;

/// A [`Pipeline`] as a layer for another library's client. [`Pipeline::for_library`] makes it.
#[derive(Clone, Debug)]
pub struct LibraryLayer(Pipeline);

impl Pipeline {
    /// This pipeline as a layer for a library that lets you add tower layers to its client.
    ///
    /// It asks less than the pipeline itself does, for a few allocations a call:
    ///
    /// - The service beneath need not be `Clone` or `Sync`.
    /// - The request's body may be of any type that is `From<Bytes>`. One that has no known length,
    ///   or is longer than 16 MiB, is passed on untouched and sent once.
    /// - The service's errors come back as they were, so the library still knows them. A refusal or
    ///   a timeout is a boxed [`Error`].
    ///
    /// Each service that it wraps has cache entries of its own. If the library adds the host beneath
    /// this layer, each also counts as an origin of its own.
    ///
    /// ```
    /// use http_body_util::Full;
    /// use tower::{Layer, ServiceExt, service_fn};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), seawall::BoxError> {
    /// let not_clone = service_fn(async |_| http::Response::builder().body(String::new())).boxed();
    /// let service = seawall::Pipeline::standard().for_library().layer(not_clone);
    /// service.oneshot(http::Request::new(Full::new(bytes::Bytes::new()))).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn for_library(&self) -> LibraryLayer {
        LibraryLayer(self.clone())
    }
}

impl<S> Layer<S> for LibraryLayer {
    type Service = LibraryService<S>;

    fn layer(&self, inner: S) -> LibraryService<S> {
        LibraryService {
            pipeline: self.0.for_one_client(),
            origin: StandInOrigin::unique(),
            inner: Arc::new(Mutex::new(inner)),
        }
    }
}

/// A library's service `S` behind a [`Pipeline`]. Clones share the one `S`.
pub struct LibraryService<S> {
    pipeline: Pipeline,
    origin: StandInOrigin,
    inner: Arc<Mutex<S>>,
}

impl<S, B> Service<Request<B>> for LibraryService<S>
where
    S: Service<Request<B>, Error: Into<BoxError> + 'static, Future: Send> + Send + 'static,
    S::Response: IntoAnswer<Answer = Response<Body>>,
    B: http_body::Body<Error: Into<BoxError>> + From<Bytes> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (mut request, rebuilder) = Rebuilder::take_from(request);
        self.origin.add_to(request.uri_mut());
        let inner = self.inner.clone();
        let send = service_fn(move |request| attempt(inner.clone(), rebuilder.clone(), request));
        self.pipeline.layer(send).call(request).map_err(inner_or_ours).boxed()
    }
}

fn attempt<S, B>(
    inner: Arc<Mutex<S>>,
    rebuilder: Rebuilder<B>,
    request: Request<Body>,
) -> BoxFuture<'static, Result<Response<Body>, Error>>
where
    S: Service<Request<B>, Error: Into<BoxError> + 'static, Future: Send> + Send + 'static,
    S::Response: IntoAnswer<Answer = Response<Body>>,
    B: From<Bytes> + Send + 'static,
{
    Box::pin(async move {
        let (mut head, content) = request.into_parts();
        StandInOrigin::remove_from(&mut head.uri);
        let request = Request::from_parts(head, rebuilder.rebuild(content).await?);
        // Attempts take turns only until they are called, so that the readiness which one has waited
        // for is not used by another.
        let reply = {
            let mut inner = inner.lock().await;
            let unready = |error| Error::new(error).secondhand(false);
            poll_fn(|cx| inner.poll_ready(cx).map_err(unready)).await?;
            inner.call(request)
        };
        reply.await.map(IntoAnswer::into_answer).map_err(Error::new)
    })
}

impl<S> Clone for LibraryService<S> {
    fn clone(&self) -> Self {
        let Self { pipeline, origin, inner } = self;
        Self { pipeline: pipeline.clone(), origin: origin.clone(), inner: inner.clone() }
    }
}

impl<S> fmt::Debug for LibraryService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LibraryService").field("origin", &self.origin).finish_non_exhaustive()
    }
}
