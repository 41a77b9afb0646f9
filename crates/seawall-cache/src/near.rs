//! Each thread's own copies of the slots that it reads most.
//!
//! Reading a shared slot writes to its lock and its reference counts, and threads that answer the
//! same URL would spend most of their time passing those back and forth.

use std::cell::RefCell;

use crate::store::{Slot, SlotKey};

const PLACES: usize = 64;

/// One in so many reads of a place goes to the shared table and leaves a copy. So a place mostly
/// holds what is asked for most, copying costs little, and the table still sees what is in use.
const PERIOD: u8 = 64;

/// A store, and how many changes it has had that may concern a slot. A copy is good for one stamp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) store: u64,
    pub(crate) changes: u64,
}

#[derive(Default)]
struct Place {
    reads: u8,
    copy: Option<(SlotKey, Stamp, Slot)>,
}

thread_local! {
    static NEAR: Box<[RefCell<Place>]> = (0..PLACES).map(|_| RefCell::default()).collect();
}

/// Reads the slot for `key`: this thread's copy, or else that from `shared`. `stamp` must be from
/// before the call.
#[inline]
pub(crate) fn with<T>(
    key: &SlotKey,
    stamp: Stamp,
    shared: impl Fn() -> Option<Slot>,
    read: impl Fn(&Slot) -> Option<T>,
) -> Option<T> {
    let near = NEAR.try_with(|places| {
        let place = &mut *places[place_of(key)].try_borrow_mut().ok()?;
        place.reads = (place.reads + 1) % PERIOD;
        if place.reads == 0 {
            place.renew(key, stamp, shared());
        }
        place.copy_of(key, stamp).map(&read)
    });
    near.ok().flatten().unwrap_or_else(|| read(&shared()?))
}

impl Place {
    #[inline]
    fn copy_of(&self, key: &SlotKey, stamp: Stamp) -> Option<&Slot> {
        let (held, at, copy) = self.copy.as_ref()?;
        (held == key && *at == stamp).then_some(copy)
    }

    #[cold]
    fn renew(&mut self, key: &SlotKey, stamp: Stamp, shared: Option<Slot>) {
        if shared.is_none() || self.copy_of(key, stamp).is_none() {
            self.copy = shared.and_then(|slot| Some((*key, stamp, slot.copy()?)));
        }
    }
}

/// Indexes and responses have places of their own, so that no response displaces its index.
#[inline]
fn place_of(&(digest, generation): &SlotKey) -> usize {
    let number = digest.short().wrapping_add(generation) as usize;
    2 * (number % (PLACES / 2)) + usize::from(generation == 0)
}
