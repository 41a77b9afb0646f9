use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::Response;
use seawall_core::{Body, Error};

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

    pub(crate) fn forwarded(
        call: impl Future<Output = Result<Response<Body>, Error>> + Send + 'static,
    ) -> Self {
        Self(Kind::Forwarded(Box::pin(call)))
    }
}

impl Future for ResponseFuture {
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.get_mut().0 {
            Kind::Hit(response) => {
                std::task::ready!(seawall_core::__private::cooperate(cx));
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
