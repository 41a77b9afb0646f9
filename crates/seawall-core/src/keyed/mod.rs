//! State per key, in a map of bounded size.
//!
//! States sit in slots that are reused but never freed, so a call reaches its state with a few
//! reads and no reference count. At the bound, a new key takes the slot of one that has little to
//! lose. Keys never share a state: if nearly every slot is in use, the map passes its bound, which
//! costs less than the calls that use those slots do.

mod lease;
mod pages;
mod room;
mod table;

use std::{fmt, sync::OnceLock, time::Duration};

use tokio::time::Instant;

use self::table::{CHANGING, Slot, Table};
pub use self::{
    lease::{Lease, Owner},
    room::{Seat, WaitingRoom},
};
use crate::{
    request::KeyHash,
    util::sync::atomic::{AtomicUsize, Ordering::*},
};

const UNKEYED: u32 = u32::MAX;

/// The state of one key. `Default` is the state of a key never seen.
pub trait State: Default + Send + Sync + 'static {
    /// What would be lost with this state. It is asked for the last time just before the state
    /// passes to another key, while no [`Lease`] is held.
    fn evictability(&self, now: Instant) -> Evictability;

    /// Returns to the default, for another key.
    fn reset(&self);
}

/// What forgetting a key's state would lose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evictability {
    /// Nothing.
    Idle,
    /// Some history, with this weight. If no state is idle, a light one goes before a heavy one.
    Forgettable(u64),
    /// Something that no later call would bring back, such as an operator's order.
    Keep,
}

impl Evictability {
    /// The weight of history that was last added to `age` ago. Old history weighs nothing, or it
    /// would hold its slot against every key that is in use.
    pub fn fading(weight: u64, age: Duration) -> Self {
        const DESERTED: Duration = Duration::from_secs(300);
        Self::Forgettable(if age < DESERTED { weight } else { 0 })
    }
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

    /// Every state, with that of the calls which have no key.
    pub fn states(&self) -> impl Iterator<Item = &T> {
        self.entries().map(|(_, state)| state)
    }

    /// Every state with its key. A state may pass to another key meanwhile.
    pub fn entries(&self) -> impl Iterator<Item = (KeyHash, &T)> {
        let keyed = self.table.get().into_iter();
        let keyed = keyed.flat_map(|table| (0..table.len() as u32).map(|index| table.slot(index)));
        [&self.unkeyed]
            .into_iter()
            .chain(keyed)
            .map(|slot| (KeyHash(slot.key.load(Acquire)), &slot.state))
    }

    /// The state of `key`, if it has one. This adds no key, and so displaces none.
    pub fn get(&self, key: KeyHash) -> Option<&T> {
        let index = if key == KeyHash::NONE { UNKEYED } else { self.table.get()?.get(key.0)? };
        Some(&self.slot(index).state)
    }

    /// The state of a call's `key`, which gets one if it is new. For a known key this writes no
    /// shared memory. The state may pass to another key meanwhile: change it through a [`Lease`].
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
            if index == UNKEYED {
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
        if index != UNKEYED {
            self.slot(index).users.fetch_sub(1, Release);
        }
    }
}

impl<T: State> fmt::Debug for Keyed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").field("keys", &self.keys()).finish_non_exhaustive()
    }
}
