//! Calls a pipeline's layers one inside another, without making a service of each.
//!
//! Building a tower stack for every call would clone each layer and the user's service. Here a layer
//! borrows the rest of the pipeline, and makes a service of it only to wait or to try again.

use std::{
    marker::PhantomData,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use seawall_core::{AnswerOf, Dispatch, Error, Inner, Onward, Shared};
use tower_layer::Layer;
use tower_service::Service;

use super::Layers;

pub(crate) trait Wrappable<R>: Inner<R, Future: Send> + Send + 'static {}

impl<S: Inner<R, Future: Send> + Send + 'static, R> Wrappable<R> for S {}

pub(crate) type Boxed<S, R> = BoxFuture<'static, Result<AnswerOf<S, R>, Error>>;

/// A place in the order of layers.
pub(crate) trait Stage<S: Inner<R>, R>: 'static {
    type Future: Future<Output = Result<AnswerOf<S, R>, Error>> + Send + 'static;

    /// Calls the layers from this place on, and then `inner`.
    fn call(layers: &Shared<Layers>, inner: &mut S, request: R) -> Self::Future;
}

/// Defines stages for any kind of call. The future of a `rare` layer is boxed, so that it adds
/// nothing to the size of those of pipelines without it.
macro_rules! stages {
    ($($stage:ident: $kind:ident $field:ident $layer:ty => $next:ident,)*) => {$(
        pub(crate) enum $stage {}

        impl<S: Wrappable<R>, R: Replay + Send + 'static> Stage<S, R> for $stage
        where
            Bottom: Stage<S, R>,
        {
            stages!(@$kind $field $layer => $next);
        }
    )*};
    (@usual $field:ident $layer:ty => $next:ident) => {
        type Future = <$layer as Wrap<Rest<$next, S>, R>>::Future;

        #[inline(always)]
        fn call(layers: &Shared<Layers>, inner: &mut S, request: R) -> Self::Future {
            Wrap::wrap(layers.$field.as_ref(), Lent::<$next, S>::new(layers, inner), request)
        }
    };
    (@rare $field:ident $layer:ty => $next:ident) => {
        type Future = Either<<$next as Stage<S, R>>::Future, Boxed<S, R>>;

        #[inline(always)]
        fn call(layers: &Shared<Layers>, inner: &mut S, request: R) -> Self::Future {
            match &layers.$field {
                None => Either::Left($next::call(layers, inner, request)),
                Some(layer) => Either::Right(Rest::<$next, S>::new(layers, inner).call_under(layer, request)),
            }
        }
    };
}

pub(super) use stages;

/// A pipeline from stage `T` on, borrowed.
pub(super) struct Lent<'a, T, S> {
    layers: &'a Shared<Layers>,
    inner: &'a mut S,
    stage: PhantomData<fn() -> T>,
}

impl<'a, T, S> Lent<'a, T, S> {
    #[inline(always)]
    pub(super) fn new(layers: &'a Shared<Layers>, inner: &'a mut S) -> Self {
        Self { layers, inner, stage: PhantomData }
    }
}

impl<T: Stage<S, R>, S: Inner<R>, R> Onward<R> for Lent<'_, T, S> {
    type Service = Rest<T, S>;

    #[inline(always)]
    fn dispatch(self, request: R) -> Dispatch<Rest<T, S>, R> {
        Dispatch::called(T::call(self.layers, self.inner, request))
    }

    #[inline]
    fn service(&self) -> Rest<T, S> {
        Rest::new(self.layers, self.inner)
    }
}

/// A pipeline from stage `T` on, as a service.
pub(crate) struct Rest<T, S> {
    layers: Shared<Layers>,
    inner: S,
    stage: PhantomData<fn() -> T>,
}

impl<T, S: Clone> Rest<T, S> {
    #[inline]
    pub(super) fn new(layers: &Shared<Layers>, inner: &S) -> Self {
        Self { layers: layers.clone(), inner: inner.clone(), stage: PhantomData }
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

impl<T, S: Clone> Clone for Rest<T, S> {
    fn clone(&self) -> Self {
        Self::new(&self.layers, &self.inner)
    }
}

impl<T: Stage<S, R>, S: Inner<R>, R> Service<R> for Rest<T, S> {
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = T::Future;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(never)]
    fn call(&mut self, request: R) -> T::Future {
        T::call(&self.layers, &mut self.inner, request)
    }
}
