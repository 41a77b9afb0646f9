//! The bound on the calls that wait in a layer, over all of its keys.

use std::sync::Arc;

use crate::util::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most calls that wait in one layer, unless it lets one key have more than half of that.
const SEATS: usize = 65_536;

/// Counts the calls that wait in a layer.
///
/// A key may have no more waiters than there are seats still free. So long queues stop growing
/// while there is room left, and a key with a short one finds a seat.
#[derive(Debug, Default)]
pub struct WaitingRoom(Arc<AtomicUsize>);

/// A waiting call's place in a [`WaitingRoom`], until it is dropped.
#[derive(Debug)]
pub struct Seat(Arc<AtomicUsize>);

impl WaitingRoom {
    /// How many waiters a key may have now, where the settings allow `per_key`.
    pub fn allowance(&self, per_key: usize) -> usize {
        let seats = SEATS.max(per_key.saturating_mul(2));
        per_key.min(seats.saturating_sub(self.0.load(Relaxed)))
    }

    /// Counts a call that was within its key's allowance.
    pub fn enter(&self) -> Seat {
        self.0.fetch_add(1, Relaxed);
        Seat(self.0.clone())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
