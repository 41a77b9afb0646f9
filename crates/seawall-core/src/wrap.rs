//! Lets a pipeline call its layers without cloning each into a service first.

use tower_service::Service;

use crate::{Dispatch, Inner};

/// What comes after a layer: a service, or the rest of a pipeline.
pub trait Onward<R> {
    /// The service that it stands for.
    type Service: Service<R>;

    /// Calls it.
    fn dispatch(self, request: R) -> Dispatch<Self::Service, R>;

    /// The service, to keep for a later call.
    fn service(&self) -> Self::Service;
}

impl<S: Inner<R>, R> Onward<R> for &mut S {
    type Service = S;

    #[inline(always)]
    fn dispatch(self, request: R) -> Dispatch<S, R> {
        Dispatch::new(self, request)
    }

    #[inline]
    fn service(&self) -> S {
        S::clone(self)
    }
}

/// A layer that can be called by reference. The layers of the standard pipeline are written this
/// way, and [`layer!`](crate::layer) makes their services from it.
pub trait Wrap<S, R> {
    /// The future of the call.
    type Future;

    /// Makes one call through `layer`, or with none, straight to `next`.
    fn wrap(layer: Option<&Self>, next: impl Onward<R, Service = S>, request: R) -> Self::Future;
}
