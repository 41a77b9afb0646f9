//! A layer that a pipeline may or may not have.
//!
//! This is tower's `option_layer`, but for its type. An `Either<Layered<S>, S>` names `S` twice, so
//! a dozen of them make a name that is thousands of times as long, and slow to compile.

use std::task::{Context, Poll};

use futures_util::future::Either;
use seawall_core::Error;
use tower_layer::Layer;
use tower_service::Service;

use super::pass_on::PassOn;

/// `S`, behind the layer `L` if the pipeline has it.
pub(super) enum Optional<L: Layer<S>, S> {
    On(L::Service),
    Off(S),
}

pub(super) struct OptionalLayer<'a, L>(&'a Option<L>);

pub(super) fn optional<L>(layer: &Option<L>) -> OptionalLayer<'_, L> {
    OptionalLayer(layer)
}

impl<L: Layer<S>, S> Layer<S> for OptionalLayer<'_, L> {
    type Service = Optional<L, S>;

    #[inline]
    fn layer(&self, inner: S) -> Self::Service {
        match self.0 {
            Some(layer) => Optional::On(layer.layer(inner)),
            None => Optional::Off(inner),
        }
    }
}

impl<L: Layer<S, Service: Clone>, S: Clone> Clone for Optional<L, S> {
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Self::On(service) => Self::On(service.clone()),
            Self::Off(service) => Self::Off(service.clone()),
        }
    }
}

impl<L, S, R> Service<R> for Optional<L, S>
where
    L: Layer<S, Service: Service<R, Response = S::Response, Error = Error>>,
    S: Service<R, Error = Error>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = PassOn<Self, Either<<L::Service as Service<R>>::Future, S::Future>>;

    /// Every service of a pipeline is always ready.
    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    // Out of line, the inner future is made in its place in this one, and is not copied there.
    #[inline(never)]
    fn call(&mut self, request: R) -> Self::Future {
        match self {
            Self::On(service) => PassOn::new(Either::Left(service.call(request))),
            Self::Off(service) => PassOn::new(Either::Right(service.call(request))),
        }
    }
}
