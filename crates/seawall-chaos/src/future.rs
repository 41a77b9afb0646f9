use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::Response;
use pin_project_lite::pin_project;
use seawall_core::{Body, Dispatch, Error, ErrorKind, Inner, IntoAnswer, deadline};
use tokio::time::{Sleep, sleep};

use crate::{broken::break_after, injector::Faults};

pin_project! {
    /// The future of [`Chaos`](crate::Chaos).
    pub struct ResponseFuture<S: Inner<R>, R> {
        #[pin]
        call: Dispatch<S, R>,
        // Boxed so that faults do not make every future large.
        faulty: Option<Box<Faulty<S, R>>>,
    }
}

struct Faulty<S, R> {
    faults: Faults,
    sleep: Option<Pin<Box<Sleep>>>,
    unsent: Option<(S, R)>,
}

impl<S: Inner<R>, R> ResponseFuture<S, R> {
    #[inline]
    pub(crate) fn new(inner: &mut S, request: R, faults: Option<Faults>) -> Self {
        let Some(faults) = faults else {
            return Self { call: Dispatch::new(inner, request), faulty: None };
        };
        let sleep = faults.delay.map(|delay| Box::pin(sleep(delay)));
        let faulty = Faulty { faults, sleep, unsent: Some((inner.clone(), request)) };
        Self { call: Dispatch::idle(), faulty: Some(Box::new(faulty)) }
    }
}

impl<S, R> Future for ResponseFuture<S, R>
where
    S: Inner<R, Response: IntoAnswer<Answer = Response<Body>>>,
{
    type Output = Result<Response<Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let Some(faulty) = this.faulty else { return this.call.poll(cx) };
        if let Some(sleep) = &mut faulty.sleep {
            ready!(sleep.as_mut().poll(cx));
            faulty.sleep = None;
            // A delay that ends after the deadline stands for an upstream that answered too late.
            if deadline::has_passed() {
                return Poll::Ready(Err(Error::from(ErrorKind::Timeout).with_attempts(1)));
            }
        }
        if let Some(result) = faulty.faults.result.take() {
            return Poll::Ready(result);
        }
        if let Some((mut inner, request)) = faulty.unsent.take() {
            this.call.set(Dispatch::new(&mut inner, request));
        }
        let response = ready!(this.call.poll(cx))?;
        Poll::Ready(Ok(match faulty.faults.break_after {
            Some(left) => break_after(left, response),
            None => response,
        }))
    }
}

impl<S: Inner<R>, R> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("faulty", &self.faulty.is_some()).finish()
    }
}
