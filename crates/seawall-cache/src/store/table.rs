//! What the table of a [`Store`](super::Store) holds.
//!
//! A resource has an index, which lists how its responses are chosen and has a generation that is
//! part of their keys. So a resource can have any number of variants, and removing its index
//! invalidates them all at once.

use std::{hash::Hash, sync::Arc};

use quick_cache::{OptionsBuilder, Weighter, sync::Cache};

use super::entry::Entry;
use crate::{key::Digest, rules::Selector};

/// How many different `Vary` headers one resource may have at a time.
pub(crate) const MAX_SELECTORS: usize = 4;

/// What a value costs beside its content: the table's own records, and the allocator's share.
const VALUE_OVERHEAD: usize = 256;

/// A resource and 0 for an index; otherwise a variant and the generation of its index.
pub(super) type StoreKey = (Digest, u64);

#[derive(Clone)]
pub(super) enum StoreValue {
    Index(Arc<Index>),
    Entry(Arc<Entry>),
    /// Points to a variant that is also good for similar requests.
    Alias(Digest),
}

pub(crate) struct Index {
    /// The resource's name, which invalidations are compared with.
    pub(super) name: Arc<str>,
    pub(super) generation: u64,
    /// The most recently used first.
    pub(crate) selectors: Vec<Selector>,
    /// The variant stored last, which most often is the only one.
    pub(super) latest: Digest,
}

/// Weighs a value by the memory that it holds.
#[derive(Clone)]
pub(super) struct ByMemory;

impl Weighter<StoreKey, StoreValue> for ByMemory {
    fn weight(&self, _: &StoreKey, value: &StoreValue) -> u64 {
        let content = match value {
            StoreValue::Entry(entry) => entry.weight(),
            StoreValue::Alias(_) => 0,
            StoreValue::Index(index) => {
                let names = index.selectors.iter().flat_map(|selector| &selector.vary);
                let names: usize = names.map(|name| name.as_str().len() + 96).sum();
                size_of::<Index>() + index.name.len() + index.selectors.len() * 64 + names
            }
        };
        (content + VALUE_OVERHEAD) as u64
    }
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
pub(crate) fn new_table<K: Hash + Eq, V: Clone, W: Weighter<K, V> + Clone>(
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
