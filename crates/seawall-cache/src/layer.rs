use std::{fmt, sync::Arc, time::Duration};

use http::{HeaderMap, StatusCode, Uri, uri::InvalidUri};
use seawall_core::{__private::Shared, CacheEvent, EventKind, Hooks, Observer};

use crate::{
    CacheConfig,
    digest::Digest,
    flight::Flights,
    miss::{Landing, Unshared},
    quota::Quota,
    resource,
    rules::language,
    store::{Found, Store},
    tier::{Invalidation, backlog::Journal, remote::Remote},
    variant::{Caller, Keying},
};

/// How many refreshes may run in the background.
const MAX_REFRESHES: usize = 256;

/// Caches HTTP responses as RFC 9111 says. Clones share one cache.
#[derive(Clone)]
pub struct CacheLayer {
    pub(crate) core: Shared<Core>,
}

pub(crate) struct Core {
    pub(crate) config: CacheConfig,
    pub(crate) observer: Observer,
    pub(crate) keying: Keying,
    pub(crate) remote: Option<Arc<Remote>>,
    state: Arc<State>,
}

/// What outlives a reload.
pub(crate) struct State {
    pub(crate) store: Arc<Store>,
    pub(crate) flights: Arc<Flights<Digest, Landing>>,
    pub(crate) unshared: Unshared,
    /// The bytes of bodies that are arriving, or on their way to the second tier.
    pub(crate) transit: Arc<Quota>,
    /// The bytes of complete bodies: stored, or evicted but still being sent to a slow caller.
    pub(crate) bodies: Arc<Quota>,
    pub(crate) refreshes: Arc<Quota>,
    journal: Journal,
}

impl State {
    /// Whether the bodies that are alive or arriving leave room for `more` bytes.
    pub(crate) fn has_room(&self, more: usize) -> bool {
        self.bodies.has_room(self.transit.used().saturating_add(more))
    }
}

/// The live figures of a [`CacheLayer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CacheSnapshot {
    /// The configured bound, in bytes.
    pub capacity: usize,
    /// The bytes that stored responses hold, bookkeeping included.
    pub stored_bytes: usize,
    /// The bytes set aside for bodies that are arriving, or on their way to the second tier.
    pub transit_bytes: usize,
    /// The loads that other callers can wait for.
    pub flights: usize,
    /// The invalidations that the second tier has not yet confirmed.
    pub pending_invalidations: usize,
}

impl CacheLayer {
    /// A cache that keeps a successful response for `ttl` if its headers do not say how long.
    pub fn new(ttl: Duration) -> Self {
        Self::assemble(CacheConfig::default().ttl(ttl), &Hooks::default(), None)
    }

    pub(crate) fn assemble(config: CacheConfig, pipeline: &Hooks, previous: Option<&Self>) -> Self {
        // The last twelfth is for the holes that the allocator leaves between bodies.
        let (stored, transit) = (config.capacity.0 / 3 * 2, config.capacity.0 / 4);
        let state = previous.map(|previous| previous.core.state.clone()).unwrap_or_else(|| {
            Arc::new(State {
                store: Arc::new(Store::new(stored, config.body_limit())),
                flights: Arc::default(),
                unshared: Unshared::default(),
                transit: Arc::default(),
                bodies: Arc::default(),
                refreshes: Arc::default(),
                journal: Journal::default(),
            })
        });
        state.store.resize(stored);
        state.transit.set_limit(transit);
        state.bodies.set_limit(stored + transit);
        state.refreshes.set_limit(MAX_REFRESHES);

        let observer = config.hooks.observer("cache", pipeline);
        let remote = config.tier.as_ref().map(|tier| {
            let kept = previous.and_then(|previous| previous.core.remote.clone());
            kept.filter(|remote| remote.is_for(&tier.0)).unwrap_or_else(|| {
                let remote = Remote::connect(tier.0.clone(), state.store.clone(), &observer);
                state.journal.replay(&remote, &observer);
                remote
            })
        });
        // Losing the tier does not change the keys, so that the entries stay.
        let portable =
            remote.is_some() || previous.is_some_and(|previous| previous.core.keying.portable);
        let keying = Keying::new(&config, pipeline.name(), portable);
        Self { core: Shared::new(Core { config, observer, keying, remote, state }) }
    }

    /// Removes every caller's responses for `url`, here at once and in the second tier and other
    /// instances soon after. A read that is under way stores nothing.
    ///
    /// A path such as `/items/7?full=1` is purged on every host, which takes a scan of the cache.
    pub fn purge(&self, url: &str) -> Result<(), InvalidUri> {
        self.invalidate(resource::exactly(&url.parse()?));
        Ok(())
    }

    /// As [`purge`](Self::purge), for a path and all below it, on every host. It goes by whole
    /// segments: `/items` covers `/items?page=2` and `/items/7`, but not `/items-old`.
    pub fn purge_prefix(&self, path: &str) -> Result<(), InvalidUri> {
        self.invalidate(resource::below(path.parse::<Uri>()?.path()));
        Ok(())
    }

    /// As [`purge`](Self::purge), for everything.
    pub fn purge_all(&self) {
        self.invalidate(Invalidation::everything());
    }

    /// The live figures.
    pub fn snapshot(&self) -> CacheSnapshot {
        CacheSnapshot {
            capacity: self.core.config.capacity.0,
            stored_bytes: self.state().store.bytes(),
            transit_bytes: self.state().transit.used(),
            flights: self.state().flights.len(),
            pending_invalidations: self.core.remote.as_ref().map_or(0, |remote| remote.pending()),
        }
    }

    #[inline]
    pub(crate) fn state(&self) -> &State {
        &self.core.state
    }

    #[inline]
    pub(crate) fn find(&self, caller: &Caller, headers: &HeaderMap) -> Option<Found> {
        let variant = |selector: &_| Some(self.core.keying.variant(caller, selector, headers));
        self.state().store.find(caller.resource, variant)
    }

    /// A response to another request that would do for this one: in the language that it prefers, or
    /// a part that holds the range that it asks for.
    pub(crate) fn find_similar(&self, caller: &Caller, headers: &HeaderMap) -> Option<Found> {
        let alias = |selector: &_| {
            self.core.keying.alias(caller, selector, headers, language::preferred(headers))
        };
        let found = self.state().store.find(caller.resource, alias)?;
        (found.entry.status != StatusCode::PARTIAL_CONTENT
            || found.entry.part_for(headers).is_some())
        .then_some(found)
    }

    pub(crate) fn invalidate(&self, invalidation: Invalidation) {
        // The tier first, so that no read can copy from it what memory has just lost.
        let (own, latest) = (self.core.remote.as_ref(), self.state().journal.record(&invalidation));
        // The two differ for a write that began before a reload.
        let latest =
            latest.as_ref().filter(|latest| own.is_none_or(|own| !Arc::ptr_eq(own, latest)));
        for remote in own.into_iter().chain(latest) {
            remote.invalidate(&invalidation, &self.core.observer);
        }
        if self.state().store.invalidate(&invalidation) {
            self.emit(CacheEvent::Invalidated);
        }
    }

    #[inline]
    pub(crate) fn emit(&self, event: CacheEvent) {
        self.core.observer.emit(EventKind::Cache(event));
    }
}

/// Follows the responses' own headers.
impl Default for CacheLayer {
    fn default() -> Self {
        Self::assemble(CacheConfig::default(), &Hooks::default(), None)
    }
}

impl fmt::Debug for CacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheLayer").field("config", &self.core.config).finish_non_exhaustive()
    }
}
