use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::{TryFutureExt, future::BoxFuture};
use http::Response;
use seawall_core::{__private::cooperate, Body, Error};

/// The future of a [`Cache`](crate::Cache).
pub struct ResponseFuture(Kind);

enum Kind {
    Hit(Option<Response<Body>>),
    // Boxed so that a hit stays small, and so that a load can outlive its caller.
    Forwarded(BoxFuture<'static, Result<Response<Body>, Error>>),
}

impl ResponseFuture {
    #[inline]
    pub(crate) fn hit(response: Response<Body>) -> Self {
        Self(Kind::Hit(Some(response)))
    }

    /// Any other call through the cache's service `S`, which vouches for the errors that it passes on.
    pub(crate) fn forwarded<S: 'static>(
        call: impl Future<Output = Result<Response<Body>, Error>> + Send + 'static,
    ) -> Self {
        Self(Kind::Forwarded(Box::pin(call.map_err(Error::passed_on_by::<S>))))
    }
}

impl Future for ResponseFuture {
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.get_mut().0 {
            Kind::Hit(response) => {
                ready!(cooperate(cx));
                response.take().map_or(Poll::Pending, |hit| Poll::Ready(Ok(hit)))
            }
            Kind::Forwarded(call) => call.as_mut().poll(cx),
        }
    }
}

impl fmt::Debug for ResponseFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("hit", &matches!(self.0, Kind::Hit(_))).finish()
    }
}
