//! Turns errors into responses, as a server needs.

use std::{
    convert::Infallible,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body::Frame;
use pin_project_lite::pin_project;
use seawall_core::{__private::grpc, Body, Dispatch, Error, Inbound, Inner, IntoAnswer};
use tower_layer::{Identity, Layer};
use tower_service::Service;

use crate::Pipeline;

/// Shows errors as responses, so that the service never fails. Put it outermost on a server.
///
/// An HTTP caller gets `application/problem+json` with the error's [status](Error::status), and a
/// gRPC caller gets the matching `grpc-status`.
///
/// Here the second call is above a rate limit, and gets a 429 in place of an error:
///
/// ```
/// use std::time::Duration;
///
/// use seawall::{RateLimitLayer, RespondLayer};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall::BoxError> {
/// let server = ServiceBuilder::new()
///     .layer(RespondLayer::new())
///     .layer(RateLimitLayer::new(1, Duration::from_secs(60)))
///     .service_fn(async |_: http::Request<()>| http::Response::builder().body(String::new()));
/// assert_eq!(server.clone().oneshot(http::Request::new(())).await?.status(), 200);
/// assert_eq!(server.oneshot(http::Request::new(())).await?.status(), 429);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RespondLayer<L = Identity> {
    layer: L,
    status: fn(&Error) -> StatusCode,
}

impl RespondLayer {
    /// Responds for the layers that follow it in a `ServiceBuilder`.
    pub fn new() -> Self {
        Self { layer: Identity::new(), status: Error::status }
    }
}

impl Default for RespondLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<L> RespondLayer<L> {
    /// Chooses the HTTP status for each error, in place of [`Error::status`].
    #[must_use]
    pub fn status(self, status: fn(&Error) -> StatusCode) -> Self {
        Self { status, ..self }
    }
}

impl Pipeline {
    /// This pipeline as a layer for axum or tonic servers: refusals and errors become responses.
    pub fn respond(&self) -> RespondLayer<Self> {
        RespondLayer { layer: self.clone(), status: Error::status }
    }
}

impl<L: Layer<S>, S> Layer<S> for RespondLayer<L> {
    type Service = Respond<L::Service>;

    fn layer(&self, inner: S) -> Self::Service {
        Respond { inner: self.layer.layer(inner), status: self.status }
    }
}

/// Shows the inner service's errors as responses.
#[derive(Clone, Debug)]
pub struct Respond<S> {
    inner: S,
    status: fn(&Error) -> StatusCode,
}

impl<S, B> Service<Request<B>> for Respond<S>
where
    S: Inner<Request<B>, Response: IntoAnswer<Answer = Response<Body>>>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = RespondFuture<S, B>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        if let Some(authority) = request.uri().authority().cloned() {
            request.extensions_mut().insert(Inbound(authority));
        }
        let status = (!grpc::is_grpc(request.headers())).then_some(self.status);
        RespondFuture { dispatch: Dispatch::new(&mut self.inner, request), status }
    }
}

pin_project! {
    /// The future of a [`Respond`].
    pub struct RespondFuture<S: Inner<Request<B>>, B> {
        #[pin]
        dispatch: Dispatch<S, Request<B>>,
        // `None` for gRPC.
        status: Option<fn(&Error) -> StatusCode>,
    }
}

impl<S, B> Future for RespondFuture<S, B>
where
    S: Inner<Request<B>, Response: IntoAnswer<Answer = Response<Body>>>,
{
    type Output = Result<Response<Body>, Infallible>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.dispatch.poll(cx).map(|result| {
            Ok(match (result, this.status) {
                (Ok(response), None) if response.body().as_bytes().is_none() => {
                    response.map(|body| Body::new(GrpcBody(body)))
                }
                (Ok(response), _) => response,
                (Err(error), status) => {
                    error.log_once();
                    match status {
                        Some(status) => error.to_response(status(&error)),
                        None => error.to_grpc_response(),
                    }
                }
            })
        })
    }
}

impl<S: Inner<Request<B>>, B> fmt::Debug for RespondFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RespondFuture").finish_non_exhaustive()
    }
}

/// Ends a gRPC stream that fails with a status in trailers. A reset would reach the caller as `Internal`.
struct GrpcBody(Body);

impl http_body::Body for GrpcBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let trailers = |error: Error| {
            let mut trailers = error.to_grpc_response().into_parts().0.headers;
            trailers.remove(CONTENT_TYPE);
            Frame::trailers(trailers)
        };
        Pin::new(&mut self.0).poll_frame(cx).map(|frame| Some(Ok(frame?.unwrap_or_else(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}
