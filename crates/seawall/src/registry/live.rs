//! The pipelines that are in force, and how new ones take their place.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use arc_swap::ArcSwap;
use seawall_core::{
    __private::{Shared, sync::Mutex},
    ConfigError, EventKind, Head, Hooks, Observer,
    context::CancellationToken,
};

use super::{RegistryBuilder, plan::Plan, routes::Routes, watch::File};
use crate::{
    Config,
    pipeline::{Layers, Lookup},
};

/// Where the handles of one name find its layers. It outlives the name's removal if it has handles.
pub(super) type Slot = ArcSwap<Shared<Layers>>;

pub(super) struct Live {
    code: RegistryBuilder,
    observer: Observer,
    pub(super) file: Option<Arc<File>>,
    /// Every pipeline is built with this token, also one that a later reload adds.
    pub(super) shutdown: CancellationToken,
    pub(super) current: ArcSwap<Generation>,
    /// Only reloads take this lock.
    kept: Mutex<Kept>,
}

/// What one set of settings built.
pub(super) struct Generation {
    pub(super) slots: BTreeMap<String, Arc<Slot>>,
    layers: Vec<Shared<Layers>>,
    routes: Routes<usize>,
    unrouted: usize,
}

/// What a generation takes over from those before it.
#[derive(Default)]
struct Kept {
    slots: BTreeMap<String, Weak<Slot>>,
    #[cfg(feature = "redis")]
    redis: Option<crate::Redis>,
}

impl Live {
    pub(super) fn new(
        code: RegistryBuilder,
        config: &Config,
        file: Option<Arc<File>>,
    ) -> Result<Self, ConfigError> {
        let (mut kept, shutdown) = (Kept::default(), CancellationToken::new());
        let token = shutdown.clone();
        let code = code.edit_all(move |config| config.shutdown_on(token.clone()));
        let observer = code.hooks.observer("registry", &Hooks::default());
        let plan = Plan::new(config, &code)?;
        remark_on(&plan, &observer);
        let current = ArcSwap::from_pointee(kept.build(plan, &code.hooks));
        Ok(Self { code, observer, file, shutdown, current, kept: Mutex::new(kept) })
    }

    /// Puts `config` in force, or leaves everything as it is. Either way there is an event.
    pub(super) fn apply(&self, config: Result<&Config, ConfigError>) -> Result<(), ConfigError> {
        let plan =
            config.and_then(|config| Plan::new(config, &self.code)).inspect_err(|error| {
                self.observer.emit(EventKind::ReloadFailed { error: &error.to_string() });
            })?;
        remark_on(&plan, &self.observer);
        let mut kept = self.kept.lock();
        let replaced = self.current.swap(Arc::new(kept.build(plan, &self.code.hooks)));
        drop((kept, replaced));
        self.observer.emit(EventKind::Reloaded);
        Ok(())
    }

    #[cfg(feature = "redis")]
    pub(super) fn redis(&self) -> Option<crate::Redis> {
        self.kept.lock().redis.clone()
    }
}

fn remark_on(plan: &Plan, observer: &Observer) {
    plan.remarks.iter().for_each(|message| observer.emit(EventKind::Remark { message }));
}

impl Kept {
    #[cfg_attr(not(feature = "redis"), expect(unused_variables, reason = "only Redis takes hooks"))]
    fn build(&mut self, plan: Plan, hooks: &Hooks) -> Generation {
        let Plan { resolved, routes, unrouted, .. } = plan;
        #[cfg(feature = "redis")]
        {
            use seawall_core::Settings;
            self.redis = resolved.redis.map(|config| config.assemble(hooks, self.redis.as_ref()));
        }
        self.slots.retain(|_, slot| slot.strong_count() > 0);

        let mut generation =
            Generation { slots: BTreeMap::new(), layers: Vec::new(), routes, unrouted };
        for (name, declared) in resolved.pipelines {
            let config = declared.config;
            #[cfg(feature = "redis")]
            let config = self.share(config, &declared.in_redis);
            let slot = self.slots.get(&name).and_then(Weak::upgrade);
            let previous = slot.as_ref().map(|slot| slot.load_full());
            let layers =
                Arc::new(config.assemble_after(previous.as_ref().map(|layers| &***layers)));
            let slot = slot.unwrap_or_else(|| Arc::new(Slot::new(layers.clone())));
            generation.layers.push(Shared::clone(&layers));
            slot.store(layers);
            self.slots.insert(name.clone(), Arc::downgrade(&slot));
            generation.slots.insert(name, slot);
        }
        generation
    }

    #[cfg(feature = "redis")]
    fn share(&self, mut config: crate::PipelineConfig, layers: &[&str]) -> crate::PipelineConfig {
        let redis = |layer| self.redis.as_ref().filter(|_| layers.contains(&layer));
        if let Some(redis) = redis("cache") {
            config.cache = config.cache.map(|cache| cache.tier(redis.tier()));
        }
        if let Some(redis) = redis("rate_limit") {
            config.rate_limit = config.rate_limit.map(|limit| limit.store(redis.clone()));
        }
        config
    }
}

/// A pipeline's link to a registry, which it keeps alive: to one name, or to the routes.
pub(super) struct Link {
    pub(super) live: Arc<Live>,
    pub(super) slot: Option<Arc<Slot>>,
}

impl Lookup for Link {
    fn layers(&self, head: Option<Head<'_>>) -> Shared<Layers> {
        if let Some(slot) = &self.slot {
            return Shared::clone(&slot.load());
        }
        let generation = self.live.current.load();
        let routed = head.and_then(|head| generation.routes.find(head)).copied();
        generation.layers[routed.unwrap_or(generation.unrouted)].clone()
    }

    fn reachable(&self) -> Vec<Shared<Layers>> {
        if self.slot.is_some() {
            return vec![self.layers(None)];
        }
        let generation = self.live.current.load();
        let places: BTreeSet<_> =
            generation.routes.values().chain([&generation.unrouted]).collect();
        places.into_iter().map(|&place| generation.layers[place].clone()).collect()
    }

    fn router_shutdown(&self) -> Option<&CancellationToken> {
        self.slot.is_none().then_some(&self.live.shutdown)
    }
}

impl std::fmt::Debug for Link {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.slot.is_some() { "Named" } else { "Router" })
    }
}
