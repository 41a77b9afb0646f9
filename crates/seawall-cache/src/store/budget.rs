use std::sync::Arc;

use crate::quota::Quota;

/// Counts the bodies that are in memory, so that those outside the table stay within `capacity` too.
#[derive(Default)]
pub(crate) struct Budget {
    /// The bytes of bodies that are arriving, or on their way to the second tier.
    pub(crate) transit: Arc<Quota>,
    /// The bytes of complete bodies: stored, or evicted but still being sent to a slow caller.
    pub(crate) bodies: Arc<Quota>,
}

/// The part of `capacity` that stored responses may fill.
pub(super) fn for_stored(capacity: usize) -> usize {
    capacity / 3 * 2
}

impl Budget {
    pub(super) fn resize(&self, capacity: usize) {
        // The last twelfth is for the holes that the allocator leaves between bodies.
        self.transit.set_limit(capacity / 4);
        self.bodies.set_limit(for_stored(capacity) + capacity / 4);
    }

    /// Whether the bodies that are alive or arriving leave room for `more` bytes.
    pub(crate) fn has_room(&self, more: usize) -> bool {
        self.bodies.has_room(self.transit.used().saturating_add(more))
    }
}
