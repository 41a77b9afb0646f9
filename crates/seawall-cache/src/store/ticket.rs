//! Keeps a slow read from storing what a write has since replaced.

use std::sync::Arc;

use seawall_core::__private::sync::atomic::{AtomicBool, Ordering};

use super::{
    memory::{Found, Reading, Store},
    table::{Index, StoreValue, promote},
};
use crate::{key::Digest, rules::Selector};

/// The right to store what a read that starts now brings back. An invalidation voids it.
pub(crate) struct Ticket {
    store: Arc<Store>,
    resource: Digest,
    pub(crate) name: Arc<str>,
    void: Arc<AtomicBool>,
}

impl Ticket {
    pub(crate) fn new(store: &Arc<Store>, resource: Digest, name: String) -> Self {
        let mut writer = store.writer.lock();
        let first = || Reading { name: name.into(), void: Arc::default(), tickets: 0 };
        let Reading { name, void, tickets } = writer.reading.entry(resource).or_insert_with(first);
        *tickets += 1;
        Self { store: store.clone(), resource, name: name.clone(), void: void.clone() }
    }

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
        self.store.table.insert((variant, generation), StoreValue::Entry(entry));
        if let Some(alias) = alias {
            self.store.table.insert((alias, generation), StoreValue::Alias(variant));
        }
        self.store.table.insert((self.resource, 0), StoreValue::Index(Arc::new(index)));
        true
    }

    /// Removes a response that the upstream has superseded, unless another has taken its place.
    pub(crate) fn discard(&self, found: &Found) {
        if let Some(index) = self.store.index(self.resource) {
            self.store.table.remove_if(
                &(found.variant, index.generation),
                |value| matches!(value, StoreValue::Entry(entry) if Arc::ptr_eq(entry, &found.entry)),
            );
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut writer = self.store.writer.lock();
        // After an invalidation, the resource's record belongs to later tickets.
        if let Some(reading) = writer.reading.get_mut(&self.resource).filter(|_| !self.is_void()) {
            reading.tickets -= 1;
            if reading.tickets == 0 {
                writer.reading.remove(&self.resource);
            }
        }
    }
}
