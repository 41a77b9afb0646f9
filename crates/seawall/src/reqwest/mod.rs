//! Sends reqwest's requests through a pipeline.

mod convert;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
mod unsent;

use std::{
    any::Any,
    fmt, mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, future::BoxFuture};
use http::{Extensions, Request, Response};
use seawall_core::{Body, Dispatch, Error};
use tower_layer::Layer;
use tower_service::Service;

use self::convert::Original;
#[cfg(feature = "reqwest-middleware")]
pub use self::middleware::Middleware;
use crate::{CacheScope, HttpService, Pipeline};

/// Adds [`send_with`](Self::send_with) to reqwest's requests.
pub trait RequestBuilderExt {
    /// Sends the request through a [`Pipeline`], or any other layer or
    /// `ServiceBuilder`.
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
    fn send_with<L>(self, layer: &L) -> Sending
    where
        L: Layer<Transport, Service: HttpService<reqwest::Body>> + 'static;
}

impl RequestBuilderExt for reqwest::RequestBuilder {
    fn send_with<L>(self, layer: &L) -> Sending
    where
        L: Layer<Transport, Service: HttpService<reqwest::Body>> + 'static,
    {
        let (client, request) = self.build_split();
        let (original, mut request) =
            match request.map_err(Error::new).and_then(convert::from_reqwest) {
                Ok(converted) => converted,
                Err(error) => return Sending(State::Sent(Box::pin(async { Err(error) }))),
            };
        let mut service = layer.layer(Transport { client, original: Some(original.clone()) });
        // An extension costs allocations on every attempt, so leave it out where nothing reads it.
        let may_cache = (layer as &dyn Any).downcast_ref().is_none_or(Pipeline::may_cache);
        let send = move |extensions| {
            *request.extensions_mut() = extensions;
            // A `RequestLayer` among the extensions can bring a cache of its own.
            if may_cache || !request.extensions().is_empty() {
                request.extensions_mut().get_or_insert_with(CacheScope::unknown);
            }
            let finish = move |result: Result<_, Error>| match result {
                Ok(response) => Ok(original.response(response)),
                Err(error) => Err(error.secondhand(true)),
            };
            Dispatch::new(&mut service, request).map(finish).boxed()
        };
        Sending(State::Unsent(Extensions::new(), Box::new(send)))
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

type Reply = BoxFuture<'static, Result<reqwest::Response, Error>>;

/// A request that is sent when this is awaited.
#[must_use = "nothing is sent until this is awaited"]
pub struct Sending(State);

enum State {
    Unsent(Extensions, Box<dyn FnOnce(Extensions) -> Reply + Send>),
    Sent(Reply),
    Starting,
}

impl Sending {
    /// Adds an extension, such as [`Overrides`](crate::Overrides), for the layers to read.
    pub fn with<T: Clone + Send + Sync + 'static>(self, extension: T) -> Self {
        let mut extensions = Extensions::new();
        extensions.insert(extension);
        self.with_all(extensions)
    }

    /// Adds all of these extensions.
    pub fn with_all(mut self, all: Extensions) -> Self {
        if let State::Unsent(extensions, _) = &mut self.0 {
            extensions.extend(all);
        }
        self
    }
}

impl Future for Sending {
    type Output = Result<reqwest::Response, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut reply = match mem::replace(&mut self.0, State::Starting) {
            State::Unsent(extensions, send) => send(extensions),
            State::Sent(reply) => reply,
            State::Starting => return Poll::Pending,
        };
        let polled = reply.as_mut().poll(cx);
        self.0 = State::Sent(reply);
        polled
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
    type Future = BoxFuture<'static, Result<Response<Body>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<reqwest::Body>) -> Self::Future {
        let client = self.client.clone();
        let send = move |request| client.execute(request);
        convert::attempt(request, self.original.as_deref(), true, send).boxed()
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}
