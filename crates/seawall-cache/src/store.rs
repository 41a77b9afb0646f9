//! Responses in memory.
//!
//! A resource has an index, which lists how its responses are chosen and has a generation that is
//! part of their keys. So a resource can have any number of variants, and removing its index
//! invalidates them all at once.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::{Arc, Weak},
};

use quick_cache::{OptionsBuilder, Weighter, sync::Cache};
use seawall_core::__private::sync::{
    Mutex,
    atomic::{AtomicBool, AtomicU64, Ordering},
};

use crate::{
    digest::Digest,
    entry::Entry,
    near::{self, Stamp},
    resource,
    tier::Invalidation,
    variant::Selector,
};

/// How many different `Vary` headers one resource may have at a time.
pub(crate) const MAX_SELECTORS: usize = 4;

/// What a slot costs beside its content: the table's own records, and the allocator's share.
const SLOT_OVERHEAD: usize = 256;

/// The heaviest slot that a thread copies. A larger response takes far longer to send than to find.
const MAX_COPY: u64 = 8 * 1024;

/// Among how many counters the changes to resources are spread.
const COUNTERS: usize = 256;

/// A digest and a generation, which is 0 for an index.
pub(crate) type SlotKey = (Digest, u64);

#[derive(Clone)]
pub(crate) enum Slot {
    Index(Arc<Index>),
    Entry(Arc<Entry>),
    /// The variant that is also good for similar requests.
    Alias(Digest),
}

impl Slot {
    /// The same slot in memory of its own, if it is small.
    pub(crate) fn copy(&self) -> Option<Self> {
        (self.weight() <= MAX_COPY).then(|| match self {
            Self::Index(index) => Self::Index(Arc::new(Index::clone(index))),
            Self::Entry(entry) => Self::Entry(Arc::new(entry.copy())),
            Self::Alias(variant) => Self::Alias(*variant),
        })
    }

    fn weight(&self) -> u64 {
        let content = match self {
            Self::Entry(entry) => entry.weight(),
            Self::Alias(_) => 0,
            Self::Index(index) => {
                let names = index.selectors.iter().flat_map(|selector| &selector.vary);
                let names: usize = names.map(|name| name.as_str().len() + 96).sum();
                size_of::<Index>() + index.name.len() + index.selectors.len() * 64 + names
            }
        };
        (content + SLOT_OVERHEAD) as u64
    }
}

#[derive(Clone)]
pub(crate) struct Index {
    name: Arc<str>,
    generation: u64,
    /// The most recently used first.
    pub(crate) selectors: Vec<Selector>,
    /// The variant stored last, which most often is the only one.
    latest: Digest,
}

#[derive(Clone)]
struct Bytes;

impl Weighter<SlotKey, Slot> for Bytes {
    fn weight(&self, _: &SlotKey, slot: &Slot) -> u64 {
        slot.weight()
    }
}

/// A stored response, and its key within its resource.
#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) variant: Digest,
    pub(crate) entry: Arc<Entry>,
}

pub(crate) struct Store {
    id: u64,
    slots: Cache<SlotKey, Slot, Bytes>,
    /// Counted after each change to a resource's slots, which voids the threads' copies of them.
    changes: Box<[AtomicU64]>,
    /// Held by every change, so that none can straddle an invalidation. Hits do not take it.
    writer: Mutex<Writer>,
}

#[derive(Default)]
struct Writer {
    generation: u64,
    tickets: HashMap<Digest, Issued>,
}

struct Issued {
    name: Arc<str>,
    void: Arc<AtomicBool>,
    ticket: Weak<Ticket>,
}

/// The right to store what a read that starts now brings back. An invalidation voids it.
pub(crate) struct Ticket {
    store: Arc<Store>,
    resource: Digest,
    pub(crate) name: Arc<str>,
    void: Arc<AtomicBool>,
}

impl Store {
    pub(crate) fn new(capacity: usize, body_limit: usize) -> Self {
        // A shard refuses an entry that is nearly its own size.
        let shards = (capacity / body_limit.max(64 << 10) / 2).clamp(1, 32);
        let slots = table(1 << shards.ilog2(), capacity, capacity / 4096, Bytes);
        static IDS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let changes = (0..COUNTERS).map(|_| AtomicU64::new(0)).collect();
        Self { id: IDS.fetch_add(1, Ordering::Relaxed), slots, changes, writer: Mutex::default() }
    }

    pub(crate) fn resize(&self, capacity: usize) {
        self.slots.set_capacity(capacity as u64);
    }

    pub(crate) fn bytes(&self) -> usize {
        usize::try_from(self.slots.weight()).unwrap_or(usize::MAX)
    }

