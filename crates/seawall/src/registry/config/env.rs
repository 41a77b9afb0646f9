//! Environment variables that override single values.

use seawall_core::ConfigError;
use toml::{Table, Value};

use super::{
    names::{preset, unknown_pipeline},
    tree,
};

const PREFIX: &str = "SEAWALL__";

/// The variables that were applied, each with the path that it set.
#[derive(Default)]
pub(super) struct Applied(Vec<(String, String)>);

impl Applied {
    /// Names in `error` the variable that set the setting, if one did.
    pub(super) fn blame(&self, error: ConfigError) -> ConfigError {
        let at = format!("{}.", error.path());
        let mut causes =
            self.0.iter().filter(|(_, set)| at.starts_with(set) || set.starts_with(&at));
        causes.next().iter().fold(error, |error, (variable, _)| error.in_file(variable))
    }
}

/// Applies variables such as `SEAWALL__PIPELINES__PAYMENTS__RETRY__RETRIES=5`.
pub(super) fn apply(base: &mut Table, env: &[(String, String)]) -> Result<Applied, ConfigError> {
    let mut applied = Applied::default();
    for (variable, text) in env {
        let Some(path) = variable.strip_prefix(PREFIX) else { continue };
        let mut keys: Vec<_> = path.split("__").map(str::to_ascii_lowercase).collect();
        if let [section, name, ..] = &mut keys[..]
            && section == "pipelines"
        {
            *name = pipeline(base, name).map_err(|error| error.in_file(variable))?;
        }
        let value = text.trim().parse().unwrap_or_else(|_| Value::from(text.as_str()));
        let nested = keys.iter().rfold(value, |value, key| tree::nest(key, value).into());
        if let Value::Table(mut over) = nested {
            tree::expand(&mut over);
            tree::merge(base, over);
        }
        applied.0.push((variable.clone(), keys.join(".") + "."));
    }
    Ok(applied)
}

/// The pipeline that a variable means. A variable's name has neither lower case nor punctuation.
fn pipeline(base: &mut Table, spelled: &str) -> Result<String, ConfigError> {
    let fold = |name: &str| name.to_lowercase().replace(|char: char| !char.is_alphanumeric(), "_");
    let known = base.get("pipelines").and_then(Value::as_table);
    let names = || known.into_iter().flat_map(Table::keys);
    match &names().filter(|name| fold(name) == fold(spelled)).collect::<Vec<_>>()[..] {
        [name] => Ok(name.to_string()),
        [] if preset(spelled).is_some() => {
            let extended = tree::nest(spelled, tree::nest("extends", spelled.into()).into());
            tree::merge(base, tree::nest("pipelines", extended.into()));
            Ok(spelled.to_owned())
        }
        [] => Err(unknown_pipeline("", spelled, names())),
        several => Err(ConfigError::new("", format!("could mean any of {several:?}; rename one"))),
    }
}
