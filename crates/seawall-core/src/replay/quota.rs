//! The bound on the memory that all calls of the process keep for further attempts.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const TOTAL: usize = 64 << 20;
/// Bodies above this size leave a quarter of the total free, so that they cannot starve small ones.
const SMALL: usize = 64 << 10;

static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// A share of the total, which is given back when this is dropped.
#[derive(Default)]
pub(crate) struct Reservation(usize);

impl Reservation {
    /// Grows to `bytes` if there is room. `limit` is the most that one body may keep: the total is
    /// at least four times that, so that a user's large limit has its effect.
    pub(crate) fn grow_to(&mut self, bytes: usize, limit: usize) -> bool {
        let total = TOTAL.max(limit.saturating_mul(4));
        self.grow_within(bytes, if bytes > SMALL { total / 4 * 3 } else { total })
    }

    /// Grows to `bytes` if half of the total stays free. This is for response bodies, which a caller
    /// may leave unread for long, and which must not keep requests from being sent again.
    pub(crate) fn grow_if_spare(&mut self, bytes: usize) -> bool {
        self.grow_within(bytes, TOTAL / 2)
    }

    fn grow_within(&mut self, bytes: usize, room: usize) -> bool {
        let more = bytes.saturating_sub(self.0);
        let take = |in_use: usize| in_use.checked_add(more).filter(|&sum| sum <= room);
        let has_grown = IN_USE.try_update(Relaxed, Relaxed, take).is_ok();
        self.0 += if has_grown { more } else { 0 };
        has_grown
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        IN_USE.fetch_sub(self.0, Relaxed);
    }
}
