//! A pipeline from one of its layers on, as a stack.
//!
//! Each stage is a wrapper around the next, and the last around the pipeline's layers. So a call
//! holds one reference for them all, and a stage lends itself to the one above for nothing.

use std::task::{Context, Poll};

use seawall_core::{
    AnswerOf, Boxed, Error, Inner, Shared,
    wrap::{Flight, Stack},
};
use tower_layer::Layer;
use tower_service::Service;

use super::Layers;

pub(crate) trait Wrappable<R>: Inner<R, Future: Send> + Send + 'static {}

impl<S: Inner<R, Future: Send> + Send + 'static, R> Wrappable<R> for S {}

/// A place in the order of layers.
pub(crate) trait Stage: Clone {
    fn new(layers: Shared<Layers>) -> Self;

    fn layers(&self) -> &Shared<Layers>;
}

impl Stage for Shared<Layers> {
    #[inline(always)]
    fn new(layers: Self) -> Self {
        layers
    }

    #[inline(always)]
    fn layers(&self) -> &Self {
        self
    }
}

/// Defines stages. A `usual` layer is called by reference. A `rare` one is called as a service and
/// its future boxed, so that it adds nothing to the size of calls without it.
macro_rules! stages {
    ($($(#[$doc:meta])* $stage:ident $(: $kind:ident $field:ident $layer:ty)? => $next:ty,)*) => {$(
        $(#[$doc])*
        #[derive(Clone)]
        pub(crate) struct $stage($next);

        impl Stage for $stage {
            #[inline(always)]
            fn new(layers: Shared<Layers>) -> Self {
                Self(Stage::new(layers))
            }

            #[inline(always)]
            fn layers(&self) -> &Shared<Layers> {
                self.0.layers()
            }
        }

        stages!(@stack $stage $($kind $field $layer)? => $next);
    )*};
    (@stack $stage:ident => $next:ty) => {};
    (@stack $stage:ident $kind:ident $field:ident $layer:ty => $next:ty) => {
        impl<S: Wrappable<R>, R: Replay + Send + 'static> Stack<S, R> for $stage
        where
            $next: Stack<S, R, State: Send>,
        {
            stages!(@$kind $field $layer => $next);
        }
    };
    (@usual $field:ident $layer:ty => $next:ty) => {
        type State = (<$layer as Wrap<S, R, $next>>::State, <$next as Stack<S, R>>::State);

        #[inline]
        fn call(&self, (own, state): &mut Self::State, inner: &mut S, request: Outgoing<'_, R>) -> Dispatch<S, R> {
            let next = Onward { stack: &self.0, state, inner };
            match &self.layers().$field {
                Some(layer) => Wrap::call(layer, own, next, request),
                None => next.send(request),
            }
        }

        #[inline]
        fn poll(
            &self,
            (own, state): &mut Self::State,
            call: Pin<&mut Dispatch<S, R>>,
            cx: &mut Context<'_>,
            polled: &mut Polled<S, R>,
        ) {
            let mut next = Beneath { stack: &self.0, state, call };
            match &self.layers().$field {
                Some(layer) => Wrap::poll(layer, own, next, cx, polled),
                None => next.poll(cx, polled),
            }
        }

        #[inline]
        fn end(&self, (own, state): &mut Self::State, call: Pin<&mut Dispatch<S, R>>) {
            let mut next = Beneath { stack: &self.0, state, call };
            match &self.layers().$field {
                Some(layer) => Wrap::end(layer, own, next),
                None => next.end(),
            }
        }
    };
    (@rare $field:ident $layer:ty => $next:ty) => {
        stages!(@stateless R => $next);

        #[inline(always)]
        fn call(&self, state: &mut Self::State, inner: &mut S, request: Outgoing<'_, R>) -> Dispatch<S, R> {
            match &self.layers().$field {
                None => self.0.call(state, inner, request),
                Some(layer) => Dispatch::boxed(Rest::new(self.0.clone(), inner).call_under(layer, request.take())),
            }
        }
    };
    // For a stage that either passes a call on or makes it in a box.
    (@stateless $request:ty => $next:ty) => {
        stages!(@through $request, $next, |this| this.0);
    };
    // For a stage with no layers beneath it.
    (@last $request:ty) => {
        stages!(@through $request, (), |_this| ());
    };
    (@through $request:ty, $next:ty, |$this:ident| $stack:expr) => {
        type State = <$next as Stack<S, $request>>::State;

        #[inline(always)]
        fn poll(
            &self,
            state: &mut Self::State,
            call: Pin<&mut Dispatch<S, $request>>,
            cx: &mut Context<'_>,
            polled: &mut Polled<S, $request>,
        ) {
            let $this = self;
            $stack.poll(state, call, cx, polled);
        }

        #[inline(always)]
        fn end(&self, state: &mut Self::State, call: Pin<&mut Dispatch<S, $request>>) {
            let $this = self;
            $stack.end(state, call);
        }
    };
}

pub(super) use stages;

/// A pipeline from stage `T` on, as a service.
#[derive(Clone)]
pub(crate) struct Rest<T, S> {
    stack: T,
    inner: S,
}

impl<T, S: Clone> Rest<T, S> {
    #[inline]
    pub(super) fn new(stack: T, inner: &S) -> Self {
        Self { stack, inner: inner.clone() }
    }

    /// Makes one call through `layer` and then this.
    #[inline(never)]
    pub(super) fn call_under<L, R>(self, layer: &L, request: R) -> Boxed<S, R>
    where
        S: Inner<R>,
        L: Layer<
                Self,
                Service: Service<
                    R,
                    Response = AnswerOf<S, R>,
                    Error = Error,
                    Future: Send + 'static,
                >,
            >,
    {
        // Seawall's layers are always ready.
        Box::pin(layer.layer(self).call(request))
    }
}

impl<T: Stack<S, R>, S: Inner<R>, R> Service<R> for Rest<T, S> {
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = Flight<S, R, T>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(never)]
    fn call(&mut self, request: R) -> Self::Future {
        Flight::start(self.stack.clone(), &mut self.inner, request)
    }
}
