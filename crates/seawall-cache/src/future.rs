use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::Response;
use seawall_core::{Body, Error};

/// The future of a [`Cache`](crate::Cache).
pub struct ResponseFuture(State);

enum State {
    Hit(Option<Response<Body>>),
    // Boxed so that a hit stays small, and so that a load can outlive its caller.
    Forwarded(BoxFuture<'static, Result<Response<Body>, Error>>),
}

impl ResponseFuture {
    #[inline]
    pub(crate) fn hit(response: Response<Body>) -> Self {
        Self(State::Hit(Some(response)))
    }

    pub(crate) fn forwarded(
        call: impl Future<Output = Result<Response<Body>, Error>> + Send + 'static,
    ) -> Self {
        Self(State::Forwarded(Box::pin(call)))
    }
}

impl Future for ResponseFuture {
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.get_mut().0 {
            State::Hit(response) => {
                response.take().map_or(Poll::Pending, |hit| Poll::Ready(Ok(hit)))
            }
            State::Forwarded(call) => call.as_mut().poll(cx),
        }
    }
}

impl fmt::Debug for ResponseFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("hit", &matches!(self.0, State::Hit(_))).finish()
    }
}
