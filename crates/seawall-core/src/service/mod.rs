//! The parts from which each layer's `Service` is written.

pub mod admit;
mod dispatch;
mod supervise;

pub use self::dispatch::{AnswerOf, Deferred, Dispatch, Inner};

/// Implements `Layer` for `$layer`, and defines its service as `$service<S> { layer, inner }`.
///
/// All state is in the layer value, because axum applies a layer afresh for every connection.
#[macro_export]
macro_rules! layer {
    ($layer:ident => $(#[doc = $doc:literal])* $service:ident) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug)]
        pub struct $service<S> {
            pub(crate) layer: $layer,
            pub(crate) inner: S,
        }

        impl<S> $crate::__private::tower_layer::Layer<S> for $layer {
            type Service = $service<S>;

            #[inline]
            fn layer(&self, inner: S) -> $service<S> {
                $service { layer: self.clone(), inner }
            }
        }
    };
}
