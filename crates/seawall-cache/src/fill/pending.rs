use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use seawall_core::CacheEvent;
use tokio::time::Instant;

use super::fetch::Fetch;
use crate::{
    key::{Digest, RequestKey},
    loads::LeaderResult,
    rules::{Selector, language, storing},
    store::{Entry, Found, storable_headers},
};

/// A response that may be stored once its body is complete.
pub(crate) struct PendingEntry {
    pub(super) fetch: Fetch,
    pub(super) entry: Entry,
    selector: Selector,
    variant: Digest,
    alias: Option<Digest>,
}

impl PendingEntry {
    /// Works out who may be given `entry`. If nobody may, this ends the fetch and gives `None`.
    pub(crate) fn new(
        mut fetch: Fetch,
        key: &RequestKey,
        request: &HeaderMap,
        entry: &Entry,
    ) -> Option<Self> {
        let (config, keys) = (&fetch.state.config, &fetch.state.keys);
        let Some(selector) =
            storing::audience(request, entry.status, &entry.headers, &entry.freshness, config)
        else {
            fetch.finish(LeaderResult::Unshared);
            return None;
        };
        let variant = keys.variant(key, &selector, request);
        let alias = keys.alias(key, &selector, request, language::served(request, &entry.headers));
        let entry =
            Entry { headers: storable_headers(&entry.headers), body: Bytes::new(), ..*entry };
        Some(Self { fetch, entry, selector, variant, alias })
    }

    /// Gives up on a body that broke or may be partial. The response that it would have replaced stays.
    pub(super) fn abandon(&mut self) {
        self.fetch.superseded = None;
        self.fetch.finish(LeaderResult::LookAgain);
    }

    /// Stores the entry with `body`, and says whether it did.
    pub(crate) fn commit(mut self, body: Bytes) -> bool {
        if self.fetch.cutoff.has_happened() {
            self.abandon();
            return false;
        }
        let Self { mut fetch, entry, selector, variant, alias } = self;
        let Some(entry) = entry.complete(body) else {
            fetch.finish(LeaderResult::Unshared);
            return false;
        };
        let is_fresh = entry.age(Instant::now()) < entry.freshness.lifetime(&fetch.state.config);
        let found = Found { variant, entry: Arc::new(entry) };
        let stored = fetch.ticket.put(&selector, found.clone(), alias);
        fetch.finish(if is_fresh { LeaderResult::LookAgain } else { LeaderResult::Unshared });
        if stored {
            if let Some(lookup) = fetch.tier.take() {
                lookup.save(
                    &fetch.state.config,
                    &fetch.state.observer,
                    fetch.ticket,
                    &selector,
                    &found,
                );
            }
            fetch.state.emit(CacheEvent::Stored);
        }
        stored
    }
}
