use std::{
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::{
    context::{self, Above, Caller, Notes, Phase, Scope, SharedItinerary},
    error::{BoxError, Error, ErrorKind},
    response::IntoAnswer,
    util::{BoxFuture, cast, cooperate},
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

type Output<S, R> = Result<AnswerOf<S, R>, Error>;

pin_project! {
    /// One call to an inner service: waits until it is ready, calls it, and converts its result.
    ///
    /// Layers report ready at once and wait here, so the wait comes after admission and under the
    /// deadline, and an idle clone holds nothing.
    pub struct Dispatch<S: Inner<R>, R> {
        #[pin]
        state: State<S, R>,
        scope: Scope,
    }
}

pin_project! {
    #[project = StateProj]
    #[project_replace = StateOwned]
    enum State<S: Inner<R>, R> {
        Called { #[pin] future: S::Future },
        // The rare states are boxed, so that they do not make every future large.
        NotReady { call: Box<(S, R)> },
        Boxed { future: BoxFuture<Output<S, R>> },
        Failed { error: Error },
        Idle,
    }
}

impl<S: Inner<R>, R> Dispatch<S, R> {
    /// Calls `inner` now if it is ready, which needs no clone. Otherwise waits for it.
    ///
    /// This is for a layer's `call`. To make the call later, keep a [`Deferred`].
    #[inline]
    pub fn new(inner: &mut S, request: R) -> Self {
        Self::for_caller(Caller::current(), inner, request)
    }

    /// As [`new`](Self::new), for a layer that the layers beneath are to know as `above`.
    #[doc(hidden)]
    #[inline]
    pub fn beneath(above: Above, inner: &mut S, request: R) -> Self {
        Self::for_caller(Caller { above, ..Caller::current() }, inner, request)
    }

    // The inner future is large, and the compiler copies it wherever branches that made it join. So
    // each layer's `call` returns from each branch, and is not inlined into the next.
    #[inline]
    fn for_caller(caller: Caller, inner: &mut S, request: R) -> Self {
        let mut scope = Scope::new(caller);
        let state = match inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => {
                let entered = scope.enter(Phase::Calling);
                let future = inner.call(request);
                scope.leave(entered);
                return Self { state: State::Called { future }, scope };
            }
            Poll::Ready(Err(error)) => State::Failed { error: unready(error) },
            Poll::Pending => {
                // The instance that was polled may have a place in a queue, so that one waits.
                let clone = inner.clone();
                State::NotReady { call: Box::new((mem::replace(inner, clone), request)) }
            }
        };
        Self { state, scope }
    }

    /// A call that `future` makes, in some other way than straight to the inner service.
    pub fn boxed(future: BoxFuture<Output<S, R>>) -> Self {
        Self::of(State::Boxed { future })
    }

    /// A call that fails with `error` and never reaches the inner service.
    #[inline]
    pub fn failed(error: Error) -> Self {
        Self::of(State::Failed { error })
    }

    /// No call. It stays pending. Set it in place of a call to drop that one.
    #[inline]
    pub fn idle() -> Self {
        Self::of(State::Idle)
    }

    #[inline]
    fn of(state: State<S, R>) -> Self {
        Self { state, scope: Scope::new(Caller::current()) }
    }

    /// Takes what the layers beneath have told so far.
    #[doc(hidden)]
    #[inline]
    pub fn take_notes(self: Pin<&mut Self>) -> Option<Box<Notes>> {
        self.project().scope.notes.take()
    }

    /// Polls the call, and gives `None` when it has become overdue. It then runs on.
    #[doc(hidden)]
    #[inline]
    pub fn poll_attempt(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Output<S, R>>> {
        match self.as_mut().poll(cx) {
            Poll::Pending => match &mut self.project().scope.notes {
                Some(notes) if notes.is_overdue => {
                    notes.is_overdue = false;
                    Poll::Ready(None)
                }
                _ => Poll::Pending,
            },
            polled => polled.map(Some),
        }
    }

    /// Where the call has been, if a layer beneath chose its endpoint and has told of that.
    #[inline]
    pub(crate) fn itinerary(&self) -> Option<&SharedItinerary> {
        self.scope.notes.as_ref()?.itinerary.as_ref()
    }

    /// Tells the layer above that this call is overdue.
    #[doc(hidden)]
    pub fn tell_overdue(&self) {
        self.scope.tell_overdue();
    }

    /// As [`take_notes`](Self::take_notes), before the call is pinned.
    #[inline]
    pub(super) fn take_first_notes(&mut self) -> Option<Box<Notes>> {
        self.scope.notes.take()
    }

    /// Polls a call that is in any state but `Called`.
    #[cold]
    fn poll_uncalled(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Output<S, R>> {
        let mut this = self.as_mut().project();
        match this.state.as_mut().project() {
            StateProj::Boxed { future } => return this.scope.poll(|| future.as_mut().poll(cx)),
            StateProj::NotReady { call } => ready!(call.0.poll_ready(cx)).map_err(unready)?,
            _ => {}
        }
        match this.state.as_mut().project_replace(State::Idle) {
            StateOwned::NotReady { .. } if context::has_passed() => {
                Poll::Ready(Err(ErrorKind::Timeout.into()))
            }
            StateOwned::NotReady { call } => {
                let (mut inner, request) = *call;
                this.state.set(State::Called { future: this.scope.call(|| inner.call(request)) });
                self.poll(cx)
            }
            StateOwned::Failed { error } => Poll::Ready(Err(error)),
            _ => Poll::Pending,
        }
    }
}

/// The error of a service that never became ready, and so was never given the request.
fn unready(error: impl Into<BoxError> + 'static) -> Error {
    Error::new(error).secondhand(false)
}

impl<S: Inner<R>, R> Future for Dispatch<S, R> {
    type Output = Output<S, R>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        if this.scope.must_cooperate {
            ready!(cooperate(cx));
            this.scope.must_cooperate = false;
        }
        let StateProj::Called { future } = this.state.project() else {
            return self.poll_uncalled(cx).map_err(Error::given_by::<Self>);
        };
        let entered = this.scope.enter(Phase::Polling);
        let polled = future.poll(cx);
        this.scope.leave(entered);
        let received = |error| Error::new(error).received_from::<S, S::Future>();
        match cast::<Poll<Self::Output>, _>(polled) {
            // Another layer's answer needs no conversion, which would take it apart and rebuild it.
            Ok(Poll::Pending) => Poll::Pending,
            Ok(Poll::Ready(Err(error))) => Poll::Ready(Err(error.received_from::<S, S::Future>())),
            Ok(answer) => answer,
            Err(polled) => polled.map_ok(IntoAnswer::into_answer).map_err(received),
        }
    }
}

impl<S: Inner<R>, R> fmt::Debug for Dispatch<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_called = matches!(self.state, State::Called { .. });
        f.debug_struct("Dispatch").field("called", &is_called).finish()
    }
}

/// An inner service that a layer will call after a wait or a failure.
///
/// It remembers which call it belongs to, so that the later call counts as part of that one.
#[derive(Clone, Debug)]
pub struct Deferred<S> {
    inner: S,
    pub(crate) caller: Caller,
}

impl<S: Clone> Deferred<S> {
    /// Keeps a clone of `inner`. Make this in the layer's `call`.
    #[inline]
    pub fn new(inner: &S) -> Self {
        Self { inner: inner.clone(), caller: Caller::current() }
    }

    /// Calls the service.
    pub fn call<R>(&mut self, request: R) -> Dispatch<S, R>
    where
        S: Inner<R>,
    {
        Dispatch::for_caller(self.caller, &mut self.inner, request)
    }

    /// Calls the service, as attempt `number` of the call.
    pub fn attempt<R>(&mut self, number: u32, request: R) -> Dispatch<S, R>
    where
        S: Inner<R>,
    {
        self.caller.attempt = number;
        self.caller.tell(|notes| notes.attempts = notes.attempts.max(number));
        self.call(request)
    }
}
