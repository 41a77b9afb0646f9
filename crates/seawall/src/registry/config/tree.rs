//! Settings before they have types.

use seawall_core::ConfigError;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::pipeline::LAYERS;

/// Gives `value` its type, or the path of the key that does not fit.
pub(super) fn typed<T: DeserializeOwned>(value: impl Into<Value>) -> Result<T, ConfigError> {
    serde_path_to_error::deserialize(value.into()).map_err(|error| {
        let path = error.path().to_string();
        ConfigError::new(path.trim_start_matches('.'), error.inner().message().trim_end())
    })
}

/// Lays `over` on `base`, key by key.
pub(super) fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => merge(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// Spells out the shorthands in every pipeline, so that they merge like the tables they stand for.
pub(super) fn expand(tree: &mut Table) {
    let pipelines = tree.get_mut("pipelines").and_then(Value::as_table_mut).into_iter().flatten();
    for (key, value) in pipelines.filter_map(|(_, pipeline)| pipeline.as_table_mut()).flatten() {
        match value {
            Value::Boolean(true) if LAYERS.contains(&key.as_str()) => *value = Table::new().into(),
            Value::Boolean(_) | Value::Table(_) => {}
            _ if key == "endpoints" => *value = nest("urls", value.clone()).into(),
            _ if is_timeout(key) => *value = nest("duration", value.clone()).into(),
            _ => {}
        }
        // One text with commas is easier to put in an environment variable.
        if let Some(urls) = value.get_mut("urls").filter(|_| key == "endpoints")
            && let Some(text) = urls.as_str()
        {
            *urls = text.split(',').collect::<Vec<_>>().into();
        }
    }
}

pub(super) fn is_timeout(layer: &str) -> bool {
    matches!(layer, "timeout" | "attempt_timeout")
}

pub(super) fn nest(key: &str, value: Value) -> Table {
    Table::from_iter([(key.to_owned(), value)])
}
