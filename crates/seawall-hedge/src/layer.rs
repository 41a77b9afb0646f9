use std::{
    task::{Context, Poll},
    time::Duration,
};

use seawall_core::{AnswerOf, Budget, Dispatch, Error, Hooks, Inner, Replay, Settings, Shared};
use tower_service::Service;

use crate::{HedgeConfig, ResponseFuture, future::Retained, latency::Latencies, policy::Policy};

/// Applies [`Hedge`]. Clones share their budget and their measurements.
#[derive(Clone, Debug)]
pub struct HedgeLayer(pub(crate) Shared<Policy>);

/// The live figures of a [`HedgeLayer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct HedgeSnapshot {
    /// The delay before a hedge; the longest, if it is measured for several keys.
    pub delay: Duration,
    /// The tokens left in the budget; in the emptiest, if there is one for each key.
    pub tokens: Option<u32>,
}

impl HedgeLayer {
    /// The live figures.
    pub fn snapshot(&self) -> HedgeSnapshot {
        let Policy { config, budget, latencies, .. } = &*self.0;
        let measured = || latencies.states().filter_map(Latencies::percentile).max();
        HedgeSnapshot {
            delay: config.delay.or_else(measured).unwrap_or(config.initial_delay),
            tokens: budget.as_ref().map(Budget::fewest_tokens),
        }
    }
}

impl Default for HedgeLayer {
    fn default() -> Self {
        HedgeConfig::default().assemble(&Hooks::default(), None)
    }
}

seawall_core::layer! {
    HedgeLayer =>
    /// Sends a request again when it is slow or fails, and answers with the first success.
    Hedge
}

impl<S: Inner<R>, R: Replay> Service<R> for Hedge<S> {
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
        let retained = (policy.config.hedges > 0 && !request.is_sent_once())
            .then(|| Retained::new(policy.clone(), self.inner.clone(), &mut request));
        ResponseFuture::new(Dispatch::new(&mut self.inner, request), retained)
    }
}
