//! A layer that may be absent.
//!
//! `tower::util::Either` would name the inner service twice at every level, so the name of a
//! pipeline's type would double with each layer.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

pub(crate) enum Optional<L: Layer<S>, S> {
    On(L::Service),
    Off(S),
}

impl<L: Layer<S>, S> Optional<L, S> {
    #[inline]
    pub(super) fn new(layer: &Option<L>, inner: S) -> Self {
        match layer {
            Some(layer) => Self::On(layer.layer(inner)),
            None => Self::Off(inner),
        }
    }
}

impl<L: Layer<S, Service: Clone>, S: Clone> Clone for Optional<L, S> {
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Self::On(service) => Self::On(service.clone()),
            Self::Off(inner) => Self::Off(inner.clone()),
        }
    }
}

impl<L, S, R> Service<R> for Optional<L, S>
where
    S: Service<R>,
    L: Layer<S, Service: Service<R, Response = S::Response, Error = S::Error>>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = OptionalFuture<L, S, R>;

    /// Every service in a pipeline is always ready.
    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        match self {
            Self::On(service) => OptionalFuture::On { future: service.call(request) },
            Self::Off(inner) => OptionalFuture::Off { future: inner.call(request) },
        }
    }
}

pin_project! {
    #[project = Projected]
    pub(crate) enum OptionalFuture<L, S, R>
    where
        S: Service<R>,
        L: Layer<S>,
        L::Service: Service<R>,
    {
        On { #[pin] future: <L::Service as Service<R>>::Future },
        Off { #[pin] future: S::Future },
    }
}

impl<L, S, R> Future for OptionalFuture<L, S, R>
where
    S: Service<R>,
    L: Layer<S, Service: Service<R, Response = S::Response, Error = S::Error>>,
{
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project() {
            Projected::On { future } => future.poll(cx),
            Projected::Off { future } => future.poll(cx),
        }
    }
}
