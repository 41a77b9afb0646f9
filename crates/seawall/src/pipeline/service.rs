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
#[cfg(feature = "tonic")]
use seawall_core::__private::ChannelId;
use seawall_core::{
    __private::{FailureLog, Upload},
    Body, Call, Error, Inner, IntoAnswer, OriginId, Plain, ReplayBody,
};
use tower_layer::Layer;
use tower_service::Service;

use super::{Pipeline, erased::Erased, layers::Usual, pass_on::PassOn, per_request::Reply};

/// The service `S` behind a [`Pipeline`].
#[derive(Clone, Debug)]
pub struct Protected<S> {
    pipeline: Pipeline,
    inner: S,
    /// Sets this service's state apart from that of others, if it turns out to be a gRPC channel.
    #[cfg(feature = "tonic")]
    pub(crate) channel: ChannelId,
}

impl<S> Layer<S> for Pipeline {
    type Service = Protected<S>;

    #[inline]
    fn layer(&self, inner: S) -> Protected<S> {
        Protected {
            pipeline: self.clone(),
            inner,
            #[cfg(feature = "tonic")]
            channel: ChannelId::unique(),
        }
    }
}

impl<S> Protected<S> {
    #[cfg(feature = "reqwest")]
    pub(crate) fn may_cache(&self) -> bool {
        self.pipeline.may_cache()
    }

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
    note = "in another library's client, such as kube's, use `pipeline.for_library()`",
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
        #[cfg(feature = "tonic")]
        if is_from_tonic_client::<S, B>(&request) {
            request.extensions_mut().insert(self.channel);
        }
        Upload::enable(&mut request);
        // The stack is built for each call, since a router or a reload decides what is in it.
        let (layers, inner) = (self.pipeline.layers(request.head()), self.inner.clone());
        let log = Some(FailureLog::new(&layers.observer, OriginId::of(&request)));
        if layers.is_usual(&request) {
            return ResponseFuture { call: Either::Left(layers.usual(inner).call(request)), log };
        }
        #[cfg(feature = "tonic")]
        if is_channel::<S>() && layers.endpoints.is_some() {
            return ResponseFuture { call: Either::Right(refuse_channel()), log };
        }
        let inner = Erased::new(layers.attempt.layer(inner));
        ResponseFuture { call: Either::Right(layers.call(inner, request)), log }
    }
}

/// Goes by signs that a remote caller cannot give, since a client's request may set its own timeouts.
#[cfg(feature = "tonic")]
#[inline]
fn is_from_tonic_client<S: 'static, B>(request: &Request<B>) -> bool {
    is_channel::<S>() || request.extensions().get::<tonic::GrpcMethod<'static>>().is_some()
}

#[cfg(feature = "tonic")]
#[inline]
fn is_channel<S: 'static>() -> bool {
    std::any::TypeId::of::<S>() == std::any::TypeId::of::<tonic::transport::Channel>()
}

/// A channel would send every attempt, with any endpoint's headers, to its own address.
#[cfg(feature = "tonic")]
#[cold]
fn refuse_channel() -> Reply {
    let status = tonic::Status::failed_precondition(
        "`endpoints` has no effect on a tonic `Channel`; give the pipeline `Services` in its place",
    );
    Box::pin(async {
        tokio::task::coop::consume_budget().await;
        Err(Error::new(status).with_attempts(0))
    })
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
        let log = FailureLog::new(&layers.observer, OriginId::NONE);
        let call = layers.call_plain(self.inner.clone(), request).map(|mut result| {
            log.finish(&mut result);
            result
        });
        Box::pin(PassOn::<Self, _>::new(call))
    }
}

pin_project! {
    /// The future of a [`Protected`] HTTP service.
    pub struct ResponseFuture<S: HttpService<B>, B: ReplayBody> {
        #[pin]
        call: Either<<Usual<S> as Service<Request<B>>>::Future, Reply>,
        log: Option<FailureLog>,
    }
}

impl<S: HttpService<B>, B: ReplayBody> Future for ResponseFuture<S, B> {
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut polled = this.call.poll(cx);
        match &mut polled {
            Poll::Pending => this.log.iter().for_each(FailureLog::still_waiting),
            Poll::Ready(result) => this.log.take().into_iter().for_each(|log| log.finish(result)),
        }
        polled.map_err(Error::passed_on_by::<Protected<S>>)
    }
}

impl<S: HttpService<B>, B: ReplayBody> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
