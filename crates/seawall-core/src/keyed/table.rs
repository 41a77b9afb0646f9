//! Which slot each key has.

use std::{collections::HashMap, sync::OnceLock};

use tokio::time::Instant;

use super::{Evictability, OVERFLOW, State, pages::Pages};
use crate::util::sync::{
    RwLock,
    atomic::{AtomicU32, AtomicU64, Ordering::*},
};

/// How many slots a new key tries at the bound.
const TRIES: usize = 32;
/// The hints of a map with few keys, and of one that has outgrown those.
const FEW_HINTS: usize = 256;
const MANY_HINTS: usize = 1 << 16;
/// The last page is never made, so the indices there can stand for the shared states.
const MOST_SLOTS: usize = 1 << 31;
/// In `Slot::users`: the slot is being given to another key.
pub(super) const CHANGING: u32 = 1 << 31;

pub(super) struct Table<T> {
    slots: Pages<Slot<T>>,
    pub(super) overflow: Slot<T>,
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

/// The key shares a cache line with the first fields of the state, so those should be the busiest.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Slot<T> {
    pub(super) key: AtomicU64,
    pub(super) users: AtomicU32,
    pub(super) state: T,
}

fn hints(count: usize) -> Box<[AtomicU32]> {
    (0..count).map(|_| AtomicU32::new(0)).collect()
}

impl<T: State> Table<T> {
    pub(super) fn new() -> Box<Self> {
        Box::new(Self {
            slots: Pages::new(),
            overflow: Slot::default(),
            few_hints: hints(FEW_HINTS),
            many_hints: OnceLock::new(),
            index: RwLock::default(),
        })
    }

    /// How many slots have a key. This waits for any that is changing hands.
    pub(super) fn len(&self) -> usize {
        self.index.read().slots.len()
    }

    #[inline]
    pub(super) fn slot(&self, index: u32) -> &Slot<T> {
        self.slots.get(index).unwrap_or(&self.overflow)
    }

    /// The slot of `key`, if a hint leads to it.
    #[inline]
    pub(super) fn guess(&self, key: u64) -> Option<(u32, &Slot<T>)> {
        self.hints(key).iter().find_map(|hint| {
            let index = hint.load(Relaxed);
            Some((index, self.slots.get(index).filter(|slot| slot.key.load(Acquire) == key)?))
        })
    }

    /// The slot of `key`, which gets one if there is room.
    pub(super) fn find(&self, key: u64, max_keys: usize) -> u32 {
        let index = self.look_up(key, max_keys);
        // Two keys that want the same hint would otherwise take the lock in turn for ever.
        if let [first, second] = self.hints(key) {
            second.store(first.load(Relaxed), Relaxed);
            first.store(index, Relaxed);
        }
        index
    }

    #[inline]
    fn hints(&self, key: u64) -> &[AtomicU32] {
        let hints = self.many_hints.get().unwrap_or(&self.few_hints);
        &hints[key as usize & (hints.len() - 2)..][..2]
    }

    fn look_up(&self, key: u64, max_keys: usize) -> u32 {
        if let Some(&found) = self.index.read().slots.get(&key) {
            return found;
        }
        let mut index = self.index.write();
        if let Some(&found) = index.slots.get(&key) {
            return found;
        }
        let len = index.slots.len();
        if len == FEW_HINTS / 2 {
            self.many_hints.get_or_init(|| hints(MANY_HINTS));
        }
        let slot = if len < max_keys.min(MOST_SLOTS) {
            self.slots.reach(len as u32).key.store(key, Release);
            Some(len as u32)
        } else {
            self.reuse(&mut index, key)
        };
        slot.inspect(|&slot| _ = index.slots.insert(key, slot)).unwrap_or(OVERFLOW)
    }

    fn reuse(&self, index: &mut Index, key: u64) -> Option<u32> {
        let (now, count, start) = (Instant::now(), index.slots.len(), index.hand);
        index.hand += TRIES;
        let tried = (start..start + TRIES.min(count)).map(|place| place % count);
        for most in [Evictability::Idle, Evictability::Forgettable] {
            for place in tried.clone() {
                let slot = self.slot(place as u32);
                if slot.users.compare_exchange(0, CHANGING, SeqCst, Relaxed).is_err() {
                    continue;
                }
                let is_free = slot.state.evictability(now) <= most;
                if is_free {
                    slot.state.reset();
                    index.slots.remove(&slot.key.swap(key, Release));
                }
                slot.users.fetch_sub(CHANGING, Release);
                if is_free {
                    index.hand = place + 1;
                    return Some(place as u32);
                }
            }
        }
        None
    }
}