    #[inline]
    pub(crate) fn index(&self, resource: Digest) -> Option<Arc<Index>> {
        match self.slots.get(&(resource, 0))? {
            Slot::Index(index) => Some(index),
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
        let stamp =
            Stamp { store: self.id, changes: self.changes(resource).load(Ordering::Acquire) };
        self.read(&(resource, 0), stamp, |slot| {
            let Slot::Index(index) = slot else { return None };
            let variants = index.selectors.iter().filter_map(&variant);
            let found = variants.filter_map(|variant| self.get(variant, index, stamp));
            found.reduce(
                |best, next| if next.entry.arrived > best.entry.arrived { next } else { best },
            )
        })
    }

    #[inline]
    fn get(&self, variant: Digest, index: &Index, stamp: Stamp) -> Option<Found> {
        self.read(&(variant, index.generation), stamp, |slot| match slot {
            Slot::Entry(entry) => Some(Found { variant, entry: entry.clone() }),
            Slot::Alias(variant) => self.get(*variant, index, stamp),
            Slot::Index(_) => None,
        })
    }

    #[inline]
    fn read<T>(&self, key: &SlotKey, stamp: Stamp, read: impl Fn(&Slot) -> Option<T>) -> Option<T> {
        near::with(key, stamp, || self.slots.get(key), read)
    }

    #[inline]
    fn changes(&self, resource: Digest) -> &AtomicU64 {
        &self.changes[resource.short() as usize % COUNTERS]
    }

    pub(crate) fn ticket(self: &Arc<Self>, resource: Digest, name: String) -> Arc<Ticket> {
        let mut writer = self.writer.lock();
        if let Some(ticket) =
            writer.tickets.get(&resource).and_then(|issued| issued.ticket.upgrade())
        {
            return ticket;
        }
        let (name, void) = (Arc::<str>::from(name), Arc::<AtomicBool>::default());
        let ticket = Arc::new(Ticket {
            store: self.clone(),
            resource,
            name: name.clone(),
            void: void.clone(),
        });
        writer.tickets.insert(resource, Issued { name, void, ticket: Arc::downgrade(&ticket) });
        ticket
    }

    /// Removes what `invalidation` covers, and says whether there was anything.
    pub(crate) fn invalidate(&self, invalidation: &Invalidation) -> bool {
        let mut writer = self.writer.lock();
        let void = |issued: Issued| issued.void.store(true, Ordering::Relaxed);
        if let Invalidation::Key(name) = invalidation {
            let Some(resource) = resource::digest_in(name) else { return false };
            writer.tickets.remove(&resource).into_iter().for_each(void);
            let removed = self.slots.remove(&(resource, 0));
            // Also if there was nothing, since a copy can outlive an eviction.
            count(self.changes(resource));
            let Some((_, Slot::Index(index))) = removed else { return false };
            self.slots.remove(&(index.latest, index.generation));
            return true;
        }
        let covered = writer.tickets.extract_if(|_, issued| invalidation.covers(&issued.name));
        covered.for_each(|(_, issued)| void(issued));
        let generations = std::cell::RefCell::new(HashSet::new());
        self.slots.retain(|_, slot| match slot {
            Slot::Index(index) if invalidation.covers(&index.name) => {
                generations.borrow_mut().insert(index.generation);
                false
            }
            _ => true,
        });
        self.changes.iter().for_each(count);
        drop(writer);
        let generations = generations.into_inner();
        if !generations.is_empty() {
            self.slots.retain(|(_, generation), _| !generations.contains(generation));
        }
        !generations.is_empty()
    }
}

impl Ticket {
    pub(crate) fn is_void(&self) -> bool {
        self.void.load(Ordering::Relaxed)
    }

    /// Stores a response, unless the ticket is void.
    pub(crate) fn put(
        &self,
        selector: &Selector,
        Found { variant, entry }: Found,
        alias: Option<Digest>,
    ) -> bool {
        let mut writer = self.store.writer.lock();
        if self.is_void() {
            return false;
        }
        let old = self.store.index(self.resource);
        writer.generation += 1;
        let generation = old.as_ref().map_or(writer.generation, |old| old.generation);
        let selectors = promote(selector, old.as_ref().map_or(&[], |old| &old.selectors));
        let index = Index { name: self.name.clone(), generation, selectors, latest: variant };
        self.store.slots.insert((variant, generation), Slot::Entry(entry));
        if let Some(alias) = alias {
            self.store.slots.insert((alias, generation), Slot::Alias(variant));
        }
        self.store.slots.insert((self.resource, 0), Slot::Index(Arc::new(index)));
        count(self.store.changes(self.resource));
        true
    }

    /// Removes a response that the upstream has superseded, unless another has taken its place.
    pub(crate) fn discard(&self, found: &Found) {
        if let Some(index) = self.store.index(self.resource) {
            self.store.slots.remove_if(
                &(found.variant, index.generation),
                |slot| matches!(slot, Slot::Entry(entry) if entry.serial == found.entry.serial),
            );
        }
        count(self.store.changes(self.resource));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut writer = self.store.writer.lock();
        let issued = writer.tickets.get(&self.resource);
        if issued.is_some_and(|issued| Arc::ptr_eq(&issued.void, &self.void)) {
            writer.tickets.remove(&self.resource);
        }
    }
}

fn count(changes: &AtomicU64) {
    changes.fetch_add(1, Ordering::Release);
}

/// `selectors`, with `first` in front.
pub(crate) fn promote(first: &Selector, selectors: &[Selector]) -> Vec<Selector> {
    let others = selectors.iter().filter(|&selector| selector != first);
    let mut promoted: Vec<_> =
        [first].into_iter().chain(others).take(MAX_SELECTORS).cloned().collect();
    promoted.shrink_to_fit();
    promoted
}

/// A concurrent table that evicts to stay within `capacity`, and expects about `items` items.
pub(crate) fn table<K: Hash + Eq, V: Clone, W: Weighter<K, V> + Clone>(
    shards: usize,
    capacity: usize,
    items: usize,
    weighter: W,
) -> Cache<K, V, W> {
    let options = OptionsBuilder::new()
        .shards(shards)
        .weight_capacity(capacity as u64)
        .estimated_items_capacity(items.clamp(1024, 1 << 16))
        .build()
        .expect("the required options are set");
    Cache::with_options(options, weighter, Default::default(), Default::default())
}
