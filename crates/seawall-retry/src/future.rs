use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use seawall_core::{__private::Resending, AnswerOf, Error, Inner, Replay};

pin_project! {
    /// The future of a [`Retry`](crate::Retry).
    pub struct ResponseFuture<S: Inner<R>, R: Replay> {
        #[pin]
        pub(crate) call: Resending<S, R>,
    }
}

impl<S, R> Future for ResponseFuture<S, R>
where
    S: Inner<R, Future: Send> + Send + 'static,
    R: Replay + Send + 'static,
{
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().call.poll(cx).map_err(Error::passed_on_by::<crate::Retry<S>>)
    }
}

impl<S: Inner<R>, R: Replay> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ResponseFuture").field(&self.call).finish()
    }
}
