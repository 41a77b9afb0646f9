//! Which slot each key has.

use std::{cmp::Reverse, collections::HashMap, sync::OnceLock};

use tokio::time::Instant;

use super::{Evictability, State, pages::Pages};
use crate::util::sync::{
    RwLock,
    atomic::{AtomicU32, AtomicU64, Ordering::*},
};

/// How many slots a new key tries at the bound.
const TRIES: usize = 32;
/// A map with this many keys looks at a few slots for an idle one before it grows, so that its
/// size follows the keys in use and not all that were ever seen.
const THRIFTY_FROM: usize = 16_384;
const THRIFTY_TRIES: usize = 4;
/// The hints of a map with few keys, and of one that has outgrown those.
const FEW_HINTS: usize = 256;
const MANY_HINTS: usize = 1 << 16;
/// Leaves ample room below the index that stands for no key.
const MOST_SLOTS: usize = 1 << 31;
/// In `Slot::users`: the slot is being given to another key.
pub(super) const CHANGING: u32 = 1 << 31;

pub(super) struct Table<T> {
    slots: Pages<Slot<T>>,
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
    /// For each slot, how many keys had arrived when its own did.
    arrived: Vec<u64>,
    arrivals: u64,
    /// How many slots the hand has passed in this lap in runs where none could be reused.
    busy: usize,
    /// The size to which the map may grow because its slots were busy, whatever its bound.
    needed: usize,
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
        self.slots.reach(index)
    }

    /// The slot of `key`, if it has one.
    pub(super) fn get(&self, key: u64) -> Option<u32> {
        self.index.read().slots.get(&key).copied()
    }

    /// The slot of `key`, if a hint leads to it.
    #[inline]
    pub(super) fn guess(&self, key: u64) -> Option<(u32, &Slot<T>)> {
        self.hints(key).iter().find_map(|hint| {
            let index = hint.load(Relaxed);
            Some((index, self.slots.get(index).filter(|slot| slot.key.load(Acquire) == key)?))
        })
    }

    /// The slot of `key`, which gets one if it is new.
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
        if let Some(found) = self.get(key) {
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
        let slot = self.reuse(&mut index, key, max_keys.min(MOST_SLOTS)).unwrap_or_else(|| {
            self.slot(len as u32).key.store(key, Release);
            index.arrived.push(0);
            len
        });
        index.arrivals += 1;
        index.arrived[slot] = index.arrivals;
        index.slots.insert(key, slot as u32);
        slot as u32
    }

    /// Gives `key` the slot of another, unless the map should grow.
    fn reuse(&self, index: &mut Index, key: u64, max_keys: usize) -> Option<usize> {
        let len = index.slots.len();
        if len < max_keys.max(index.needed) {
            let tries = (len >= THRIFTY_FROM).then_some(THRIFTY_TRIES)?;
            return self.evict(index, key, tries, Evictability::Idle);
        }
        let tries = TRIES.min(len);
        loop {
            let found = self.evict(index, key, tries, Evictability::Forgettable(u64::MAX));
            if found.is_some() {
                return found;
            }
            index.busy += tries;
            if index.busy >= len - len / 8 {
                // Room for more than one key spares the next ones this search.
                (index.needed, index.busy) = (len + len / 8, 0);
                return None;
            }
        }
    }

    /// Gives `key` whichever of the next `tries` slots has least to lose, if that is at most `most`.
    ///
    /// Among equals the newest key goes. Were it the oldest, callers who take turns would each be
    /// forgotten just before their next call, as soon as they were one too many.
    fn evict(
        &self,
        index: &mut Index,
        key: u64,
        tries: usize,
        most: Evictability,
    ) -> Option<usize> {
        let (now, len) = (Instant::now(), index.slots.len());
        if index.hand >= len {
            (index.hand, index.busy) = (0, 0);
        }
        let mut best = None;
        for _ in 0..tries {
            let place = index.hand % len;
            index.hand += 1;
            let slot = self.slot(place as u32);
            if slot.users.load(Acquire) == 0 {
                let found = (slot.state.evictability(now), Reverse(index.arrived[place]), place);
                best = Some(best.map_or(found, |best| found.min(best)));
                if found.0 == Evictability::Idle {
                    break;
                }
            }
        }
        let (.., place) = best?;
        let slot = self.slot(place as u32);
        slot.users.compare_exchange(0, CHANGING, SeqCst, Relaxed).ok()?;
        let is_free = slot.state.evictability(now) <= most;
        if is_free {
            slot.state.reset();
            index.slots.remove(&slot.key.swap(key, Release));
        }
        slot.users.fetch_sub(CHANGING, Release);
        is_free.then_some(place)
    }
}
