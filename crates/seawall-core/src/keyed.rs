//! State per key, in a map of bounded size.
//!
//! States sit in slots that are reused but never freed, so a call reaches its state with a few
//! reads and no reference count. At the bound, a new key takes the slot of one that is idle, else of
//! one that can be forgotten. If the slots it tries must all be kept, it shares an overflow state
//! with other such keys until one comes free.

use std::{collections::HashMap, fmt, ops::Deref, sync::OnceLock};

use tokio::time::Instant;

use crate::{
    KeyHash, Shared,
    sync::{
        RwLock,
        atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*},
    },
};

/// The default bound on keys.
pub const MAX_KEYS: usize = 16_384;

/// How many slots a new key tries at the bound.
const TRIES: usize = 32;
/// The hints of a map with few keys, and of one that has outgrown those.
const FEW_HINTS: usize = 256;
const MANY_HINTS: usize = 1 << 16;
/// In `Slot::users`: the slot is being given to another key.
const CHANGING: u32 = 1 << 31;
const UNKEYED: u32 = u32::MAX;
const OVERFLOW: u32 = u32::MAX - 1;

/// The state of one key. `Default` is the state of a key never seen.
pub trait State: Default + Send + Sync + 'static {
    /// What would be lost with this state. It is asked only while no [`Lease`] is held.
    fn worth(&self, now: Instant) -> Worth;

    /// Returns to the default, for another key.
    fn reset(&self);
}

/// What forgetting a key's state would lose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worth {
    /// Nothing.
    Idle,
    /// Some history, which may go if no state is idle.
    Forgettable,
    /// Something that must stay, such as an open circuit.
    Keep,
}

/// Where in a [`Keyed`] a state is.
#[derive(Clone, Copy, Debug)]
pub struct Place(u32);

/// A bounded map from keys to states.
pub struct Keyed<T> {
    unkeyed: Slot<T>,
    table: OnceLock<Box<Table<T>>>,
    max_keys: AtomicUsize,
}

struct Table<T> {
    slots: boxcar::Vec<Slot<T>>,
    overflow: Slot<T>,
    /// Where keys were last found. A hint is checked against the slot, so it may be wrong.
    few_hints: Box<[AtomicU32]>,
    many_hints: OnceLock<Box<[AtomicU32]>>,
    index: RwLock<Index>,
}

#[derive(Default)]
struct Index {
    slots: HashMap<u64, u32, foldhash::fast::RandomState>,
    /// Where the search for a slot to reuse goes on.
    hand: usize,
}

#[derive(Default)]
#[repr(align(64))]
struct Slot<T> {
    key: AtomicU64,
    users: AtomicU32,
    state: T,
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
        self.table.get().map_or(0, |table| table.slots.count())
    }

    /// Every state, the shared ones too.
    pub fn states(&self) -> impl Iterator<Item = &T> {
        let keyed = self.table.get().into_iter();
        let keyed = keyed
            .flat_map(|table| table.slots.iter().map(|(_, slot)| slot).chain([&table.overflow]));
        [&self.unkeyed].into_iter().chain(keyed).map(|slot| &slot.state)
    }

    /// The state of `key`, for a look that writes no shared memory. If the state is not worth
    /// keeping, it may pass to another key meanwhile: change it through [`with`](Self::with).
    #[inline]
    pub fn peek(&self, key: KeyHash) -> &T {
        &self.find(key).1.state
    }

    /// The state of `key` and its place, for a layer whose own count of calls keeps a state from
    /// passing to another key. Raise that count with `SeqCst`, and then ask [`holds`](Self::holds).
    #[inline]
    pub fn locate(&self, key: KeyHash) -> (Place, &T) {
        let (index, slot) = self.find(key);
        (Place(index), &slot.state)
    }

    /// Whether the state at `place` is `key`'s, and not about to pass to another key.
    #[inline]
    pub fn holds(&self, place: Place, key: KeyHash) -> bool {
        let slot = self.slot(place.0);
        place.0 >= OVERFLOW
            || (slot.users.load(SeqCst) & CHANGING == 0 && slot.key.load(Acquire) == key.0)
    }

    /// The state at `place`.
    #[inline]
    pub fn at(&self, place: Place) -> &T {
        &self.slot(place.0).state
    }

    /// Runs `work` on the state of `key`, which stays that key's meanwhile.
    pub fn with<U>(&self, key: KeyHash, work: impl FnOnce(&T) -> U) -> U {
        let index = self.pin(key);
        let _unpin = crate::deadline::Defer(|| self.unpin(index));
        work(&self.slot(index).state)
    }

    #[inline]
    fn slot(&self, index: u32) -> &Slot<T> {
        match self.table.get() {
            Some(table) if index != UNKEYED => {
                table.slots.get(index as usize).unwrap_or(&table.overflow)
            }
            _ => &self.unkeyed,
        }
    }

    #[inline]
    fn find(&self, key: KeyHash) -> (u32, &Slot<T>) {
        if key == KeyHash::NONE {
            return (UNKEYED, &self.unkeyed);
        }
        let table = self.table.get_or_init(Table::new);
        let hints = table.many_hints.get().unwrap_or(&table.few_hints);
        let hint = &hints[key.0 as usize & (hints.len() - 1)];
        let index = hint.load(Relaxed);
        if let Some(slot) =
            table.slots.get(index as usize).filter(|slot| slot.key.load(Acquire) == key.0)
        {
            return (index, slot);
        }
        let index = table.look_up(key.0, self.max_keys.load(Relaxed));
        hint.store(index, Relaxed);
        (index, self.slot(index))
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
            drop(self.table.get().map(|table| table.index.read()));
        }
    }

    #[inline]
    fn unpin(&self, index: u32) {
        if index < OVERFLOW {
            self.slot(index).users.fetch_sub(1, Release);
        }
    }
}

