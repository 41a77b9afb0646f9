use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use seawall_core::{AnswerOf, Dispatch, Error, Inner};
use tower_service::Service;

use crate::{hold::Hold, pass::Pass};

pin_project! {
    /// The future of a [`CircuitBreaker`](crate::CircuitBreaker).
    pub struct ResponseFuture<S: Service<R>, R> {
        #[pin]
        call: Dispatch<S, R>,
        pass: Option<Pass>,
        // Boxed so that a rare wait does not make every future large.
        held: Option<Box<(Hold, S, R)>>,
    }
}

impl<S: Inner<R>, R> ResponseFuture<S, R> {
    #[inline]
    pub(crate) fn new(call: Dispatch<S, R>, pass: Option<Pass>) -> Self {
        Self { call, pass, held: None }
    }

    pub(crate) fn held(hold: Hold, inner: S, request: R) -> Self {
        Self { call: Dispatch::idle(), pass: None, held: Some(Box::new((hold, inner, request))) }
    }

    #[inline(never)]
    fn poll_held(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut this = self.project();
        if let Some(held) = this.held
            && let admitted = ready!(held.0.poll(cx))
            && let Some((_, mut inner, request)) = this.held.take().map(|held| *held)
        {
            *this.pass = Some(admitted?);
            this.call.set(Dispatch::new(&mut inner, request));
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Inner<R>, R> Future for ResponseFuture<S, R> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.held.is_some() {
            ready!(self.as_mut().poll_held(cx))?;
        }
        let this = self.project();
        let mut polled = this.call.poll(cx);
        if let Poll::Ready(result) = &mut polled
            && let Some(pass) = this.pass.take()
        {
            pass.finish(result);
        }
        polled
    }
}

impl<S: Service<R>, R> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("held", &self.held.is_some()).finish_non_exhaustive()
    }
}
