//! Calls layers by reference, so that a stack of them costs little more than one.
//!
//! Nested tower services each clone their layer into their future, and each move the request, the
//! future and the response once more. Here a layer keeps only its own state for a call, and is lent
//! everything else. A layer's own service is a stack of one.

use std::{
    fmt,
    marker::PhantomData,
    mem,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use pin_project_lite::pin_project;

use crate::{AnswerOf, Dispatch, Error, Inner, Outgoing};

/// What a poll of a call to `S` gives.
pub type Polled<S, R> = Poll<Result<AnswerOf<S, R>, Error>>;

/// Puts `value` in a place that holds nothing to drop. An assignment would first build the value
/// elsewhere, and then look at what it replaces.
#[doc(hidden)]
#[inline(always)]
pub fn fill<T>(empty: &mut T, value: T) {
    mem::forget(mem::replace(empty, value));
}

/// A layer's part in a call to `S`, with the layers `T` between the two.
pub trait Wrap<S: Inner<R>, R, T: Stack<S, R>> {
    /// What it keeps for one call. The default stands for no call.
    type State: Default;

    /// Starts a call.
    fn call(
        &self,
        state: &mut Self::State,
        next: Onward<'_, S, R, T>,
        request: Outgoing<'_, R>,
    ) -> Dispatch<S, R>;

    /// Polls the call. `polled` comes in pending.
    fn poll(
        &self,
        state: &mut Self::State,
        next: Beneath<'_, S, R, T>,
        cx: &mut Context<'_>,
        polled: &mut Polled<S, R>,
    );

    /// Ends the call, finished or not, and leaves `state` at its default.
    fn end(&self, state: &mut Self::State, next: Beneath<'_, S, R, T>);
}

/// Layers, one inside another. The methods are those of [`Wrap`].
pub trait Stack<S: Inner<R>, R>: Clone {
    /// What the layers keep for one call.
    type State: Default;

    /// Starts a call.
    fn call(
        &self,
        state: &mut Self::State,
        inner: &mut S,
        request: Outgoing<'_, R>,
    ) -> Dispatch<S, R>;

    /// Polls the call.
    fn poll(
        &self,
        state: &mut Self::State,
        call: Pin<&mut Dispatch<S, R>>,
        cx: &mut Context<'_>,
        polled: &mut Polled<S, R>,
    );

    /// Ends the call.
    fn end(&self, state: &mut Self::State, call: Pin<&mut Dispatch<S, R>>);
}

/// A stack with no layers, which calls the service itself.
pub trait Direct: Clone {}

impl Direct for () {}

impl<S: Inner<R>, R, T: Direct> Stack<S, R> for T {
    type State = ();

    #[inline(always)]
    fn call(&self, (): &mut (), inner: &mut S, request: Outgoing<'_, R>) -> Dispatch<S, R> {
        Dispatch::send(inner, request)
    }

    #[inline(always)]
    fn poll(
        &self,
        (): &mut (),
        call: Pin<&mut Dispatch<S, R>>,
        cx: &mut Context<'_>,
        polled: &mut Polled<S, R>,
    ) {
        call.poll_into(cx, polled);
    }

    #[inline(always)]
    fn end(&self, (): &mut (), mut call: Pin<&mut Dispatch<S, R>>) {
        call.set(Dispatch::idle());
    }
}

/// What is beneath a layer when a call starts.
pub struct Onward<'a, S: Inner<R>, R, T: Stack<S, R>> {
    /// The layers.
    pub stack: &'a T,
    /// Their state for this call.
    pub state: &'a mut T::State,
    /// The service beneath them.
    pub inner: &'a mut S,
}

impl<S: Inner<R>, R, T: Stack<S, R>> Onward<'_, S, R, T> {
    /// Passes the call on.
    #[inline(always)]
    pub fn send(self, request: Outgoing<'_, R>) -> Dispatch<S, R> {
        self.stack.call(self.state, self.inner, request)
    }
}

/// What is beneath a layer once a call has started.
pub struct Beneath<'a, S: Inner<R>, R, T: Stack<S, R>> {
    /// The layers.
    pub stack: &'a T,
    /// Their state for this call.
    pub state: &'a mut T::State,
    /// The call to the service beneath them.
    pub call: Pin<&'a mut Dispatch<S, R>>,
}

