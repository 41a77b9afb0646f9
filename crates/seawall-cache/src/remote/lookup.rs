//! Reads a response from the tier, and writes the upstream's response there afterwards.

use std::{sync::Arc, time::Duration};

use seawall_core::{Head, Observer};
use tokio::time::Instant;

use super::{
    client::Remote,
    codec::{self, IndexRecord},
    secrets::Secrets,
};
use crate::{
    config::CacheConfig,
    key::{Digest, Digester},
    rules::{Directives, Selector, validators},
    store::{self, Found, Ticket},
    tier::FENCE_LIFE,
};

const PUT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a response with a validator is kept after it can no longer be served without asking.
const KEPT_FOR_VALIDATION: Duration = Duration::from_secs(3600);
const MAX_TTL: Duration = Duration::from_secs(30 * 86_400);

/// What a lookup learned, and the right to store what the upstream answers after it.
pub(crate) struct TierLookup {
    remote: Arc<Remote>,
    fence: u64,
    started: Instant,
    index: Option<IndexRecord>,
    secrets: Secrets,
}

fn key_of(name: &str, generation: u64, variant: Digest) -> String {
    let key = Digester::portable().part(generation.to_be_bytes()).part(variant.bytes()).finish();
    format!("{name}:{}", key.to_hex())
}

impl Remote {
    /// Looks for the response to a request for the resource `name`. `None` if the tier cannot say.
    pub(crate) async fn load(
        self: &Arc<Self>,
        config: &CacheConfig,
        observer: &Observer,
        name: &str,
        request: Head<'_>,
        variant: impl Fn(&Selector) -> Digest,
    ) -> Option<(TierLookup, Option<(Selector, Found)>)> {
        let (budget, started) = (&self.store.budget, Instant::now());
        self.start_sender(observer);
        if !self.admits(name, started, config.tier_timeout) {
            return None;
        }
        let lookup = async {
            let first = self.tier.get(name).await?;
            let index = first.value.and_then(|record| IndexRecord::decode(&record));
            let mut found = None;
            let (generation, selectors) =
                index.as_ref().map_or((0, &[][..]), |index| (index.generation, &index.selectors));
            for selector in selectors {
                let variant = variant(selector);
                let record = self.tier.get(&key_of(name, generation, variant)).await?.value;
                let entry = record.and_then(|record| {
                    codec::decode_entry(&record, config.private, Instant::now(), codec::wall_time())
                });
                let fits = |len| len <= config.body_limit() && budget.has_room(len);
                if let Some(mut entry) = entry.filter(|entry| fits(entry.body.len())) {
                    entry.body = budget.bodies.track(entry.body);
                    found = Some((selector.clone(), Found { variant, entry: Arc::new(entry) }));
                    break;
                }
            }
            let (remote, secrets) = (self.clone(), Secrets::of(request));
            Ok((TierLookup { remote, fence: first.fence, started, index, secrets }, found))
        };
        self.guard(config.tier_timeout, observer, lookup).await
    }
}

impl TierLookup {
    /// Writes a response to the tier in the background, if it holds no credential and there is
    /// room for the copy.
    pub(crate) fn save(
        self,
        config: &CacheConfig,
        observer: &Observer,
        ticket: Ticket,
        selector: &Selector,
        Found { variant, entry }: &Found,
    ) {
        let (now, wall) = (Instant::now(), codec::wall_time());
        if Directives::of(&entry.headers).private
            || self.started.elapsed() + PUT_TIMEOUT >= FENCE_LIFE
            || self.secrets.may_be_in(entry)
        {
            return;
        }
        let Some(claim) = self.remote.store.budget.transit.claim(entry.weight() + 2048) else {
            return;
        };
        let extra =
            if validators::exist(&entry.headers) { KEPT_FOR_VALIDATION } else { Duration::ZERO };
        let ttl = entry.freshness.useful_until(config).saturating_sub(entry.age(now));
        let ttl = ttl.saturating_add(extra).clamp(Duration::from_secs(1), MAX_TTL);

        let Self { remote, fence, index, .. } = self;
        let old = index.unwrap_or(IndexRecord {
            generation: fence,
            expires: wall,
            selectors: Vec::new(),
        });
        let index_ttl = old.expires.saturating_sub(wall).clamp(ttl, MAX_TTL);
        let index = IndexRecord {
            expires: wall + index_ttl,
            selectors: store::promote(selector, &old.selectors),
            ..old
        };
        let key = key_of(&ticket.name, index.generation, *variant);
        let (record, observer) = (codec::encode_entry(entry, now, wall), observer.clone());
        tokio::spawn(async move {
            let _claim = claim;
            let put = async {
                // The index last, so that it never points to nothing.
                for (key, record, ttl) in
                    [(&*key, record, ttl), (&*ticket.name, index.encode(), index_ttl)]
                {
                    if !ticket.is_void() {
                        remote.tier.put(key, record, ttl, fence).await?;
                    }
                }
                Ok(())
            };
            remote.guard(PUT_TIMEOUT, &observer, put).await;
        });
    }
}
