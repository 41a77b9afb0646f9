//! Sends reqwest's requests through a pipeline.

mod as_layer;
mod convert;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
mod protected;

use std::{
    any::Any,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::{Extensions, Request, Response};
use pin_project_lite::pin_project;
use seawall_core::{__private::cooperate, Body, Dispatch, Error, Reopen};
use tower_service::Service;

use self::convert::{Attempt, Original};
#[cfg(feature = "reqwest-middleware")]
pub use self::middleware::Middleware;
pub use self::{
    as_layer::AsLayer,
    protected::{ProtectedClient, RequestsFrom},
};
use crate::{CacheScope, HttpService, Protected};

/// Adds [`send_with`](Self::send_with) to reqwest's requests.
pub trait RequestBuilderExt {
    /// Sends the request through a [`Pipeline`](crate::Pipeline), or any other layer or
    /// `ServiceBuilder`, which may be behind a pointer such as an `Arc`.
    ///
    /// ```no_run
    /// use seawall::{Pipeline, RequestBuilderExt};
    ///
    /// # async fn fetch() -> Result<(), seawall::BoxError> {
    /// let (client, pipeline) = (reqwest::Client::new(), Pipeline::standard());
    /// let text = client.get("http://example.com/").send_with(&pipeline).await?.text().await?;
    /// # Ok(())
    /// # }
    /// ```
    fn send_with<L: AsLayer<Path>, Path>(self, layer: &L) -> Sending;
}

impl RequestBuilderExt for reqwest::RequestBuilder {
    fn send_with<L: AsLayer<Path>, Path>(self, layer: &L) -> Sending {
        let (client, request) = self.build_split();
        let exchange = request.map_err(Error::new).and_then(convert::from_reqwest).map(
            |(original, request)| {
                let service = layer.wrap(Transport { client, original: Some(original.clone()) });
                let may_cache = (&service as &dyn Any)
                    .downcast_ref()
                    .is_none_or(Protected::<Transport>::may_cache);
                let stage = Stage::Unsent { service, request, may_cache };
                Box::pin(Exchange { stage, original }) as _
            },
        );
        Sending(exchange.map_err(Some))
    }
}

/// Has the compiler name the missing feature, which it does not do for a method.
#[cfg(not(feature = "reqwest-middleware"))]
mod missing {
    #[diagnostic::on_unimplemented(
        message = "`Pipeline::middleware` needs seawall's feature `reqwest-middleware`"
    )]
    pub trait Feature {}

    impl crate::Pipeline {
        #[doc(hidden)]
        pub fn middleware<'a>(&'a self)
        where
            &'a Self: Feature,
        {
        }
    }
}

pin_project! {
    /// A request and then its call, in one place so that they take one allocation.
    struct Exchange<S: HttpService<reqwest::Body>> {
        #[pin]
        stage: Stage<S>,
        original: Arc<Original>,
    }
}

pin_project! {
    #[project = StageProj]
    #[project_replace = StageOwned]
    enum Stage<S: HttpService<reqwest::Body>> {
        Unsent { service: S, request: Request<reqwest::Body>, may_cache: bool },
        Sent { #[pin] call: Dispatch<S, Request<reqwest::Body>> },
        Ended,
    }
}

/// An [`Exchange`] with any service.
trait AnyExchange: Future<Output = Result<reqwest::Response, Error>> + Send {
    fn extend(self: Pin<&mut Self>, extensions: Extensions);
}

impl<S: HttpService<reqwest::Body>> AnyExchange for Exchange<S> {
    fn extend(self: Pin<&mut Self>, extensions: Extensions) {
        if let StageProj::Unsent { request, .. } = self.project().stage.project() {
            request.extensions_mut().extend(extensions);
        }
    }
}

impl<S: HttpService<reqwest::Body>> Future for Exchange<S> {
    type Output = Result<reqwest::Response, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if matches!(*this.stage, Stage::Unsent { .. })
            && let StageOwned::Unsent { mut service, mut request, may_cache } =
                this.stage.as_mut().project_replace(Stage::Ended)
        {
            convert::attach_body(&mut request);
            if needs_scope(&request, may_cache) {
                request.extensions_mut().get_or_insert_with(CacheScope::unknown);
            }
            this.stage.set(Stage::Sent { call: Dispatch::new(&mut service, request) });
        }
        let StageProj::Sent { call } = this.stage.as_mut().project() else { return Poll::Pending };
        let result = ready!(call.poll(cx));
        this.stage.set(Stage::Ended);
        Poll::Ready(result.map(|response| this.original.response(response)))
    }
}

/// Whether anything may read a [`CacheScope`] on `request`, which costs allocations on every attempt.
/// A `RequestLayer` among the extensions can bring a cache of its own.
fn needs_scope(request: &Request<reqwest::Body>, may_cache: bool) -> bool {
    may_cache || !request.extensions().is_empty()
}

/// A request that is sent when this is awaited.
#[must_use = "nothing is sent until this is awaited"]
pub struct Sending(Result<Pin<Box<dyn AnyExchange>>, Option<Error>>);

impl Sending {
    /// Adds an extension, such as [`Overrides`](crate::Overrides), for the layers to read.
    pub fn with<T: Clone + Send + Sync + 'static>(self, extension: T) -> Self {
        let mut extensions = Extensions::new();
        extensions.insert(extension);
        self.with_all(extensions)
    }

    /// Sends a body that is opened afresh for each attempt, in place of the request's own.
    ///
    /// ```no_run
    /// use seawall::{Pipeline, Reopen, RequestBuilderExt};
    ///
    /// # async fn upload(client: reqwest::Client, pipeline: Pipeline) -> Result<(), seawall::BoxError> {
    /// client.put("http://example.com/").send_with(&pipeline).body(Reopen::file("disk.img").await?).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn body(self, body: impl Into<Reopen>) -> Self {
        self.with(body.into())
    }

    /// Adds all of these extensions.
    pub fn with_all(mut self, all: Extensions) -> Self {
        if let Ok(exchange) = &mut self.0 {
            exchange.as_mut().extend(all);
        }
        self
    }
}

impl Future for Sending {
    type Output = Result<reqwest::Response, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Ok(exchange) => exchange.as_mut().poll(cx),
            Err(error) => {
                ready!(cooperate(cx));
                error.take().map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
            }
        }
    }
}

impl fmt::Debug for Sending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sending").finish_non_exhaustive()
    }
}

/// A reqwest client as a tower service of `http` requests, for the bottom of a `ServiceBuilder`.
#[derive(Clone)]
pub struct Transport {
    client: reqwest::Client,
    original: Option<Arc<Original>>,
}

impl Transport {
    /// Sends requests with `client`.
    pub fn new(client: reqwest::Client) -> Self {
        Self { client, original: None }
    }
}

impl Service<Request<reqwest::Body>> for Transport {
    type Response = Response<Body>;
    type Error = Error;
    type Future = TransportFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<reqwest::Body>) -> TransportFuture {
        let send = |request| self.client.call(request);
        TransportFuture(Attempt::new(request, self.original.as_ref(), send))
    }
}

/// The future of a [`Transport`].
pub struct TransportFuture(Attempt<<reqwest::Client as Service<reqwest::Request>>::Future>);

impl Future for TransportFuture {
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx)
    }
}

impl fmt::Debug for TransportFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransportFuture").finish_non_exhaustive()
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}
