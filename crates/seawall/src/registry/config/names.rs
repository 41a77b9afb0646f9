//! The names of pipelines, which may be spelled in any letter case.

use std::collections::{BTreeMap, BTreeSet};

use seawall_core::ConfigError;

use crate::PipelineConfig;

type Preset = fn() -> PipelineConfig;

pub(super) const PRESETS: [(&str, Preset); 3] = [
    ("standard", PipelineConfig::standard),
    ("hedged", PipelineConfig::hedged),
    ("server", PipelineConfig::server),
];

pub(super) fn preset(name: &str) -> Option<PipelineConfig> {
    let found = PRESETS.iter().find(|(preset, _)| preset.eq_ignore_ascii_case(name));
    found.map(|(_, config)| config())
}

/// The pipeline that the setting at `path` names: exactly, or else the only one in another case.
pub(crate) fn named<'a, T>(
    pipelines: &'a BTreeMap<String, T>,
    path: &str,
    name: &str,
) -> Result<(&'a String, &'a T), ConfigError> {
    let mut alike = pipelines.iter().filter(|(known, _)| known.eq_ignore_ascii_case(name));
    let found = pipelines.get_key_value(name).or_else(|| alike.next().xor(alike.next()));
    found.ok_or_else(|| unknown_pipeline(path, name, pipelines.keys()))
}

pub(super) fn unknown_pipeline<'a>(
    path: &str,
    name: &str,
    known: impl Iterator<Item = &'a String>,
) -> ConfigError {
    let known: BTreeSet<_> =
        known.map(String::as_str).chain(PRESETS.map(|(name, _)| name)).collect();
    let known = Vec::from_iter(known);
    ConfigError::new(path, format!("no pipeline is named {name:?}; expected one of {known:?}"))
}
