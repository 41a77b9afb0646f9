//! What the layers that admit a call, refuse it or keep it waiting have in common.

use std::{
    fmt,
    task::{Context, Poll},
};

use crate::{
    Answer, Call, Dispatch, Error, Inner, Outgoing,
    deadline::Defer,
    wrap::{Beneath, Onward, Polled, Stack, Wrap},
};

/// A layer that decides whether a call may go. That makes it a [`Wrap`].
pub trait Admit {
    /// What an admitted call holds. It always comes back to [`release`](Self::release).
    type Pass;
    /// What a call holds while it waits.
    type Wait;

    /// Decides on a call. To hear how one that is admitted ends, set `pass`.
    fn admit<R: Call>(
        &self,
        request: &Outgoing<'_, R>,
        pass: &mut Option<Self::Pass>,
    ) -> Admission<Self::Wait>;

    /// Ready when a waiting call may go, or is refused.
    fn poll_wait(
        &self,
        wait: &mut Self::Wait,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Self::Pass, Error>>;

    /// Gives something to keep while the inner service is being called or polled.
    #[inline(always)]
    fn enter(_pass: &mut Self::Pass) -> impl Sized {}

    /// Sees the result of an admitted call.
    fn finish<A: Answer>(&self, pass: &mut Self::Pass, result: &mut Result<A, Error>);

    /// Takes a pass back, after the call's result or without one.
    fn release(&self, _pass: &mut Self::Pass) {}
}

/// What is to become of a call.
#[derive(Debug)]
pub enum Admission<W> {
    /// It goes.
    Admitted,
    /// It waits.
    Waiting(W),
    /// It fails.
    Refused(Error),
}

/// Where a call stands with the layer `L`.
pub struct Standing<L: Admit, S, R> {
    pass: Option<L::Pass>,
    // Boxed so that a rare wait does not make every future large.
    waiting: Option<Box<(L::Wait, S, R)>>,
}

impl<L: Admit, S: Inner<R>, R: Call, T: Stack<S, R>> Wrap<S, R, T> for L {
    type State = Standing<L, S, R>;

    #[inline(always)]
    fn call(
        &self,
        state: &mut Self::State,
        next: Onward<'_, S, R, T>,
        request: Outgoing<'_, R>,
    ) -> Dispatch<S, R> {
        match self.admit(&request, &mut state.pass) {
            Admission::Admitted => {}
            Admission::Waiting(wait) => {
                state.waiting = Some(Box::new((wait, next.inner.clone(), request.take())));
                return Dispatch::idle();
            }
            Admission::Refused(error) => return Dispatch::failed(error),
        }
        let _entered = state.pass.as_mut().map(L::enter);
        next.send(request)
    }

    #[inline(always)]
    fn poll(
        &self,
        state: &mut Self::State,
        mut next: Beneath<'_, S, R, T>,
        cx: &mut Context<'_>,
        polled: &mut Polled<S, R>,
    ) {
        if state.waiting.is_some() {
            state.poll_wait(self, next.reborrow(), cx);
        }
        let entered = state.pass.as_mut().map(L::enter);
        next.poll(cx, polled);
        drop(entered);
        if let (Poll::Ready(result), Some(pass)) = (polled, &mut state.pass) {
            self.finish(pass, result);
            self.release(pass);
            state.pass = None;
        }
    }

    #[inline(always)]
    fn end(&self, state: &mut Self::State, mut next: Beneath<'_, S, R, T>) {
        // The call ends before its pass is free, even if dropping it panics.
        let _leave = Defer(|| {
            if state.pass.is_some() || state.waiting.is_some() {
                state.leave(self);
            }
        });
        next.end();
    }
}

impl<L: Admit, S: Inner<R>, R> Standing<L, S, R> {
    #[inline(never)]
    fn leave(&mut self, layer: &L) {
        self.waiting = None;
        if let Some(mut pass) = self.pass.take() {
            layer.release(&mut pass);
        }
    }

    #[inline(never)]
    fn poll_wait<T: Stack<S, R>>(
        &mut self,
        layer: &L,
        mut next: Beneath<'_, S, R, T>,
        cx: &mut Context<'_>,
    ) {
        let Some(waiting) = &mut self.waiting else { return };
        let Poll::Ready(admitted) = layer.poll_wait(&mut waiting.0, cx) else { return };
        let admitted = admitted.map(|pass| self.pass.insert(pass));
        let Some((wait, mut inner, request)) = self.waiting.take().map(|it| *it) else { return };
        drop(wait);
        match admitted.map(L::enter) {
            Ok(_entered) => next.send(&mut inner, request),
            Err(error) => next.call.set(Dispatch::failed(error)),
        }
    }
}

impl<L: Admit, S, R> Default for Standing<L, S, R> {
    #[inline(always)]
    fn default() -> Self {
        Self { pass: None, waiting: None }
    }
}

impl<L: Admit, S, R> fmt::Debug for Standing<L, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Standing").finish_non_exhaustive()
    }
}
