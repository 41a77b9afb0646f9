//! The signal that tells layers to start no more attempts or waits.

use std::{future::poll_fn, sync::Arc, task::Poll};

use crate::context::CancellationToken;

/// The tokens of a layer, its pipeline and its registry. Any one of them shuts the layer down.
#[derive(Clone)]
pub(crate) struct Shutdown(pub(super) Arc<[CancellationToken]>);

impl Shutdown {
    /// This takes a lock, so it is not for a call that succeeds at once.
    pub(crate) fn has_begun(&self) -> bool {
        self.0.iter().any(CancellationToken::is_cancelled)
    }

    /// Resolves once the shutdown has begun.
    pub(crate) async fn begun(self) {
        let mut waits: Vec<_> = self.0.iter().map(|token| Box::pin(token.cancelled())).collect();
        poll_fn(|cx| match waits.iter_mut().any(|wait| wait.as_mut().poll(cx).is_ready()) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }
}
