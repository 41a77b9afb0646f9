use std::{
    fmt,
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
    time::Duration,
};

use quick_cache::UnitWeighter;
use seawall_core::{
    __private::{
        after,
        sync::{
            Mutex,
            atomic::{AtomicU64, Ordering::SeqCst},
        },
    },
    CacheEvent, ConfigError, EventKind, Health, Hooks, Observer, Outcome,
    config::require,
    context::Cutoff,
};
use tokio::{task::coop::consume_budget, time::Instant};

use super::config::{AsideConfig, Expiry};
use crate::{
    single_flight::{Leader, MAX_WAITS, Role, SingleFlight, Waited},
    store::new_table,
};

/// Invalidations are counted in this many counters, by the hash of their key. A load stores nothing
/// if its key's counter moved meanwhile, so two keys that share one at worst cause a further load.
const EPOCHS: usize = 1024;

type ExpiryFn<V> = dyn Fn(&V) -> Expiry + Send + Sync;

/// Values by key, each loaded once however many callers want it. Clones share one cache.
///
/// An `Err` is never stored or shared, nor is a value that the settings' `judge` finds no success,
/// or one that was loaded after a timeout told the load to stop. The key must hold everything that
/// the value depends on, including who may see it.
pub struct CacheAside<K, V>(Arc<Values<K, V>>);

struct Values<K, V> {
    items: quick_cache::sync::Cache<K, Arc<Item<V>>>,
    /// A leader tells whether its waiters should look again.
    loads: Arc<SingleFlight<K, bool>>,
    epochs: Box<[AtomicU64]>,
    hasher: RandomState,
    expiry: Box<ExpiryFn<V>>,
    patience: Duration,
    observer: Observer,
}

struct Item<V> {
    value: V,
    slides_by: Option<Duration>,
    /// `None` until it is known that no invalidation came while the value was being loaded.
    expires: Mutex<Option<Instant>>,
}

impl AsideConfig {
    /// Builds the cache, or names the setting that is not allowed.
    pub fn build<K, V>(self) -> Result<CacheAside<K, V>, ConfigError>
    where
        K: Hash + Eq + Clone,
    {
        let expiry = if self.sliding { Expiry::Sliding(self.ttl) } else { Expiry::After(self.ttl) };
        self.build_with(move |_| expiry)
    }

    /// As [`build`](Self::build), with each value's expiry taken from the value in place of `ttl`
    /// and `sliding`.
    pub fn build_with<K, V>(
        self,
        expiry: impl Fn(&V) -> Expiry + Send + Sync + 'static,
    ) -> Result<CacheAside<K, V>, ConfigError>
    where
        K: Hash + Eq + Clone,
    {
        require(self.max_entries > 0, "max_entries", "must be at least 1")?;
        require(!self.takeover_after.is_zero(), "takeover_after", "must be above zero")?;
        Ok(CacheAside::new(&self, Box::new(expiry)))
    }
}

impl<K: Hash + Eq + Clone, V> CacheAside<K, V> {
    fn new(config: &AsideConfig, expiry: Box<ExpiryFn<V>>) -> Self {
        // Small caches get one shard, so that they hold exactly as many values as they may.
        let shards = 1 << (config.max_entries / 4096).clamp(1, 32).ilog2();
        let capacity = config.max_entries / shards * shards;
        Self(Arc::new(Values {
            items: new_table(shards, capacity, capacity, UnitWeighter),
            loads: Arc::default(),
            epochs: (0..EPOCHS).map(|_| AtomicU64::new(0)).collect(),
            hasher: RandomState::new(),
            expiry,
            patience: config.takeover_after,
            observer: config.hooks.observer("cache", &Hooks::default()),
        }))
    }

    /// Removes the value for `key`. A load that is under way stores nothing.
    pub fn invalidate(&self, key: &K) {
        self.epoch(key).fetch_add(1, SeqCst);
        if self.0.items.remove(key).is_some() {
            self.emit(CacheEvent::Invalidated);
        }
    }

    /// Forgets every value, as [`invalidate`](Self::invalidate) does for one key.
    pub fn clear(&self) {
        self.0.epochs.iter().for_each(|epoch| _ = epoch.fetch_add(1, SeqCst));
        self.0.items.clear();
        self.emit(CacheEvent::Invalidated);
    }

    fn epoch(&self, key: &K) -> &AtomicU64 {
        &self.0.epochs[self.0.hasher.hash_one(key) as usize % EPOCHS]
    }

