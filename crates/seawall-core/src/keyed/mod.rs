//! State per key, in a map of bounded size.
//!
//! States sit in slots that are reused but never freed, so a call reaches its state with a few
//! reads and no reference count. At the bound, a new key takes the slot of one that is idle, else of
//! one that can be forgotten. If the slots it tries must all be kept, it shares an overflow state
//! with other such keys until one comes free.

mod lease;
mod pages;
mod table;

use std::{fmt, sync::OnceLock};

use tokio::time::Instant;

pub use self::lease::{Lease, Owner};
use self::table::{CHANGING, Slot, Table};
use crate::{
    request::KeyHash,
    util::sync::atomic::{AtomicUsize, Ordering::*},
};

const UNKEYED: u32 = u32::MAX;
const OVERFLOW: u32 = u32::MAX - 1;

/// The state of one key. `Default` is the state of a key never seen.
pub trait State: Default + Send + Sync + 'static {
    /// What would be lost with this state. It is asked just before the state may pass to another key,
    /// and only while no [`Lease`] is held.
    fn evictability(&self, now: Instant) -> Evictability;

    /// Returns to the default, for another key.
    fn reset(&self);
}

/// What forgetting a key's state would lose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evictability {
    /// Nothing.
    Idle,
    /// Some history, which may go if no state is idle.
    Forgettable,
    /// Something that must stay, such as an open circuit.
    Keep,
}

/// A bounded map from keys to states.
pub struct Keyed<T> {
    unkeyed: Slot<T>,
    table: OnceLock<Box<Table<T>>>,
    max_keys: AtomicUsize,
}

impl<T: State> Keyed<T> {
    /// An empty map for up to `max_keys` keys.
    pub fn new(max_keys: usize) -> Self {
        Self {
            unkeyed: Slot::default(),
            table: OnceLock::new(),
            max_keys: AtomicUsize::new(max_keys),
        }
    }

    /// Changes the bound. A lower one stops growth, and frees nothing.
    pub fn set_max_keys(&self, max_keys: usize) {
        self.max_keys.store(max_keys, Relaxed);
    }

    /// How many keys have a state of their own.
    pub fn keys(&self) -> usize {
        self.table.get().map_or(0, |table| table.len())
    }

    /// Every state, the shared ones too.
    pub fn states(&self) -> impl Iterator<Item = &T> {
        let keyed = self.table.get().into_iter();
        let keyed = keyed.flat_map(|table| {
            (0..table.len() as u32).map(|index| table.slot(index)).chain([&table.overflow])
        });
        [&self.unkeyed].into_iter().chain(keyed).map(|slot| &slot.state)
    }

    /// The state of `key`, for a look that writes no shared memory. If the state is not worth
    /// keeping, it may pass to another key meanwhile: change it through a [`Lease`].
    #[inline]
    pub fn peek(&self, key: KeyHash) -> &T {
        &self.find(key).1.state
    }

    /// Leases the state of `key`, for as long as the map is borrowed.
    #[inline]
    pub fn lease(&self, key: KeyHash) -> Lease<&Self> {
        Lease::new(&self, key)
    }

    #[inline]
    fn slot(&self, index: u32) -> &Slot<T> {
        match self.table.get() {
            Some(table) if index != UNKEYED => table.slot(index),
            _ => &self.unkeyed,
        }
    }

    #[inline]
    fn find(&self, key: KeyHash) -> (u32, &Slot<T>) {
        if key == KeyHash::NONE {
            return (UNKEYED, &self.unkeyed);
        }
        self.table.get().and_then(|table| table.guess(key.0)).unwrap_or_else(|| self.search(key))
    }

    #[cold]
    fn search(&self, key: KeyHash) -> (u32, &Slot<T>) {
        let table = self.table.get_or_init(Table::new);
        let index = table.find(key.0, self.max_keys.load(Relaxed));
        (index, table.slot(index))
    }

    #[inline]
    fn pin(&self, key: KeyHash) -> u32 {
        loop {
            let (index, slot) = self.find(key);
            if index >= OVERFLOW {
                return index;
            }
            if slot.users.fetch_add(1, AcqRel) & CHANGING == 0 && slot.key.load(Acquire) == key.0 {
                return index;
            }
            slot.users.fetch_sub(1, Release);
            // A slot changes hands under the write lock, so this waits for the change to end.
            self.keys();
        }
    }

    #[inline]
    fn unpin(&self, index: u32) {
        if index < OVERFLOW {
            self.slot(index).users.fetch_sub(1, Release);
        }
    }
}

impl<T: State> fmt::Debug for Keyed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").field("keys", &self.keys()).finish_non_exhaustive()
    }
}
