//! Named pipelines and routes, as a file spells them.

mod env;
mod hints;
mod names;
mod resolve;
mod schema;
mod tree;

use std::{collections::BTreeMap, fmt, path::Path, str::FromStr};

use seawall_core::ConfigError;
use serde::{Deserialize, Deserializer};
use toml::Table;

pub(crate) use self::{names::named, resolve::Resolved};

/// Named pipelines and routes, from which a [`Registry`](crate::Registry) is built.
///
/// Parse it from TOML, or make it a field of your own settings in any format that serde reads. The
/// settings are checked when the registry is built, once the environment has had its say.
#[derive(Clone, Default)]
pub struct Config {
    tree: Table,
    file: Option<String>,
}

/// The top level of a [`Config`].
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sections {
    pipelines: BTreeMap<String, Table>,
    routes: BTreeMap<String, String>,
    redis: Option<toml::Value>,
}

impl Config {
    /// Reads a TOML file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::of_file(path.as_ref(), &read(path.as_ref())?)
    }

    pub(crate) fn of_file(path: &Path, text: &str) -> Result<Self, ConfigError> {
        let config = Self::from_str(text).map_err(|error| error.in_file(path.display()))?;
        Ok(Self { file: Some(path.display().to_string()), ..config })
    }

    /// Names the file in `error`.
    pub(crate) fn blame(&self, error: ConfigError) -> ConfigError {
        self.file.iter().fold(error, ConfigError::in_file)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tree.is_empty()
    }
}

pub(crate) fn read(path: &Path) -> Result<String, ConfigError> {
    std::fs::read_to_string(path)
        .map_err(|error| ConfigError::new("", error.to_string()).in_file(path.display()))
}

/// Parses TOML.
impl FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        // The parser's own report quotes the line, which may hold a password.
        let tree = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let (line, last) = before.split('\n').enumerate().last().unwrap_or_default();
            let place = format!("line {}, column {}", line + 1, last.chars().count() + 1);
            ConfigError::new(place, error.message())
        })?;
        Ok(Self { tree, file: None })
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Table::deserialize(deserializer).map(|tree| Self { tree, file: None })
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("file", &self.file).finish_non_exhaustive()
    }
}