    fn emit(&self, event: CacheEvent) {
        self.0.observer.emit(EventKind::Cache(event));
    }
}

impl<K: Hash + Eq + Clone, V: Clone + 'static> CacheAside<K, V> {
    /// The value for `key`, if there is one that has not expired.
    pub fn get(&self, key: &K) -> Option<V> {
        self.find(key, CacheEvent::Hit)
    }

    /// The value for `key`: from the cache, from another caller's load, or from `load`.
    ///
    /// If this call is dropped, so is its load, and one of the callers that wait starts again.
    pub async fn get_or_load<E, F>(&self, key: K, load: impl FnOnce() -> F) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>>,
    {
        match self.turn(&key).await {
            Ok(value) => Ok(value),
            Err(leader) => self.clone().load(key, leader, load).await,
        }
    }

    /// As [`get_or_load`](Self::get_or_load), but if this call is dropped its load goes on for the
    /// callers that wait. So a load that is slower than every caller's timeout still fills the cache.
    pub async fn get_or_load_owned<E, F>(
        &self,
        key: K,
        load: impl FnOnce() -> F + Send + 'static,
    ) -> Result<V, E>
    where
        K: Send + Sync + 'static,
        V: Send + Sync,
        E: Send + 'static,
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        match self.turn(&key).await {
            Ok(value) => Ok(value),
            Err(Some(leader)) => {
                leader.run(|leader| self.clone().load(key, Some(leader), load)).await
            }
            Err(None) => self.clone().load(key, None, load).await,
        }
    }

    fn find(&self, key: &K, event: CacheEvent) -> Option<V> {
        let (item, now) = (self.0.items.get(key)?, Instant::now());
        let mut expires = item.expires.lock();
        let end = expires.filter(|&end| now < end)?;
        *expires = Some(item.slides_by.map_or(end, |ttl| after(now, ttl).max(end)));
        drop(expires);
        self.emit(event);
        Some(item.value.clone())
    }

    /// Waits for other callers' loads. Gives the value, or says that this caller must load it.
    async fn turn(&self, key: &K) -> Result<V, Option<Leader<K, bool>>> {
        // Without this, a loop on hits would keep the thread's other tasks from running.
        consume_budget().await;
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        for _ in 0..MAX_WAITS {
            let waited = match self.0.loads.join(key.clone(), self.0.patience, Duration::MAX) {
                Role::Lead(leader) => Waited::Lead(leader),
                Role::Wait(waiter) => waiter.wait(self.0.patience).await,
            };
            match (self.find(key, CacheEvent::Collapsed), waited) {
                (Some(value), _) => return Ok(value),
                (None, Waited::Lead(leader)) => return Err(Some(leader)),
                (None, Waited::Finished(false)) => break,
                (None, Waited::Finished(true) | Waited::StartAgain) => {}
            }
        }
        Err(None)
    }

    async fn load<E, F>(
        self,
        key: K,
        leader: Option<Leader<K, bool>>,
        load: impl FnOnce() -> F,
    ) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>>,
    {
        self.emit(CacheEvent::Miss);
        let epoch = self.epoch(&key).load(SeqCst);
        let (result, cutoff) = Cutoff::watch(load).await;
        let is_storable = !cutoff.has_happened()
            && result.as_ref().is_ok_and(|value| self.put(key, value, epoch));
        leader.into_iter().for_each(|leader| leader.finish(is_storable || cutoff.lost_caller()));
        result
    }

    /// Stores `value` unless `key` was invalidated after `epoch`. Says whether it was fit to store.
    fn put(&self, key: K, value: &V, epoch: u64) -> bool {
        let expiry = (self.0.expiry)(value);
        let ttl = expiry.time_left();
        if ttl.is_zero() || self.0.observer.verdict(Outcome::Value(value)).health != Health::Success
        {
            return false;
        }
        let current = self.epoch(&key);
        if current.load(SeqCst) == epoch {
            let slides_by = matches!(expiry, Expiry::Sliding(_)).then_some(ttl);
            let item =
                Arc::new(Item { value: value.clone(), slides_by, expires: Mutex::new(None) });
            self.0.items.insert(key, item.clone());
            if current.load(SeqCst) == epoch {
                *item.expires.lock() = Some(after(Instant::now(), ttl));
                self.emit(CacheEvent::Stored);
            }
        }
        true
    }
}

impl<K, V> Clone for CacheAside<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for CacheAside<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheAside").finish_non_exhaustive()
    }
}
