//! Turns what was written into each pipeline's full settings.

use std::collections::{BTreeMap, BTreeSet};

use seawall_core::ConfigError;
use toml::{Table, Value};

use super::{
    Config, Sections, env,
    hints::with_hint,
    names::{Index, PRESETS, named, preset},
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
    /// The pipeline that it extends, unless that is a preset under its own name.
    pub(crate) parent: Option<String>,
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
        let has_redis = self.redis.as_ref().is_some_and(|redis| redis.as_bool() != Some(false));
        let mut pipelines = BTreeMap::new();
        // What each pipeline has written or inherited, and the preset beneath that.
        let mut merged = BTreeMap::<&str, (Table, Option<&str>)>::new();
        for (name, parent) in self.parents_first()? {
            let (mut written, base) = match parent {
                Some(parent) if parent == name => (Table::new(), Some(name)),
                Some(parent) => merged[parent].clone(),
                None => (Table::new(), None),
            };
            tree::merge(&mut written, self.pipelines[name].clone());
            merged.insert(name, (written.clone(), base));
            let within = |error: ConfigError| error.within(name).within("pipelines");
            let parent = parent.filter(|parent| *parent != name).map(String::from);
            let declared = declare(written, base.and_then(preset).unwrap_or_default(), parent)
                .map_err(within)?;
            if let (Some(layer), false) = (declared.in_redis.first(), has_redis) {
                return Err(within(
                    ConfigError::new("redis", "needs a [redis] section").within(layer),
                ));
            }
            pipelines.insert(name.to_owned(), declared);
        }

        #[cfg(not(feature = "redis"))]
        seawall_core::config::require(!has_redis, "redis", "needs Seawall's feature `redis`")?;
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

    /// Each pipeline, with the one that it extends. Parents come first, so that each is merged once
    /// and a mistake is reported where it was written.
    fn parents_first(&self) -> Result<Vec<(&str, Option<&str>)>, ConfigError> {
        let index = Index::new(&self.pipelines);
        let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
        for start in self.pipelines.keys() {
            let (mut line, mut next) = (Vec::new(), Some(start.as_str()));
            while let Some(name) = next.filter(|name| seen.insert(*name)) {
                let path = format!("pipelines.{name}.extends");
                let parent = self.pipelines[name].get("extends").map(|parent| {
                    let not_a_name = || ConfigError::new(&path, "must be a pipeline's name");
                    index.named(&path, parent.as_str().ok_or_else(not_a_name)?)
                });
                let parent = parent.transpose()?;
                line.push((name, parent));
                // A pipeline that has a preset's name may extend that preset.
                next = parent.filter(|parent| *parent != name || preset(name).is_none());
            }
            let names: Vec<_> = line.iter().map(|(name, _)| *name).collect();
            if let Some((again, last)) = next.filter(|next| names.contains(next)).zip(names.last())
            {
                let cycle = format!("makes a cycle: {} > {again}", names.join(" > "));
                return Err(ConfigError::new(format!("pipelines.{last}.extends"), cycle));
            }
            order.extend(line.into_iter().rev());
        }
        Ok(order)
    }
}

/// Lays what the user wrote on a preset. Where the two contradict each other, the preset gives way.
fn declare(
    mut written: Table,
    preset: PipelineConfig,
    parent: Option<String>,
) -> Result<Declared, ConfigError> {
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
    let [chose_total, chose_attempt] = ["timeout", "attempt_timeout"]
        .map(|layer| written.get(layer).is_some_and(|it| it.get("duration").is_some()));

    let mut table =
        Table::try_from(preset).map_err(|error| ConfigError::new("", error.to_string()))?;
    tree::merge(&mut table, written);
    let mut config = tree::typed(table).map_err(with_hint).map(PipelineConfig::into_preset)?;
    match resend {
        (true, false) => config.chose_retry(),
        (false, true) => config.chose_hedge(),
        _ => {}
    }
    if chose_total {
        config.chose_timeout();
    }
    if chose_attempt {
        config.chose_attempt_timeout();
    }
    config.validate()?;
    Ok(Declared { config, in_redis, parent })
}