impl<S: Inner<R>, R, T: Stack<S, R>> Beneath<'_, S, R, T> {
    /// The same, to give away for a while.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Beneath<'_, S, R, T> {
        Beneath { stack: self.stack, state: self.state, call: self.call.as_mut() }
    }

    /// Polls the call. With none in progress, `polled` stays pending.
    #[inline(always)]
    pub fn poll(&mut self, cx: &mut Context<'_>, polled: &mut Polled<S, R>) {
        self.stack.poll(self.state, self.call.as_mut(), cx, polled);
    }

    /// Ends the call.
    #[inline(always)]
    pub fn end(&mut self) {
        self.stack.end(self.state, self.call.as_mut());
    }

    /// Makes a call, if none was made or the last has been [ended](Self::end).
    pub fn send(&mut self, inner: &mut S, request: R) {
        self.call.set(Outgoing::lend(request, |it| self.stack.call(self.state, inner, it)));
    }
}

/// A stack of one layer.
#[derive(Clone, Debug)]
pub struct Alone<L>(pub L);

impl<S: Inner<R>, R, L: Wrap<S, R, ()> + Clone> Stack<S, R> for Alone<L> {
    type State = L::State;

    #[inline(always)]
    fn call(
        &self,
        state: &mut L::State,
        inner: &mut S,
        request: Outgoing<'_, R>,
    ) -> Dispatch<S, R> {
        self.0.call(state, Onward { stack: &(), state: &mut (), inner }, request)
    }

    #[inline(always)]
    fn poll(
        &self,
        state: &mut L::State,
        call: Pin<&mut Dispatch<S, R>>,
        cx: &mut Context<'_>,
        polled: &mut Polled<S, R>,
    ) {
        self.0.poll(state, Beneath { stack: &(), state: &mut (), call }, cx, polled);
    }

    #[inline(always)]
    fn end(&self, state: &mut L::State, call: Pin<&mut Dispatch<S, R>>) {
        self.0.end(state, Beneath { stack: &(), state: &mut (), call });
    }
}

pin_project! {
    /// The future of a call through the layers `T` to `S`.
    ///
    /// The state is a parameter so that rustc can tell that this is `Send` without looking at `S`'s
    /// error, which it fails to do for a `BoxError` in a spawned task.
    pub struct Flight<S: Inner<R>, R, T: Stack<S, R, State = U>, U = <T as Stack<S, R>>::State> {
        #[pin]
        call: Dispatch<S, R>,
        state: U,
        stack: T,
    }

    impl<S: Inner<R>, R, T: Stack<S, R, State = U>, U> PinnedDrop for Flight<S, R, T, U> {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            this.stack.end(this.state, this.call);
        }
    }
}

impl<S: Inner<R>, R, T: Stack<S, R>> Flight<S, R, T> {
    /// Starts a call.
    #[inline(always)]
    pub fn start(stack: T, inner: &mut S, request: R) -> Self {
        Outgoing::lend(
            request,
            #[inline(always)]
            |request| Self::start_lent(stack, inner, request),
        )
    }

    /// As [`start`](Self::start). Lending the request before making `stack` saves a copy of it.
    #[doc(hidden)]
    #[inline(always)]
    pub fn start_lent(stack: T, inner: &mut S, request: Outgoing<'_, R>) -> Self {
        let mut state = T::State::default();
        let starting = Starting::<S, R, T>(&stack, &mut state, PhantomData);
        let call = stack.call(starting.1, inner, request);
        mem::forget(starting);
        Self { call, state, stack }
    }
}

/// Gives the layers' permits back if the inner service panics when it is called.
struct Starting<'a, S: Inner<R>, R, T: Stack<S, R>>(&'a T, &'a mut T::State, PhantomData<(S, R)>);

impl<S: Inner<R>, R, T: Stack<S, R>> Drop for Starting<'_, S, R, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.end(&mut mem::take(self.1), pin!(Dispatch::idle()));
    }
}

impl<S: Inner<R>, R, T: Stack<S, R>> Future for Flight<S, R, T> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<S, R> {
        let (this, mut polled) = (self.project(), Poll::Pending);
        this.stack.poll(this.state, this.call, cx, &mut polled);
        // A pending result is then not copied.
        if polled.is_pending() { Poll::Pending } else { polled }
    }
}

macro_rules! opaque {
    ($($name:ident $(<$life:lifetime>)?),*) => {$(
        impl<S: Inner<R>, R, T: Stack<S, R>> fmt::Debug for $name<$($life,)? S, R, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque!(Onward<'_>, Beneath<'_>, Flight);
