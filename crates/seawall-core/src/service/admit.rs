//! The future of a layer that admits a call, refuses it, or keeps it waiting.

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;

use super::{AnswerOf, Deferred, Dispatch, Inner};
use crate::{
    context::{self, Above, Caller, Notes},
    error::{Error, ErrorKind},
    response::Answer,
    util::BoxFuture,
};

/// What an admitted call holds. If the call ends without a result, the permit is only dropped.
pub trait Permit {
    /// Sees the call's result. What must last until the body ends goes in a
    /// [`Watcher`](crate::body::Watcher) on [`Answer::streaming`].
    fn finish<A: Answer>(self, result: &mut Result<A, Error>);

    /// Runs after each call and poll of the inner service, with what the layers beneath told.
    #[doc(hidden)]
    #[inline]
    fn observe(&mut self, _notes: Option<&Notes>) {}

    /// Hears that the call is overdue.
    #[doc(hidden)]
    fn overdue(&mut self) -> Overdue {
        Overdue::Report
    }
}

/// What becomes of a call that has outlasted a preset's attempt timeout.
#[doc(hidden)]
#[derive(Debug)]
pub enum Overdue {
    /// It runs on, and the layer above is told, which may start another attempt.
    Report,
    /// It runs on alone.
    Wait,
    /// It ends with this error.
    End(Error),
}

/// `None` stands for a call whose result the layer has no use for.
impl<P: Permit> Permit for Option<P> {
    #[inline]
    fn finish<A: Answer>(self, result: &mut Result<A, Error>) {
        if let Some(permit) = self {
            permit.finish(result);
        }
    }

    #[inline]
    fn observe(&mut self, notes: Option<&Notes>) {
        if let Some(permit) = self {
            permit.observe(notes);
        }
    }

    fn overdue(&mut self) -> Overdue {
        self.as_mut().map_or(Overdue::Report, P::overdue)
    }
}

/// A layer's decision on a call.
pub enum Admission<P> {
    /// The call goes ahead with this permit.
    Admitted(P),
    /// The call waits until this future gives it a permit or a refusal.
    Waiting(BoxFuture<Result<P, Error>>),
    /// The call fails with this error.
    Refused(Error),
}

impl<P: 'static> Admission<P> {
    /// Tells a layer that chooses endpoints of a call that is refused or kept waiting. If that
    /// `is_for_origin`, the call may go to another endpoint, and its wait then ends with `kind`.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn or_elsewhere(self, is_for_origin: bool, kind: ErrorKind) -> Self {
        match self {
            Self::Admitted(_) => self,
            _ => self.held_up(is_for_origin, kind),
        }
    }

    #[cold]
    fn held_up(self, is_for_origin: bool, kind: ErrorKind) -> Self {
        let caller = Caller::current();
        if caller.above != Above::Endpoints {
            return self;
        }
        let tell = move |is_waiting| {
            caller.tell(|notes| (notes.is_waiting, notes.is_held_up) = (is_waiting, is_for_origin));
        };
        let Self::Waiting(mut permit) = self else {
            tell(false);
            return self;
        };
        Self::Waiting(Box::pin(poll_fn(move |cx| {
            let polled = match context::is_recalled() {
                true => Poll::Ready(Err(kind.into())),
                false => permit.as_mut().poll(cx),
            };
            if !matches!(polled, Poll::Ready(Ok(_))) {
                tell(polled.is_pending());
            }
            polled
        })))
    }
}

pin_project! {
    /// Waits for a permit if need be, calls the inner service, and shows the permit the result.
    pub struct AdmitFuture<S: Inner<R>, R, P> {
        // Fields are dropped in order, so the call ends before its permit is free.
        #[pin]
        call: Dispatch<S, R>,
        permit: Option<P>,
        waiting: Option<Box<Waiting<S, R, P>>>,
        pass_on: fn(Error) -> Error,
    }
}

struct Waiting<S, R, P> {
    permit: BoxFuture<Result<P, Error>>,
    inner: Deferred<S>,
    request: R,
}

impl<S: Inner<R>, R, P: Permit> AdmitFuture<S, R, P> {
    /// Does with `request` what `admission` says. `T` is the type of the layer's own service.
    #[inline]
    pub fn new<T>(admission: Admission<P>, inner: &mut S, request: R) -> Self {
        let pass_on = Error::passed_on_by::<T>;
        let (call, waiting) = match admission {
            Admission::Admitted(mut permit) => {
                let mut call = Dispatch::new(inner, request);
                permit.observe(call.take_first_notes().as_deref());
                return Self { call, permit: Some(permit), waiting: None, pass_on };
            }
            Admission::Waiting(permit) => {
                let waiting = Waiting { permit, inner: Deferred::new(inner), request };
                (Dispatch::idle(), Some(Box::new(waiting)))
            }
            Admission::Refused(error) => (Dispatch::failed(error), None),
        };
        Self { call, permit: None, waiting, pass_on }
    }

    /// Is ready once the wait has ended, with the refusal or else with the call made.
    ///
    /// A refusal is given in the same poll, since the notes that tell of it last no longer.
    #[cold]
    fn poll_waiting(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut this = self.project();
        let Some(waiting) = this.waiting else { return Poll::Ready(Ok(())) };
        let admitted = ready!(waiting.permit.as_mut().poll(cx));
        if let Some(Waiting { mut inner, request, .. }) = this.waiting.take().map(|it| *it) {
            *this.permit = Some(admitted.map_err(*this.pass_on)?);
            this.call.set(inner.call(request));
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Inner<R>, R, P: Permit> Future for AdmitFuture<S, R, P> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.waiting.is_some() {
            ready!(self.as_mut().poll_waiting(cx))?;
        }
        let mut this = self.project();
        let mut polled = this.call.as_mut().poll(cx);
        if let Some(permit) = this.permit {
            let notes = this.call.as_mut().take_notes();
            permit.observe(notes.as_deref());
            if notes.is_some_and(|notes| notes.is_overdue) {
                match permit.overdue() {
                    Overdue::Report => this.call.tell_overdue(),
                    Overdue::Wait => {}
                    Overdue::End(error) => {
                        this.call.set(Dispatch::idle());
                        polled = Poll::Ready(Err(error));
                    }
                }
            }
        }
        let Poll::Ready(result) = &mut polled else { return Poll::Pending };
        if let Some(permit) = this.permit.take() {
            permit.finish(result);
        }
        polled.map_err(*this.pass_on)
    }
}

impl<P> fmt::Debug for Admission<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission").finish_non_exhaustive()
    }
}

impl<S: Inner<R>, R, P> fmt::Debug for AdmitFuture<S, R, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdmitFuture").field("waiting", &self.waiting.is_some()).finish()
    }
}
