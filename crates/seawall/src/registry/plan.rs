//! Checks new settings whole, before anything that is live is touched.

use std::collections::BTreeMap;

use seawall_core::ConfigError;

use super::{RegistryBuilder, routes::Routes};
use crate::{
    Config,
    config::{Resolved, unknown_pipeline},
};

/// Settings that are known to build.
pub(super) struct Plan {
    pub(super) resolved: Resolved,
    /// Each route's pipeline, as an index into `resolved.pipelines`.
    pub(super) routes: Routes<usize>,
    pub(super) unrouted: usize,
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
        let index = |path: &str, name: &str| {
            indices.get(name).copied().ok_or_else(|| unknown_pipeline(path, name, indices.keys()))
        };

        let mut routes = Routes::new();
        for (route, name) in &resolved.routes {
            let path = format!("routes.{route:?}");
            routes
                .insert(route, index(&path, name)?)
                .map_err(|problem| ConfigError::new(&path, problem))?;
        }

        for name in code.edits.iter().filter_map(|(name, _)| name.as_ref()) {
            index("pipelines", name)?;
        }
        for (name, declared) in &mut resolved.pipelines {
            let edits =
                code.edits.iter().filter(|(only, _)| only.as_ref().is_none_or(|only| only == name));
            let config = std::mem::take(&mut declared.config).name(name);
            declared.config = edits.fold(config, |config, (_, edit)| edit(config));
            declared.config.validate().map_err(|error| error.within(name).within("pipelines"))?;
        }
        Ok(Self { routes, unrouted: index("pipelines", "standard")?, resolved })
    }
}
