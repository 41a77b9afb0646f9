use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use http::Response;
use pin_project_lite::pin_project;
use seawall_core::{Body, Deferred, Dispatch, Error, ErrorKind, Inner, IntoAnswer, context};

use crate::{broken::break_after, injector::Faults};

pin_project! {
    /// The future of a [`Chaos`](crate::Chaos).
    pub struct ResponseFuture<S: Inner<R>, R> {
        #[pin]
        call: Dispatch<S, R>,
    }
}

impl<S, R> ResponseFuture<S, R>
where
    S: Inner<R, Response: IntoAnswer<Answer = Response<Body>>, Future: Send> + Send + 'static,
    R: Send + 'static,
{
    #[inline]
    pub(crate) fn new(inner: &mut S, request: R, faults: Option<Faults>) -> Self {
        let Some(faults) = faults else { return Self { call: Dispatch::new(inner, request) } };
        let mut inner = Deferred::new(inner);
        let faulty = async move {
            if let Some(delay) = faults.delay {
                tokio::time::sleep(delay).await;
                // A delay that ends after the deadline stands for an upstream that answered too late.
                if context::has_passed() {
                    return Err(Error::from(ErrorKind::Timeout).with_attempts(1));
                }
            }
            if let Some(result) = faults.result {
                return result;
            }
            let response = inner.call(request).await?;
            Ok(match faults.break_after {
                Some(bytes) => break_after(bytes, response),
                None => response,
            })
        };
        Self { call: Dispatch::boxed(Box::pin(faulty)) }
    }
}

impl<S: Inner<R, Response: IntoAnswer<Answer = Response<Body>>>, R> Future
    for ResponseFuture<S, R>
{
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().call.poll(cx).map_err(Error::passed_on_by::<crate::Chaos<S>>)
    }
}

impl<S: Inner<R>, R> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
