use seawall_core::{Budget, Hooks, Settings, Shared};

use crate::{RetryConfig, policy::Policy};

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
