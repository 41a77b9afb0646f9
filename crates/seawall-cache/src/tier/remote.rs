//! The cache's side of a [`Tier`]: bounds every wait, and keeps invalidations until they are through.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use seawall_core::{
    __private::{after, sync::Mutex},
    BoxError, EventKind, Head, Observer,
};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};

use super::{
    FENCE_LIFE, Invalidation, Listener, Tier, backlog,
    codec::{self, Index},
    contain::{PANICKED, contain},
};
use crate::{
    CacheLayer,
    digest::{Digest, Digester},
    identity::Secrets,
    rules::{directives::Directives, validators},
    store::{self, Found, Store, Ticket},
    variant::Selector,
};

/// How long the tier is left alone after a failure.
const REST: Duration = Duration::from_secs(1);
const PUT_TIMEOUT: Duration = Duration::from_secs(5);
const INVALIDATE_TIMEOUT: Duration = Duration::from_secs(30);
/// How many invalidations are sent at a time.
const BATCH: usize = 64;
/// How long a response with a validator is kept after it can no longer be served without asking.
const KEPT_FOR_VALIDATION: Duration = Duration::from_secs(3600);
const MAX_TTL: Duration = Duration::from_secs(30 * 86_400);

pub(crate) struct Remote {
    tier: Arc<dyn Tier>,
    pub(super) store: Arc<Store>,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    resting_until: Option<Instant>,
    waiting: VecDeque<Invalidation>,
    /// The invalidations that are being sent.
    sending: Vec<Invalidation>,
    has_sender: bool,
    /// For a purge from a thread that has no runtime.
    runtime: Option<Handle>,
}

/// What a lookup learned, and the right to store what the upstream answers after it.
pub(crate) struct Visit {
    remote: Arc<Remote>,
    fence: u64,
    started: Instant,
    index: Option<Index>,
    secrets: Secrets,
}

fn key_of(name: &str, generation: u64, variant: Digest) -> String {
    let key = Digester::portable().part(generation.to_be_bytes()).part(variant.bytes()).finish();
    format!("{name}:{}", key.to_hex())
}

impl Remote {
    pub(crate) fn connect(
        tier: Arc<dyn Tier>,
        store: Arc<Store>,
        observer: &Observer,
    ) -> Arc<Self> {
        // After a reload, memory may hold what other instances have invalidated unheard.
        store.invalidate(&Invalidation::everything());
        let link = Link { runtime: Handle::try_current().ok(), ..Link::default() };
        let remote = Arc::new(Self { tier, store, link: Mutex::new(link) });
        let subscribe = || remote.tier.subscribe(Listener(Arc::downgrade(&remote)));
        if catch_unwind(AssertUnwindSafe(subscribe)).is_err() {
            observer.emit_with_cause(EventKind::StoreFailed, &*BoxError::from(PANICKED));
        }
        remote
    }

    pub(crate) fn is_for(&self, tier: &Arc<dyn Tier>) -> bool {
        Arc::ptr_eq(&self.tier, tier)
    }

    pub(crate) fn pending(&self) -> usize {
        let link = self.link.lock();
        link.waiting.len() + link.sending.len()
    }

    /// Runs a call to the tier within `limit`, and reports a failure of any kind.
    async fn guard<T>(
        &self,
        limit: Duration,
        observer: &Observer,
        call: impl Future<Output = Result<T, BoxError>>,
    ) -> Option<T> {
        let result = contain(limit, call).await;
        self.link.lock().resting_until = result.is_err().then(|| Instant::now() + REST);
        result.map_err(|cause| observer.emit_with_cause(EventKind::StoreFailed, &*cause)).ok()
    }

    /// Whether the tier may be asked about `name`. After a rest, one caller finds out if it is back.
    fn admits(&self, name: &str, now: Instant, limit: Duration) -> bool {
        let mut link = self.link.lock();
        link.runtime.get_or_insert_with(Handle::current);
        if link.resting_until.is_some_and(|until| now < until)
            || link.sending.iter().chain(&link.waiting).any(|pending| pending.covers(name))
        {
            return false;
        }
        link.resting_until = link.resting_until.map(|_| after(now, limit));
        true
    }

