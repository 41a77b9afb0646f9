//! Named pipelines that follow their settings.

mod builder;
mod config;
mod live;
mod plan;
mod remarks;
mod route;
mod routes;
mod watch;

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use seawall_core::ConfigError;

pub use self::{builder::RegistryBuilder, config::Config};
use self::{
    config::named,
    live::{Link, Live, Slot},
};
use crate::{Pipeline, PipelineSnapshot};

/// The pipelines and routes of a [`Config`]. Clones are the same registry.
///
/// Its pipelines, and services that were made from them, follow every reload and keep their state.
///
/// ```
/// let config = r#"
///     [pipelines.payments]
///     extends = "standard"
///     timeout = "5s"
///
///     [routes]
///     "/pay/{*rest}" = "payments"
/// "#;
/// let registry = seawall::Registry::new(&config.parse()?)?;
/// let (payments, by_route) = (registry.get("payments")?, registry.router());
/// # Ok::<_, seawall::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Registry(Arc<Live>);

/// The live figures of a [`Registry`].
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct RegistrySnapshot {
    /// The figures of each pipeline, by its name.
    pub pipelines: BTreeMap<String, PipelineSnapshot>,
    /// Those of the link to Redis, if there is one.
    #[cfg(feature = "redis")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redis: Option<crate::RedisSnapshot>,
}

impl Registry {
    /// Builds the pipelines of `config`, with the environment's overrides.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        Self::builder().build(config)
    }

    /// Builds the pipelines of a TOML file, with the environment's overrides.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::builder().load(path)
    }

    /// For a registry with what only code can give: listeners, hooks, judges and functions.
    pub fn builder() -> RegistryBuilder {
        RegistryBuilder::default()
    }

    /// The pipeline with this name, in any letter case. If a reload removes the name, it keeps its last settings.
    pub fn get(&self, name: &str) -> Result<Pipeline, ConfigError> {
        let slots = &self.0.current.load().slots;
        let (_, slot) = named(slots, "pipelines", name)?;
        Ok(self.link(Some(slot)))
    }

    /// A pipeline that gives each request the layers of its route, or else those of `standard`.
    pub fn router(&self) -> Pipeline {
        self.link(None)
    }

    /// Returns every pipeline, by its name.
    pub fn pipelines(&self) -> BTreeMap<String, Pipeline> {
        let slots = &self.0.current.load().slots;
        slots.iter().map(|(name, slot)| (name.clone(), self.link(Some(slot)))).collect()
    }

    fn link(&self, slot: Option<&Arc<Slot>>) -> Pipeline {
        Pipeline::following(Link { live: self.0.clone(), slot: slot.cloned() })
    }

    /// Puts `config` in force. If any of it is refused, nothing changes.
    pub fn apply(&self, config: &Config) -> Result<(), ConfigError> {
        self.0.apply(Ok(config))
    }

    /// Reads the file again, which blocks, and [applies](Self::apply) it.
    pub fn reload(&self) -> Result<(), ConfigError> {
        let no_file = || ConfigError::new("", "this registry was not loaded from a file");
        let file = self.0.file.as_ref().ok_or_else(no_file)?;
        file.reload(&self.0, file.read())
    }

    /// Reloads whenever the file changes, until the registry and its pipelines are dropped. Call it
    /// once. It does nothing for a registry that has no file.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[must_use]
    pub fn watched(self) -> Self {
        if let Some(file) = self.0.file.clone() {
            tokio::spawn(file.follow(Arc::downgrade(&self.0)));
        }
        self
    }

    /// [Shuts down](Pipeline::shutdown) every pipeline, also those that a later reload adds.
    pub fn shutdown(&self) {
        self.0.shutdown.cancel();
    }

    /// The live figures of every pipeline.
    pub fn snapshot(&self) -> RegistrySnapshot {
        let pipelines = self.pipelines().into_iter();
        RegistrySnapshot {
            pipelines: pipelines.map(|(name, pipeline)| (name, pipeline.snapshot())).collect(),
            #[cfg(feature = "redis")]
            redis: self.0.redis().map(|redis| redis.snapshot()),
        }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registry").field(&self.0.current.load().slots.keys()).finish()
    }
}
