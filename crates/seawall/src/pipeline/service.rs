use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Either},
};
use http::{Request, Response};
use pin_project_lite::pin_project;
use seawall_core::{Body, Call, Error, Inner, IntoAnswer, Outcome, Plain, ReplayBody};
use tower_layer::Layer;
use tower_service::Service;

use super::{Layers, Pipeline, layers::Total, stage::Stage};
use crate::call::{Gate, Pending, Reply, is_special};

/// The service `S` behind a [`Pipeline`].
#[derive(Clone, Debug)]
pub struct Protected<S> {
    pipeline: Pipeline,
    inner: S,
}

impl<S> Layer<S> for Pipeline {
    type Service = Protected<S>;

    #[inline]
    fn layer(&self, inner: S) -> Protected<S> {
        Protected { pipeline: self.clone(), inner }
    }
}

impl<S> Protected<S> {
    /// Makes one call, as `tower::ServiceExt::oneshot` does. A spawned task can await this one even
    /// if `S` has `BoxError` in its type; see [`boxed`](crate::boxed).
    #[expect(clippy::manual_async_fn, reason = "the `Send` in the signature is the point")]
    pub fn oneshot<R, T>(mut self, request: R) -> impl Future<Output = Result<T, Error>> + Send
    where
        Self: Service<R, Response = T, Error = Error, Future: Send> + Send,
        R: Send,
    {
        async move {
            let call = self.call(request);
            drop(self);
            call.await
        }
    }
}

/// An HTTP service that a pipeline can wrap.
#[diagnostic::on_unimplemented(
    message = "a pipeline cannot wrap `{Self}`",
    note = "the service must be `Clone + Send + 'static`, with a `Send` future; put one that is not `Clone` behind `tower::buffer::BufferLayer`",
    note = "it must answer `http::Request<{B}>` with an `http::Response`, and its error must convert to `Box<dyn Error + Send + Sync>`"
)]
pub trait HttpService<B>:
    Inner<Request<B>, Response: IntoAnswer<Answer = Response<Body>>, Future: Send> + Send + 'static
{
}

#[diagnostic::do_not_recommend]
impl<S, B> HttpService<B> for S where
    S: Inner<Request<B>, Response: IntoAnswer<Answer = Response<Body>>, Future: Send>
        + Send
        + 'static
{
}

impl<S: HttpService<B>, B: ReplayBody> Service<Request<B>> for Protected<S> {
    type Response = Response<Body>;
    type Error = Error;
    type Future = ResponseFuture<S, B>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        if let Some(scope) = &self.pipeline.scope {
            request.extensions_mut().insert(*scope);
        }
        let layers = self.pipeline.layers(request.head());
        let report = Pending::new(&layers.reporter, &request);
        let future = if layers.gate.is_some() || is_special(request.extensions()) {
            Either::Right(Gate::pass(&layers, self.inner.clone(), request))
        } else if layers.has_front() {
            Either::Right(Layers::call(&layers, &mut self.inner, request))
        } else {
            Either::Left(Total::call(&layers, &mut self.inner, request))
        };
        ResponseFuture { future, report }
    }
}

impl<S, T> Service<Plain<T>> for Protected<S>
where
    S: Inner<Plain<T>, Future: Send> + Send + 'static,
    T: Clone + Send + Sync + 'static,
{
    type Response = seawall_core::AnswerOf<S, Plain<T>>;
    type Error = Error;
    // Boxed to keep the type of the stack private.
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Plain<T>) -> Self::Future {
        let layers = self.pipeline.layers(None);
        let mut report = Pending::new(&layers.reporter, &request);
        let future = Total::call(&layers, &mut self.inner, request);
        Box::pin(future.inspect(move |result| report.finish(Some(Outcome::of(result)))))
    }
}

pin_project! {
    /// The future of a [`Protected`] HTTP service.
    pub struct ResponseFuture<S: HttpService<B>, B: ReplayBody> {
        #[pin]
        future: Either<<Total as Stage<S, Request<B>>>::Future, Reply>,
        report: Pending,
    }
}

impl<S: HttpService<B>, B: ReplayBody> Future for ResponseFuture<S, B> {
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let polled = this.future.poll(cx);
        if let Poll::Ready(result) = &polled {
            this.report.finish(Some(Outcome::of(result)));
        }
        polled
    }
}

impl<S: HttpService<B>, B: ReplayBody> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
