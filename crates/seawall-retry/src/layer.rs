use std::task::{Context, Poll};

use seawall_core::{
    AnswerOf, Budget, Dispatch, Error, Hooks, Inner, KeyHash, Replay, Settings, Shared,
};
use tower_service::Service;

use crate::{
    ResponseFuture, RetryConfig,
    future::Retained,
    policy::{Policy, Terms},
};

/// Applies [`Retry`]. Clones share one budget. [`RetryConfig`] builds one with other settings.
#[derive(Clone, Debug)]
pub struct RetryLayer(pub(crate) Shared<Policy>);

impl RetryLayer {
    /// The tokens left in the budget, or in the emptiest one if there is one per key.
    pub fn tokens(&self) -> Option<u32> {
        self.0.budget.as_ref().map(Budget::fewest_tokens)
    }
}

impl Default for RetryLayer {
    fn default() -> Self {
        RetryConfig::default().assemble(&Hooks::default(), None)
    }
}

seawall_core::layer! {
    RetryLayer =>
    /// Sends a request again when it fails and that is safe.
    Retry
}

impl<S: Inner<R>, R: Replay> Service<R> for Retry<S> {
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = ResponseFuture<S, R>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: R) -> Self::Future {
        let policy = &self.layer.0;
        let is_wanted = request.overrides().is_none_or(|overrides| overrides.retry != Some(false));
        let retained = (is_wanted && policy.config.retries > 0).then(|| Retained {
            terms: Terms {
                idempotent: policy.config.assume_idempotent || request.is_idempotent(),
                key: policy.budget.as_ref().map_or(KeyHash::NONE, |budget| budget.key(&request)),
            },
            saved: request.save(policy.config.replay_limit.0),
            inner: self.inner.clone(),
            policy: policy.clone(),
            progress: None,
        });
        ResponseFuture::new(Dispatch::new(&mut self.inner, request), retained)
    }
}
