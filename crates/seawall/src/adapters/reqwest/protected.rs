//! A reqwest client behind a pipeline, for libraries that take a tower service to send with.

use std::{
    fmt,
    task::{Context, Poll},
};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Request, Response};
use seawall_core::{Body, BoxError, Error, ReplayBody};
use tower_layer::Layer;
use tower_service::Service;

use super::{RequestBuilderExt, Sending, Transport};
use crate::{
    Pipeline,
    adapters::errors::{inner_or_ours, recover},
};

/// A reqwest client behind a [`Pipeline`], as a tower service. [`Pipeline::client`] makes it.
#[derive(Clone)]
pub struct ProtectedClient {
    pipeline: Pipeline,
    client: reqwest::Client,
}

impl Pipeline {
    /// Puts `client` behind this pipeline, for a library that takes a tower service to send with.
    ///
    /// The service takes a `reqwest::Request`, or an `http::Request` with a body of any type. Its
    /// error is reqwest's own, or an [`Error`] if a layer refused the call or timed it out. It has
    /// cache entries of its own, and shares all other state with this pipeline.
    ///
    /// ```no_run
    /// use tower::ServiceExt;
    ///
    /// # async fn fetch() -> Result<(), seawall::BoxError> {
    /// let service = seawall::Pipeline::standard().client(reqwest::Client::new());
    /// let response = service.oneshot(http::Request::get("http://example.com/").body(String::new())?).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn client(&self, client: reqwest::Client) -> ProtectedClient {
        ProtectedClient { pipeline: self.for_one_client(), client }
    }
}

impl ProtectedClient {
    /// This service for a library that has request and error types of its own.
    ///
    /// `build` is an `async fn(&R) -> Result<reqwest::Request, E>`, and runs once for each call. The
    /// service fails with an `E`: one made from reqwest's error, or else from a boxed [`Error`].
    pub fn requests_from<F>(self, build: F) -> RequestsFrom<F> {
        RequestsFrom { client: self, build }
    }

    fn send(&self, request: reqwest::Request) -> Sending {
        reqwest::RequestBuilder::from_parts(self.client.clone(), request).send_with(&self.pipeline)
    }
}

impl<B> Service<Request<B>> for ProtectedClient
where
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let request = request.map(|body| reqwest::Body::rebuild(Body::new(body)));
        let mut service = self.pipeline.layer(Transport::new(self.client.clone()));
        service.call(request).map_err(inner_or_ours).boxed()
    }
}

impl Service<reqwest::Request> for ProtectedClient {
    type Response = reqwest::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: reqwest::Request) -> Self::Future {
        self.send(request).map_err(inner_or_ours).boxed()
    }
}

/// A client's default headers may hold a credential, so it is left out.
impl fmt::Debug for ProtectedClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProtectedClient").finish_non_exhaustive()
    }
}

/// The service that [`ProtectedClient::requests_from`] makes.
#[derive(Clone)]
pub struct RequestsFrom<F> {
    client: ProtectedClient,
    build: F,
}

/// An async function of `&R`. `AsyncFn` has no way to say that its future is `Send`.
pub trait BuildRequest<'a, R: 'a>: Fn(&'a R) -> Self::Future {
    /// Gives the request.
    type Future: Future<Output = Result<reqwest::Request, Self::Error>> + Send;
    /// Why the request could not be built.
    type Error;
}

impl<'a, R: 'a, F, T, E> BuildRequest<'a, R> for F
where
    F: Fn(&'a R) -> T,
    T: Future<Output = Result<reqwest::Request, E>> + Send,
{
    type Future = T;
    type Error = E;
}

impl<F, R, E> Service<R> for RequestsFrom<F>
where
    F: for<'a> BuildRequest<'a, R, Error = E> + Clone + Send + Sync + 'static,
    R: Send + Sync + 'static,
    E: From<reqwest::Error> + From<BoxError>,
{
    type Response = reqwest::Response;
    type Error = E;
    type Future = BoxFuture<'static, Result<Self::Response, E>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let Self { client, build } = self.clone();
        Box::pin(async move {
            let request = build(&request).await?;
            client.send(request).await.map_err(convert)
        })
    }
}

fn convert<E: From<reqwest::Error> + From<BoxError>>(error: Error) -> E {
    recover::<reqwest::Error>(error).map_or_else(|ours| E::from(BoxError::from(ours)), E::from)
}

impl<F> fmt::Debug for RequestsFrom<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestsFrom").finish_non_exhaustive()
    }
}
