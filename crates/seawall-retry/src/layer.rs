use seawall_core::{Budget, Hooks, Inner, KeyHash, Onward, Replay, Settings, Shared, Wrap};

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
    wraps RetryLayer =>
    /// Sends a request again when it fails and that is safe.
    Retry
}

impl<S: Inner<R>, R: Replay> Wrap<S, R> for RetryLayer {
    type Future = ResponseFuture<S, R>;

    #[inline(always)]
    fn wrap(
        layer: Option<&Self>,
        next: impl Onward<R, Service = S>,
        mut request: R,
    ) -> Self::Future {
        let retained = match layer {
            Some(Self(policy)) if policy.config.retries > 0 && !request.is_sent_once() => {
                Some(Retained {
                    terms: Terms {
                        idempotent: policy.config.assume_idempotent || request.is_idempotent(),
                        key: policy
                            .budget
                            .as_ref()
                            .map_or(KeyHash::NONE, |budget| budget.key(&request)),
                    },
                    saved: request.save(policy.config.replay_limit.0),
                    inner: next.service(),
                    policy: policy.clone(),
                    progress: None,
                })
            }
            _ => None,
        };
        ResponseFuture::new(next.dispatch(request), retained)
    }
}
