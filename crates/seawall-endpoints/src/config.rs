use std::time::Duration;

use seawall_core::{ConfigError, Hooks, Settings, config::require};

use crate::{Endpoint, EndpointsLayer, list::List};

seawall_core::choices! {
    serde if feature = "serde";
    /// How an attempt's endpoint is chosen.
    pub enum Choose {
        /// For replicas: the one that is likeliest to answer well and soon.
        Balanced = "balanced",
        /// For mirrors and providers: the first that works.
        Ordered = "ordered",
    }
}

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of an [`EndpointsLayer`]. Start from [`balanced`](Self::balanced) or
    /// [`ordered`](Self::ordered).
    pub struct EndpointsConfig {
        /// The endpoints, from 1 to 10,000 of them.
        urls: Vec<Endpoint> = Vec::new(),
        /// How an attempt's endpoint is chosen.
        choose: Choose = Choose::Balanced,
        /// How long an endpoint may leave a call unanswered before it counts as down, and a read is
        /// also sent to another. If not set, this follows the latency of the call's route.
        patience: Option<Duration> = None,
    }
    code { hooks: Hooks, }
}

seawall_core::hooks!(EndpointsConfig => EndpointsLayer);

impl EndpointsConfig {
    /// Replicas of one service, among which calls are balanced.
    pub fn balanced(replicas: impl IntoIterator<Item: Into<Endpoint>>) -> Self {
        Self { urls: replicas.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Mirrors or providers, of which calls go to the first that works.
    pub fn ordered(endpoints: impl IntoIterator<Item: Into<Endpoint>>) -> Self {
        Self::balanced(endpoints).choose(Choose::Ordered)
    }

    #[inline]
    pub(crate) fn is_ordered(&self) -> bool {
        self.choose == Choose::Ordered
    }
}

impl Settings for EndpointsConfig {
    type Layer = EndpointsLayer;

    fn validate(&self) -> Result<(), ConfigError> {
        require(self.patience != Some(Duration::ZERO), "patience", "must be above zero")?;
        List::new(&self.urls, &List::default()).map(drop)
    }

    fn assemble(self, pipeline: &Hooks, previous: Option<&EndpointsLayer>) -> EndpointsLayer {
        let observer = self.hooks.observer("endpoints", pipeline);
        EndpointsLayer::assemble(self, observer, previous)
    }
}
