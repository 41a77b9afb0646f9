//! Turns what was written into each pipeline's full settings.

use std::collections::BTreeMap;

use seawall_core::{ConfigError, config::require};
use toml::{Table, Value};

use super::{
    Config, Sections, env,
    names::{PRESETS, named, preset},
    tree,
};
use crate::PipelineConfig;

/// The layers that can keep their state in Redis.
pub(super) const SHAREABLE: [&str; 2] = ["cache", "rate_limit"];

/// A [`Config`] with its types, and with `extends` and the environment applied.
pub(crate) struct Resolved {
    /// The presets too, unless their names were taken.
    pub(crate) pipelines: BTreeMap<String, Declared>,
    pub(crate) routes: BTreeMap<String, String>,
    #[cfg(feature = "redis")]
    pub(crate) redis: Option<crate::RedisConfig>,
}

pub(crate) struct Declared {
    pub(crate) config: PipelineConfig,
    /// The layers that say `redis = true`.
    pub(crate) in_redis: Vec<&'static str>,
}

impl Config {
    pub(crate) fn resolve(&self, env: &[(String, String)]) -> Result<Resolved, ConfigError> {
        let mut written = self.tree.clone();
        tree::expand(&mut written);
        let applied = env::apply(&mut written, env)?;
        tree::typed(written).and_then(Sections::resolve).map_err(|error| applied.blame(error))
    }
}

impl Sections {
    fn resolve(mut self) -> Result<Resolved, ConfigError> {
        for (name, _) in PRESETS {
            if named(&self.pipelines, "", name).is_err() {
                self.pipelines.insert(name.into(), tree::nest("extends", name.into()));
            }
        }
        let lines = self.pipelines.keys().map(|name| self.lineage(name));
        let mut lines = lines.collect::<Result<Vec<_>, _>>()?;
        // Parents first, so that a mistake is reported where it was written.
        lines.sort_by_key(|(line, _)| line.len());

        let has_redis = self.redis.as_ref().is_some_and(|redis| redis.as_bool() != Some(false));
        let mut pipelines = BTreeMap::new();
        for (line, preset) in lines {
            let mut written = Table::new();
            line.iter()
                .rev()
                .for_each(|name| tree::merge(&mut written, self.pipelines[*name].clone()));
            let within = |error: ConfigError| error.within(line[0]).within("pipelines");
            let declared = declare(written, preset).map_err(within)?;
            if let (Some(layer), false) = (declared.in_redis.first(), has_redis) {
                return Err(within(
                    ConfigError::new("redis", "needs a [redis] section").within(layer),
                ));
            }
            pipelines.insert(line[0].to_owned(), declared);
        }

        #[cfg(not(feature = "redis"))]
        require(!has_redis, "redis", "needs Seawall's feature `redis`")?;
        #[cfg(feature = "redis")]
        let redis = self.redis.filter(|_| has_redis).map(|redis| {
            let redis = tree::typed(redis)?;
            seawall_core::Settings::validate(&redis).map(|()| redis)
        });
        Ok(Resolved {
            pipelines,
            routes: self.routes,
            #[cfg(feature = "redis")]
            redis: redis.transpose().map_err(|error| error.within("redis"))?,
        })
    }

    /// `name` and the pipelines that it extends, and the preset at the end of that line.
    fn lineage<'a>(
        &'a self,
        mut name: &'a str,
    ) -> Result<(Vec<&'a str>, PipelineConfig), ConfigError> {
        let mut line = Vec::new();
        loop {
            line.push(name);
            let path = format!("pipelines.{name}.extends");
            let Some(parent) = self.pipelines[name].get("extends") else {
                return Ok((line, PipelineConfig::default()));
            };
            let parent =
                parent.as_str().ok_or(ConfigError::new(&path, "must be a pipeline's name"))?;
            let parent = named(&self.pipelines, &path, parent)?.0.as_str();
            if let Some(preset) = preset(parent).filter(|_| parent == name) {
                return Ok((line, preset));
            }
            let cycle = format!("makes a cycle: {} > {parent}", line.join(" > "));
            require(!line.contains(&parent), &path, &cycle)?;
            name = parent;
        }
    }
}

/// Lays what the user wrote on a preset. Where the two contradict each other, the preset gives way.
fn declare(mut written: Table, preset: PipelineConfig) -> Result<Declared, ConfigError> {
    written.remove("extends");
    let mut in_redis = Vec::new();
    for layer in SHAREABLE {
        let table = written.get_mut(layer).and_then(Value::as_table_mut);
        let asked = table.and_then(|table| table.remove("redis")).map(tree::typed).transpose();
        if asked.map_err(|error| error.within("redis").within(layer))? == Some(true) {
            in_redis.push(layer);
        }
    }

    let is_on = |layer| written.get(layer).is_some_and(Value::is_table);
    let resend = (is_on("retry"), is_on("hedge"));
    let chose_attempt =
        written.get("attempt_timeout").is_some_and(|it| it.get("duration").is_some());

    let mut table =
        Table::try_from(preset).map_err(|error| ConfigError::new("", error.to_string()))?;
    tree::merge(&mut table, written);
    let mut config = tree::typed(table).map(PipelineConfig::into_preset)?;
    match resend {
        (true, false) => config.chose_retry(),
        (false, true) => config.chose_hedge(),
        _ => {}
    }
    if chose_attempt {
        config.chose_attempt_timeout();
    }
    config.validate()?;
    Ok(Declared { config, in_redis })
}