    /// Looks for the response to a request. `None` if the tier cannot say.
    pub(crate) async fn load(
        self: &Arc<Self>,
        layer: &CacheLayer,
        name: &str,
        request: Head<'_>,
        variant: impl Fn(&Selector) -> Digest,
    ) -> Option<(Visit, Option<(Selector, Found)>)> {
        let (config, started) = (&layer.core.config, Instant::now());
        self.start_sender(&layer.core.observer);
        if !self.admits(name, started, config.tier_timeout) {
            return None;
        }
        let lookup = async {
            let first = self.tier.get(name).await?;
            let index = first.value.and_then(|record| Index::decode(&record));
            let mut found = None;
            let (generation, selectors) =
                index.as_ref().map_or((0, &[][..]), |index| (index.generation, &index.selectors));
            for selector in selectors {
                let variant = variant(selector);
                let record = self.tier.get(&key_of(name, generation, variant)).await?.value;
                let entry = record.and_then(|record| {
                    codec::decode_entry(&record, config.private, Instant::now(), codec::wall_time())
                });
                let fits = |len| len <= config.body_limit() && layer.state().has_room(len);
                if let Some(mut entry) = entry.filter(|entry| fits(entry.body.len())) {
                    entry.body = layer.state().bodies.track(entry.body);
                    found = Some((selector.clone(), Found { variant, entry: Arc::new(entry) }));
                    break;
                }
            }
            let (remote, secrets) = (self.clone(), Secrets::of(request));
            Ok((Visit { remote, fence: first.fence, started, index, secrets }, found))
        };
        self.guard(config.tier_timeout, &layer.core.observer, lookup).await
    }

    pub(crate) fn invalidate(self: &Arc<Self>, invalidation: &Invalidation, observer: &Observer) {
        backlog::push(&mut self.link.lock().waiting, invalidation);
        self.start_sender(observer);
    }

    /// Starts the one task that sends invalidations, if there are any and it is not running.
    fn start_sender(self: &Arc<Self>, observer: &Observer) {
        let mut link = self.link.lock();
        if link.has_sender || (link.waiting.is_empty() && link.sending.is_empty()) {
            return;
        }
        let Some(runtime) = Handle::try_current().ok().or_else(|| link.runtime.clone()) else {
            return;
        };
        link.has_sender = true;
        drop(link);
        runtime.spawn(Sender { remote: self.clone(), is_done: false }.run(observer.clone()));
    }
}

struct Sender {
    remote: Arc<Remote>,
    is_done: bool,
}

impl Sender {
    async fn run(mut self, observer: Observer) {
        while let Some(batch) = self.next_batch() {
            let remote = &self.remote;
            let calls = batch
                .iter()
                .map(|invalidation| async { remote.tier.invalidate(invalidation).await });
            if remote
                .guard(INVALIDATE_TIMEOUT, &observer, futures_util::future::try_join_all(calls))
                .await
                .is_some()
            {
                remote.link.lock().sending.clear();
            } else if Arc::strong_count(remote) == 1 {
                // The cache is gone, and its tier may never come back.
                return;
            } else {
                sleep(REST).await;
            }
        }
    }

    fn next_batch(&mut self) -> Option<Vec<Invalidation>> {
        let link = &mut *self.remote.link.lock();
        let count = link.waiting.len().min(BATCH - link.sending.len());
        link.sending.extend(link.waiting.drain(..count));
        self.is_done = link.sending.is_empty();
        link.has_sender = !self.is_done;
        link.has_sender.then(|| link.sending.clone())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if !self.is_done {
            self.remote.link.lock().has_sender = false;
        }
    }
}

impl Visit {
    /// Writes a response to the tier in the background, if it holds no credential and there is
    /// room for the copy.
    pub(crate) fn save(
        self,
        layer: &CacheLayer,
        ticket: Arc<Ticket>,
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
        let Some(claim) = layer.state().transit.claim(entry.weight() + 2048) else { return };
        let extra =
            if validators::exist(&entry.headers) { KEPT_FOR_VALIDATION } else { Duration::ZERO };
        let ttl = entry.terms.useful_until(&layer.core.config).saturating_sub(entry.age(now));
        let ttl = ttl.saturating_add(extra).clamp(Duration::from_secs(1), MAX_TTL);

        let Self { remote, fence, index, .. } = self;
        let old =
            index.unwrap_or(Index { generation: fence, expires: wall, selectors: Vec::new() });
        let index_ttl = old.expires.saturating_sub(wall).clamp(ttl, MAX_TTL);
        let index = Index {
            expires: wall + index_ttl,
            selectors: store::promote(selector, &old.selectors),
            ..old
        };
        let key = key_of(&ticket.name, index.generation, *variant);
        let (record, observer) =
            (codec::encode_entry(entry, now, wall), layer.core.observer.clone());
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
