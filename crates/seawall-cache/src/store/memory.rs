//! Finds responses in memory, and invalidates them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use quick_cache::sync::Cache;
use seawall_core::__private::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering},
};

use super::{
    budget::{self, Budget},
    entry::Entry,
    table::{ByMemory, Index, StoreKey, StoreValue, new_table},
};
use crate::{
    config::CacheConfig,
    key::{Digest, resource},
    rules::Selector,
    tier::Invalidation,
};

/// A stored response, and its key within its resource.
#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) variant: Digest,
    pub(crate) entry: Arc<Entry>,
}

pub(crate) struct Store {
    pub(super) table: Cache<StoreKey, StoreValue, ByMemory>,
    /// Held by every change, so that none can straddle an invalidation. Hits do not take it.
    pub(super) writer: Mutex<Writer>,
    pub(crate) budget: Budget,
}

#[derive(Default)]
pub(super) struct Writer {
    pub(super) generation: u64,
    /// The resources that are being read from the upstream.
    pub(super) reading: HashMap<Digest, Reading>,
}

/// What the tickets for one resource share.
pub(super) struct Reading {
    pub(super) name: Arc<str>,
    /// Is set by an invalidation.
    pub(super) void: Arc<AtomicBool>,
    pub(super) tickets: usize,
}

impl Store {
    pub(crate) fn new(config: &CacheConfig) -> Self {
        let stored = budget::for_stored(config.capacity.0);
        // A shard refuses an entry that is nearly its own size.
        let shards = (stored / config.body_limit().max(64 << 10) / 2).clamp(1, 32);
        let table = new_table(1 << shards.ilog2(), stored, stored / 4096, ByMemory);
        Self { table, writer: Mutex::default(), budget: Budget::default() }
    }

    pub(crate) fn resize(&self, capacity: usize) {
        self.table.set_capacity(budget::for_stored(capacity) as u64);
        self.budget.resize(capacity);
    }

    pub(crate) fn bytes(&self) -> usize {
        usize::try_from(self.table.weight()).unwrap_or(usize::MAX)
    }

    #[inline]
    pub(crate) fn index(&self, resource: Digest) -> Option<Arc<Index>> {
        match self.table.get(&(resource, 0))? {
            StoreValue::Index(index) => Some(index),
            _ => None,
        }
    }

    /// The newest response that any of the resource's selectors chooses.
    #[inline]
    pub(crate) fn find(
        &self,
        resource: Digest,
        variant: impl Fn(&Selector) -> Option<Digest>,
    ) -> Option<Found> {
        let index = self.index(resource)?;
        let variants = index.selectors.iter().filter_map(variant);
        let found = variants.filter_map(|variant| self.get(variant, index.generation));
        found.reduce(|best, next| if next.entry.arrived > best.entry.arrived { next } else { best })
    }

    #[inline]
    fn get(&self, variant: Digest, generation: u64) -> Option<Found> {
        match self.table.get(&(variant, generation))? {
            StoreValue::Entry(entry) => Some(Found { variant, entry }),
            StoreValue::Alias(variant) => self.get(variant, generation),
            StoreValue::Index(_) => None,
        }
    }

    /// Removes what `invalidation` covers, and says whether there was anything.
    pub(crate) fn invalidate(&self, invalidation: &Invalidation) -> bool {
        let mut writer = self.writer.lock();
        let void = |reading: Reading| reading.void.store(true, Ordering::Relaxed);
        if let Invalidation::Key(name) = invalidation {
            let Some(resource) = resource::digest_in(name) else { return false };
            writer.reading.remove(&resource).into_iter().for_each(void);
            let removed = self.table.remove(&(resource, 0));
            let Some((_, StoreValue::Index(index))) = removed else { return false };
            self.table.remove(&(index.latest, index.generation));
            return true;
        }
        let covered = writer.reading.extract_if(|_, reading| invalidation.covers(&reading.name));
        covered.for_each(|(_, reading)| void(reading));
        let generations = std::cell::RefCell::new(HashSet::new());
        self.table.retain(|_, value| match value {
            StoreValue::Index(index) if invalidation.covers(&index.name) => {
                generations.borrow_mut().insert(index.generation);
                false
            }
            _ => true,
        });
        drop(writer);
        let generations = generations.into_inner();
        if !generations.is_empty() {
            self.table.retain(|(_, generation), _| !generations.contains(generation));
        }
        !generations.is_empty()
    }
}
