//! The names of pipelines, which may be spelled in any letter case.

use std::collections::{BTreeMap, BTreeSet};

use seawall_core::ConfigError;

use crate::PipelineConfig;

type Preset = fn() -> PipelineConfig;

pub(super) const PRESETS: [(&str, Preset); 4] = [
    ("standard", PipelineConfig::standard),
    ("hedged", PipelineConfig::hedged),
    ("api", PipelineConfig::api),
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

/// Does what [`named`] does for many names, without a search through all pipelines for each.
pub(super) struct Index<'a, T> {
    pipelines: &'a BTreeMap<String, T>,
    /// By their names in lower case, where `None` stands for several.
    folded: BTreeMap<String, Option<&'a String>>,
}

impl<'a, T> Index<'a, T> {
    pub(super) fn new(pipelines: &'a BTreeMap<String, T>) -> Self {
        let mut folded = BTreeMap::new();
        for name in pipelines.keys() {
            folded
                .entry(name.to_ascii_lowercase())
                .and_modify(|it| *it = None)
                .or_insert(Some(name));
        }
        Self { pipelines, folded }
    }

    pub(super) fn named(&self, path: &str, name: &str) -> Result<&'a str, ConfigError> {
        let only = self.folded.get(&name.to_ascii_lowercase()).copied().flatten();
        Ok(named(self.pipelines, path, only.map_or(name, String::as_str))?.0)
    }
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
