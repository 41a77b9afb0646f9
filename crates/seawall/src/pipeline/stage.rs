//! A pipeline from one of its layers on, as a stack.
//!
//! Each stage is a wrapper around the next, and the last around the pipeline's layers. So a call
//! holds one reference for them all, and a stage lends itself to the one above for nothing.

use futures_util::future::BoxFuture;
use seawall_core::{
    Error, Inner, Shared,
    wrap::{Direct, Flight, Stack},
};
use tower::{service_fn, util::ServiceFn};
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

/// The last stage, with nothing more to do than call the user's service.
#[derive(Clone)]
pub(crate) struct End(Shared<Layers>);

impl Stage for End {
    #[inline(always)]
    fn new(layers: Shared<Layers>) -> Self {
        Self(layers)
    }

    #[inline(always)]
    fn layers(&self) -> &Shared<Layers> {
        &self.0
    }
}

impl Direct for End {}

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
                Some(layer) => Dispatch::boxed(under(layer, rest(self.0.clone(), inner), request.take())),
            }
        }
    };
    // For a stage that either passes a call on or makes it in a box.
    (@stateless $request:ty => $next:ty) => {
        type State = <$next as Stack<S, $request>>::State;

        #[inline(always)]
        fn poll(
            &self,
            state: &mut Self::State,
            call: Pin<&mut Dispatch<S, $request>>,
            cx: &mut Context<'_>,
            polled: &mut Polled<S, $request>,
        ) {
            self.0.poll(state, call, cx, polled);
        }

        #[inline(always)]
        fn end(&self, state: &mut Self::State, call: Pin<&mut Dispatch<S, $request>>) {
            self.0.end(state, call);
        }
    };
}

pub(super) use stages;

/// A pipeline from `stack` on, as a service.
pub(super) fn rest<S: Inner<R>, R, T: Stack<S, R>>(
    stack: T,
    inner: &S,
) -> ServiceFn<impl FnMut(R) -> Flight<S, R, T> + Clone + use<S, R, T>> {
    let mut inner = inner.clone();
    service_fn(move |request| Flight::start(stack.clone(), &mut inner, request))
}

/// Makes one call through `layer` and then `service`. Seawall's layers are always ready.
#[inline(never)]
pub(super) fn under<L, S, R, A>(
    layer: &L,
    service: S,
    request: R,
) -> BoxFuture<'static, Result<A, Error>>
where
    L: Layer<S, Service: Service<R, Response = A, Error = Error, Future: Send + 'static>>,
{
    Box::pin(layer.layer(service).call(request))
}
