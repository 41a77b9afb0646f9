use std::task::{Context, Poll};

use seawall_core::{AnswerOf, Dispatch, Error, Inner};
use tower_service::Service;

/// The user's service at the bottom of a pipeline, with the response and error types of a layer.
#[derive(Clone)]
pub(super) struct Leaf<S>(pub(super) S);

impl<S: Inner<R>, R> Service<R> for Leaf<S> {
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = Dispatch<S, R>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        Dispatch::new(&mut self.0, request)
    }
}
