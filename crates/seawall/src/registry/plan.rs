//! Checks new settings whole, before anything that is live is touched.

use std::collections::BTreeMap;

use seawall_core::ConfigError;

use super::{RegistryBuilder, remarks, routes::Routes};
use crate::{
    Config,
    registry::config::{Resolved, named},
};

/// Settings that are known to build.
pub(super) struct Plan {
    pub(super) resolved: Resolved,
    /// Each route's pipeline, as an index into `resolved.pipelines`.
    pub(super) routes: Routes<usize>,
    pub(super) unrouted: usize,
    pub(super) remarks: Vec<String>,
}

impl Plan {
    pub(super) fn new(config: &Config, code: &RegistryBuilder) -> Result<Self, ConfigError> {
        let resolved = config.resolve(&code.variables());
        resolved
            .and_then(|resolved| Self::check(resolved, code))
            .map_err(|error| config.blame(error))
    }

    fn check(mut resolved: Resolved, code: &RegistryBuilder) -> Result<Self, ConfigError> {
        let indices: BTreeMap<_, _> = resolved.pipelines.keys().cloned().zip(0..).collect();
        let index = |path: &str, name: &str| named(&indices, path, name).map(|(_, index)| *index);

        let mut routes = Routes::new();
        for (route, name) in &resolved.routes {
            let path = format!("routes.{route:?}");
            routes
                .insert(route, index(&path, name)?)
                .map_err(|problem| ConfigError::new(&path, problem))?;
        }

        let mut edits = Vec::new();
        for (only, edit) in &code.edits {
            edits.push((only.as_ref().map(|name| index("pipelines", name)).transpose()?, edit));
        }
        for (place, (name, declared)) in resolved.pipelines.iter_mut().enumerate() {
            let edits = edits.iter().filter(|(only, _)| only.is_none_or(|only| only == place));
            let config = std::mem::take(&mut declared.config).name(name);
            declared.config = edits.fold(config, |config, (_, edit)| edit(config));
            declared.config.validate().map_err(|error| error.within(name).within("pipelines"))?;
        }
        let remarks = remarks::of(&resolved);
        Ok(Self { routes, unrouted: index("pipelines", "standard")?, remarks, resolved })
    }
}
