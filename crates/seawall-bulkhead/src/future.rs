use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use seawall_core::{AnswerOf, Dispatch, Error, Inner};
use tower_service::Service;

use crate::permit::{Running, Waiter};

pin_project! {
    /// The future of a [`Bulkhead`](crate::Bulkhead).
    pub struct ResponseFuture<S: Service<R>, R> {
        // First, so that a call that is dropped ends before its permit is freed.
        #[pin]
        call: Dispatch<S, R>,
        running: Option<Running>,
        // Boxed so that a rare wait does not make every future large.
        queued: Option<Box<(Waiter, S, R)>>,
    }
}

impl<S: Inner<R>, R> ResponseFuture<S, R> {
    #[inline]
    pub(crate) fn running(mut running: Running, inner: &mut S, request: R) -> Self {
        let call = running.escort.watch(|| Dispatch::new(inner, request));
        Self { call, running: Some(running), queued: None }
    }

    pub(crate) fn queued(waiter: Waiter, inner: S, request: R) -> Self {
        let queued = Some(Box::new((waiter, inner, request)));
        Self { call: Dispatch::idle(), running: None, queued }
    }

    pub(crate) fn refused(error: Error) -> Self {
        Self { call: Dispatch::failed(error), running: None, queued: None }
    }

    #[inline(never)]
    fn poll_queued(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let queued = self.as_mut().project().queued;
        if let Some(waiting) = queued
            && let admitted = ready!(waiting.0.poll(cx))
            && let Some((_, mut inner, request)) = queued.take().map(|waiting| *waiting)
        {
            self.set(Self::running(admitted?, &mut inner, request));
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Inner<R>, R> Future for ResponseFuture<S, R> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.queued.is_some() {
            ready!(self.as_mut().poll_queued(cx))?;
        }
        let this = self.project();
        let mut result = ready!(match this.running {
            Some(running) => running.escort.watch(|| this.call.poll(cx)),
            None => this.call.poll(cx),
        });
        if let Some(running) = this.running.take() {
            running.finish(&mut result);
        }
        Poll::Ready(result)
    }
}

impl<S: Service<R>, R> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queued = self.queued.is_some();
        f.debug_struct("ResponseFuture").field("queued", &queued).finish_non_exhaustive()
    }
}