fn hints(count: usize) -> Box<[AtomicU32]> {
    (0..count).map(|_| AtomicU32::new(0)).collect()
}

impl<T: State> Table<T> {
    fn new() -> Box<Self> {
        Box::new(Self {
            slots: boxcar::Vec::new(),
            overflow: Slot::default(),
            few_hints: hints(FEW_HINTS),
            many_hints: OnceLock::new(),
            index: RwLock::default(),
        })
    }

    fn look_up(&self, key: u64, max_keys: usize) -> u32 {
        if let Some(&found) = self.index.read().slots.get(&key) {
            return found;
        }
        let mut index = self.index.write();
        if let Some(&found) = index.slots.get(&key) {
            return found;
        }
        if index.slots.len() == FEW_HINTS / 2 {
            self.many_hints.get_or_init(|| hints(MANY_HINTS));
        }
        let slot = if index.slots.len() < max_keys.min(OVERFLOW as usize) {
            Some(self.slots.push(Slot { key: AtomicU64::new(key), ..Slot::default() }))
        } else {
            self.reuse(&mut index, key)
        };
        slot.map_or(OVERFLOW, |slot| {
            index.slots.insert(key, slot as u32);
            slot as u32
        })
    }

    fn reuse(&self, index: &mut Index, key: u64) -> Option<usize> {
        let (now, count, start) = (Instant::now(), index.slots.len(), index.hand);
        index.hand += TRIES;
        let tried = (start..start + TRIES.min(count)).map(|place| place % count);
        for most in [Worth::Idle, Worth::Forgettable] {
            for place in tried.clone() {
                let slot = &self.slots[place];
                if slot.users.compare_exchange(0, CHANGING, SeqCst, Relaxed).is_err() {
                    continue;
                }
                let is_free = slot.state.worth(now) <= most;
                if is_free {
                    slot.state.reset();
                    index.slots.remove(&slot.key.swap(key, Release));
                }
                slot.users.fetch_sub(CHANGING, Release);
                if is_free {
                    index.hand = place + 1;
                    return Some(place);
                }
            }
        }
        None
    }
}

impl<T: State> fmt::Debug for Keyed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").field("keys", &self.keys()).finish_non_exhaustive()
    }
}

/// The shared part of a layer, which has a [`Keyed`] in it.
pub trait Owner {
    /// The state of one key.
    type State: State;

    /// The map.
    fn keyed(&self) -> &Keyed<Self::State>;
}

/// A key's state, which stays that key's for as long as this lives.
pub struct Lease<O: Owner> {
    owner: Shared<O>,
    index: u32,
}

impl<O: Owner> Lease<O> {
    /// Leases the state of `key`.
    #[inline]
    pub fn new(owner: &Shared<O>, key: KeyHash) -> Self {
        Self { index: owner.keyed().pin(key), owner: owner.clone() }
    }

    /// Where the state is.
    #[inline]
    pub fn place(&self) -> Place {
        Place(self.index)
    }

    /// The map's owner.
    #[inline]
    pub fn owner(&self) -> &Shared<O> {
        &self.owner
    }
}

impl<O: Owner> Deref for Lease<O> {
    type Target = O::State;

    #[inline]
    fn deref(&self) -> &O::State {
        &self.owner.keyed().slot(self.index).state
    }
}

impl<O: Owner> Drop for Lease<O> {
    #[inline]
    fn drop(&mut self) {
        self.owner.keyed().unpin(self.index);
    }
}

impl<O: Owner> fmt::Debug for Lease<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").finish_non_exhaustive()
    }
}
