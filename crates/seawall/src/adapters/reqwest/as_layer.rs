//! Finds the layer behind whatever pointers a caller of `send_with` holds it by.

use std::{
    ops::{Deref, DerefMut},
    rc::Rc,
    sync::Arc,
};

use tower_layer::Layer;

use super::Transport;
use crate::HttpService;

/// A layer for [`send_with`](super::RequestBuilderExt::send_with), or a pointer to one: an `Arc`, a
/// `Box`, a `LazyLock`, axum's `State`, or several of those.
///
/// The compiler infers `Path`, which only keeps the implementations from overlapping.
#[diagnostic::on_unimplemented(
    message = "a request cannot be sent with `{Self}`",
    note = "`send_with` takes a `Pipeline`, a layer or a `ServiceBuilder`, or a pointer to one"
)]
pub trait AsLayer<Path> {
    /// What the layer makes of a [`Transport`].
    type Service: HttpService<reqwest::Body>;

    /// Applies the layer.
    fn wrap(&self, transport: Transport) -> Self::Service;
}

impl<L: Layer<Transport, Service: HttpService<reqwest::Body>>> AsLayer<()> for L {
    type Service = L::Service;

    #[inline]
    fn wrap(&self, transport: Transport) -> L::Service {
        self.layer(transport)
    }
}

/// The path through a pointer that shares a layer.
#[derive(Debug)]
pub struct Shared;

/// The path through a pointer that owns a layer.
#[derive(Debug)]
pub struct Owned;

macro_rules! pointers {
    ($([$($generics:tt)*] $pointer:ty: $path:ty;)*) => {$(
        impl<L, $($generics)*> AsLayer<($path,)> for $pointer
        where
            L: Layer<Transport, Service: HttpService<reqwest::Body>>,
        {
            type Service = L::Service;

            #[inline]
            fn wrap(&self, transport: Transport) -> L::Service {
                L::layer(self, transport)
            }
        }
    )*};
}

// A reference to a layer is a layer already. With `Deref` here it would have two paths, and the
// compiler could not choose.
pointers! {
    [] Arc<L>: Shared;
    [] Rc<L>: Shared;
    [P: DerefMut<Target = L>] P: Owned;
}

impl<P: Deref<Target: AsLayer<(Path,)>>, Path> AsLayer<((Path,),)> for P {
    type Service = <P::Target as AsLayer<(Path,)>>::Service;

    #[inline]
    fn wrap(&self, transport: Transport) -> Self::Service {
        P::Target::wrap(self, transport)
    }
}
