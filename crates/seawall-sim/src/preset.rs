use std::fmt;

use seawall::{EndpointsConfig, Pipeline, PipelineConfig};

use crate::Scenario;

/// The preset of Seawall's that a [`Scenario`](crate::Scenario) is meant for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// [`Pipeline::standard`].
    #[default]
    Standard,
    /// [`Pipeline::hedged`].
    Hedged,
    /// [`Pipeline::server`].
    Server,
    /// [`Pipeline::api`], told that the upstream has not acted on a request which gets 429 or 503.
    Api,
}

impl Preset {
    /// Every preset.
    pub const ALL: &[Self] = &[Self::Standard, Self::Hedged, Self::Server, Self::Api];

    /// A new pipeline, which shares its state with no other.
    pub fn build(self) -> Pipeline {
        self.config().build().expect("a preset is valid")
    }

    /// As [`build`](Self::build), with the [endpoints](Scenario::endpoints) of `scenario` if it has
    /// several.
    pub fn build_for(self, scenario: &Scenario) -> Pipeline {
        let endpoints = match scenario.endpoints() {
            urls if urls.len() < 2 => None,
            urls if scenario.is_ordered => Some(EndpointsConfig::ordered(urls)),
            urls => Some(EndpointsConfig::balanced(urls)),
        };
        self.config().endpoints(endpoints).build().expect("nodes have distinct, valid URLs")
    }

    fn config(self) -> PipelineConfig {
        let config = match self {
            Self::Standard => PipelineConfig::standard(),
            Self::Hedged => PipelineConfig::hedged(),
            Self::Server => PipelineConfig::server(),
            Self::Api => PipelineConfig::api().edit_retry(|retry| retry.not_processed([429, 503])),
        };
        config.name(self.to_string())
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Standard => "standard",
            Self::Hedged => "hedged",
            Self::Server => "server",
            Self::Api => "api",
        })
    }
}
