use std::{
    any::Any,
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::{
    BoxError, Error, ErrorKind, IntoAnswer, Outgoing, deadline,
    wrap::{Polled, fill},
};

/// A service that Seawall's layers can wrap.
#[diagnostic::on_unimplemented(
    message = "Seawall's layers cannot wrap `{Self}` for requests of type `{R}`",
    note = "the service must be `Clone`; put one that is not behind `tower::buffer::BufferLayer`",
    note = "its error must convert to `Box<dyn Error + Send + Sync>`"
)]
pub trait Inner<R>:
    Service<R, Response: IntoAnswer, Error: Into<BoxError> + 'static> + Clone
{
}

#[diagnostic::do_not_recommend]
impl<S, R> Inner<R> for S where
    S: Service<R, Response: IntoAnswer, Error: Into<BoxError> + 'static> + Clone
{
}

/// What a layer around `S` answers with: `http::Response<Body>` for any HTTP service.
pub type AnswerOf<S, R> = <<S as Service<R>>::Response as IntoAnswer>::Answer;

type Boxed<S, R> = Pin<Box<dyn Future<Output = Result<AnswerOf<S, R>, Error>> + Send>>;

pin_project! {
    /// One call to an inner service: waits until it is ready, calls it, and converts its result.
    ///
    /// Layers report ready at once and wait here, so the wait comes after admission and under the
    /// deadline, and an idle clone holds nothing.
    pub struct Dispatch<S: Inner<R>, R> {
        #[pin]
        state: State<S, R>,
    }
}

pin_project! {
    #[project = Projected]
    #[project_replace = Taken]
    // A tag in the middle of the data would have each move split there, and stall on the one before.
    #[repr(u64)]
    enum State<S: Inner<R>, R> {
        Called { #[pin] future: S::Future },
        // Boxed so that a rare wait does not make every future large.
        Waiting { call: Box<(S, R)> },
        Boxed { future: Boxed<S, R> },
        Failed { error: Error },
        Done,
    }
}

impl<S: Inner<R>, R> Dispatch<S, R> {
    /// Calls `inner` now if it is ready, which needs no clone. Otherwise waits for it.
    #[inline(always)]
    pub fn new(inner: &mut S, request: R) -> Self {
        Self::with(inner, || request)
    }

    #[inline(always)]
    pub(crate) fn send(inner: &mut S, request: Outgoing<'_, R>) -> Self {
        Self::with(inner, || request.take())
    }

    #[inline(always)]
    fn with(inner: &mut S, request: impl FnOnce() -> R) -> Self {
        let state = match inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => State::Called { future: inner.call(request()) },
            Poll::Ready(Err(error)) => State::Failed { error: Error::new(error) },
            Poll::Pending => {
                // The instance that was polled may have a place in a queue, so that one waits.
                let clone = inner.clone();
                State::Waiting { call: Box::new((mem::replace(inner, clone), request())) }
            }
        };
        Self { state }
    }

    /// A call that goes some other way than straight to the inner service.
    #[inline]
    pub fn boxed(future: Boxed<S, R>) -> Self {
        Self { state: State::Boxed { future } }
    }

    /// A call that fails with `error` and never reaches the inner service.
    #[inline]
    pub fn failed(error: Error) -> Self {
        Self { state: State::Failed { error } }
    }

    /// No call. It stays pending; set it in place of a call to drop that one.
    #[inline]
    pub fn idle() -> Self {
        Self { state: State::Done }
    }

    /// Polls the call, and puts any result in `polled`.
    #[inline(always)]
    pub(crate) fn poll_into(self: Pin<&mut Self>, cx: &mut Context<'_>, polled: &mut Polled<S, R>) {
        let mut state = self.project().state;
        if !matches!(*state, State::Called { .. }) {
            state.as_mut().poll_uncalled(cx, polled);
        }
        let Projected::Called { future } = state.project() else { return };
        // Between two layers the types already match, and converting would only copy.
        if let Some(same) = (&mut *polled as &mut dyn Any).downcast_mut() {
            fill(same, future.poll(cx));
        } else if let Poll::Ready(result) = future.poll(cx) {
            fill(polled, Poll::Ready(result.map(IntoAnswer::into_answer).map_err(Error::new)));
        }
    }
}

impl<S: Inner<R>, R> Future for Dispatch<S, R> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut polled = Poll::Pending;
        self.poll_into(cx, &mut polled);
        polled
    }
}

impl<S: Inner<R>, R> State<S, R> {
    #[inline(never)]
    fn poll_uncalled(mut self: Pin<&mut Self>, cx: &mut Context<'_>, polled: &mut Polled<S, R>) {
        if let Projected::Boxed { future } = self.as_mut().project() {
            *polled = future.as_mut().poll(cx);
        } else if let Poll::Ready(Err(error)) = self.poll_call(cx) {
            *polled = Poll::Ready(Err(error));
        }
    }

    fn poll_call(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if let Projected::Waiting { call } = self.as_mut().project() {
            ready!(call.0.poll_ready(cx)).map_err(Error::new)?;
        }
        match self.as_mut().project_replace(State::Done) {
            Taken::Waiting { .. } if deadline::has_passed() => {
                Poll::Ready(Err(ErrorKind::Timeout.into()))
            }
            Taken::Waiting { call } => {
                let (mut inner, request) = *call;
                self.set(State::Called { future: inner.call(request) });
                Poll::Ready(Ok(()))
            }
            Taken::Failed { error } => Poll::Ready(Err(error)),
            Taken::Called { .. } | Taken::Boxed { .. } | Taken::Done => Poll::Pending,
        }
    }
}

impl<S: Inner<R>, R> fmt::Debug for Dispatch<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_called = matches!(self.state, State::Called { .. });
        f.debug_struct("Dispatch").field("called", &is_called).finish()
    }
}
