use std::{fmt, path::Path, sync::Arc};

use seawall_core::{ConfigError, Event, Hooks};

use super::{Registry, live::Live, watch::File};
use crate::{Config, PipelineConfig, registry::config};

type Edit = Box<dyn Fn(PipelineConfig) -> PipelineConfig + Send + Sync>;

/// What code adds to the pipelines of a [`Config`]. It is added again at each reload.
#[derive(Default)]
#[must_use]
pub struct RegistryBuilder {
    pub(super) edits: Vec<(Option<String>, Edit)>,
    pub(super) hooks: Hooks,
    env: Option<Vec<(String, String)>>,
}

impl RegistryBuilder {
    /// Changes the settings of one pipeline, which must exist: to add a hook, a judge, a fallback
    /// function or a custom key. Pipelines that extend it are not changed.
    pub fn edit(
        mut self,
        name: impl Into<String>,
        edit: impl Fn(PipelineConfig) -> PipelineConfig + Send + Sync + 'static,
    ) -> Self {
        self.edits.push((Some(name.into()), Box::new(edit)));
        self
    }

    /// Changes the settings of every pipeline.
    pub fn edit_all(
        mut self,
        edit: impl Fn(PipelineConfig) -> PipelineConfig + Send + Sync + 'static,
    ) -> Self {
        self.edits.push((None, Box::new(edit)));
        self
    }

    /// Adds a listener for the events of every pipeline, and of reloads.
    pub fn on_event(mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        let listener = Arc::new(listener);
        let for_reloads = listener.clone();
        self.hooks.listen(move |event| for_reloads(event));
        self.edit_all(move |config| {
            let listener = listener.clone();
            config.on_event(move |event| listener(event))
        })
    }

    /// Takes `SEAWALL__*` overrides from these variables, in place of the process's.
    pub fn env(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.env =
            Some(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect());
        self
    }

    /// Builds the registry from a TOML file, which [`Registry::reload`] reads again.
    pub fn load(self, path: impl AsRef<Path>) -> Result<Registry, ConfigError> {
        let path = path.as_ref();
        let text = config::read(path)?;
        let config = Config::of_file(path, &text)?;
        self.finish(&config, Some(File::new(path.to_owned(), text)))
    }

    /// Builds the registry, or names the setting that is not allowed.
    pub fn build(self, config: &Config) -> Result<Registry, ConfigError> {
        self.finish(config, None)
    }

    fn finish(self, config: &Config, file: Option<Arc<File>>) -> Result<Registry, ConfigError> {
        Live::new(self, config, file).map(|live| Registry(Arc::new(live)))
    }

    /// Sorted, so that a variable for a whole layer comes before those for its keys.
    pub(super) fn variables(&self) -> Vec<(String, String)> {
        let mut variables = self.env.clone().unwrap_or_else(|| {
            let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
            std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
        });
        variables.sort();
        variables
    }
}

impl fmt::Debug for RegistryBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryBuilder").finish_non_exhaustive()
    }
}
