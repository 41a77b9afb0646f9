use std::task::{Context, Poll};

use http::{Request, Response};
use seawall_core::{__private::BoxFuture, Body, Error};
use tower::{Service, util::BoxCloneService};

use super::pass_on::PassOn;

/// The bottom of a pipeline with its type hidden, so that the layers above it are compiled once for
/// each type of body and not for each service.
pub(super) struct Erased<B>(BoxCloneService<Request<B>, Response<Body>, Error>);

impl<B> Erased<B> {
    pub(super) fn new<S>(service: S) -> Self
    where
        S: Service<Request<B>, Response = Response<Body>, Error = Error, Future: Send + 'static>,
        S: Clone + Send + 'static,
    {
        Self(BoxCloneService::new(service))
    }
}

impl<B> Clone for Erased<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B> Service<Request<B>> for Erased<B> {
    type Response = Response<Body>;
    type Error = Error;
    type Future = PassOn<Self, BoxFuture<Result<Response<Body>, Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        PassOn::new(self.0.call(request))
    }
}
