use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use seawall_core::{AnswerOf, Dispatch, Error, Inner, Onward};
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
    #[inline(always)]
    pub(crate) fn running(
        mut running: Option<Running>,
        next: impl Onward<R, Service = S>,
        request: R,
    ) -> Self {
        let watching = running.as_mut().map(|running| running.escort.watch());
        let call = next.dispatch(request);
        drop(watching);
        Self { call, running, queued: None }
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
            self.set(Self::running(Some(admitted?), &mut inner, request));
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Inner<R>, R> Future for ResponseFuture<S, R> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.queued.is_some() {
            ready!(self.as_mut().poll_queued(cx))?;
        }
        let this = self.project();
        let watching = this.running.as_mut().map(|running| running.escort.watch());
        let mut polled = this.call.poll(cx);
        drop(watching);
        if let Poll::Ready(result) = &mut polled
            && let Some(running) = this.running.take()
        {
            running.finish(result);
        }
        polled
    }
}

impl<S: Service<R>, R> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queued = self.queued.is_some();
        f.debug_struct("ResponseFuture").field("queued", &queued).finish_non_exhaustive()
    }
}
