//! What the clones of one cache share.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use seawall_core::{CacheEvent, EventKind, Hooks, Observer};

use crate::{
    config::CacheConfig,
    key::{KeyPolicy, RequestKey},
    loads::Loads,
    remote::{Journal, Remote},
    rules::language,
    store::{Found, Store},
    tier::Invalidation,
};

pub(crate) struct State {
    pub(crate) config: CacheConfig,
    pub(crate) observer: Observer,
    pub(crate) keys: KeyPolicy,
    pub(crate) remote: Option<Arc<Remote>>,
    // These outlive a reload.
    pub(crate) store: Arc<Store>,
    pub(crate) loads: Arc<Loads>,
    journal: Arc<Journal>,
}

impl State {
    pub(crate) fn new(config: CacheConfig, pipeline: &Hooks, previous: Option<&Self>) -> Self {
        let (store, loads, journal) = match previous {
            Some(old) => (old.store.clone(), old.loads.clone(), old.journal.clone()),
            None => (Arc::new(Store::new(&config)), Arc::new(Loads::new()), Arc::default()),
        };
        store.resize(config.capacity.0);

        let observer = config.hooks.observer("cache", pipeline);
        let remote = config.tier.as_ref().map(|tier| {
            let kept = previous.and_then(|old| old.remote.clone());
            kept.filter(|remote| remote.is_for(&tier.0)).unwrap_or_else(|| {
                let remote = Remote::connect(tier.0.clone(), store.clone(), &observer);
                journal.replay(&remote, &observer);
                remote
            })
        });
        // Losing the tier does not change the keys, so that the entries stay.
        let portable = remote.is_some() || previous.is_some_and(|old| old.keys.portable);
        let keys = KeyPolicy::new(&config, pipeline.name(), portable);
        Self { config, observer, keys, remote, store, loads, journal }
    }

    #[inline]
    pub(crate) fn find(&self, key: &RequestKey, headers: &HeaderMap) -> Option<Found> {
        let variant = |selector: &_| Some(self.keys.variant(key, selector, headers));
        self.store.find(key.resource, variant)
    }

    /// A response to another request that would do for this one: in the language that it prefers, or
    /// a part that holds the range that it asks for.
    pub(crate) fn find_similar(&self, key: &RequestKey, headers: &HeaderMap) -> Option<Found> {
        let alias =
            |selector: &_| self.keys.alias(key, selector, headers, language::preferred(headers));
        let found = self.store.find(key.resource, alias)?;
        (found.entry.status != StatusCode::PARTIAL_CONTENT
            || found.entry.part_for(headers).is_some())
        .then_some(found)
    }

    pub(crate) fn invalidate(&self, invalidation: Invalidation) {
        // The tier is told first, so that no read can copy from it what memory has just lost.
        let (own, latest) = (self.remote.as_ref(), self.journal.record(&invalidation));
        // The two differ for a write that began before a reload.
        let latest =
            latest.as_ref().filter(|latest| own.is_none_or(|own| !Arc::ptr_eq(own, latest)));
        for remote in own.into_iter().chain(latest) {
            remote.invalidate(&invalidation, &self.observer);
        }
        if self.store.invalidate(&invalidation) {
            self.emit(CacheEvent::Invalidated);
        }
    }

    #[inline]
    pub(crate) fn emit(&self, event: CacheEvent) {
        self.observer.emit(EventKind::Cache(event));
    }
}
