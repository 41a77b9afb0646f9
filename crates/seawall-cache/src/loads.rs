//! The calls to the upstream that several requests wait for.

use std::sync::Arc;

use seawall_core::__private::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{
    key::Digest,
    quota::Quota,
    rules::Failure,
    single_flight::{self, SingleFlight},
};

/// How many refreshes may run in the background.
const MAX_REFRESHES: usize = 256;

/// How many loads are remembered as [`Unshared`](LeaderResult::Unshared).
const MAX_UNSHARED: usize = 1024;

pub(crate) type Leader = single_flight::Leader<Digest, LeaderResult>;

/// What a leader tells its waiters. They get no response from it: each looks in the cache for
/// itself, so a waiter can be given nothing that a later caller could not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LeaderResult {
    /// Waiters that find no response wait again, and one of them leads.
    LookAgain,
    /// Each waiter makes its own call.
    CallAlone,
    /// As `CallAlone`, and later callers do not wait at all, since the response was not for sharing.
    Unshared,
    /// Waiters take a stale response if one covers this failure, and otherwise make their own call.
    Failed(Failure),
}

pub(crate) struct Loads {
    pub(crate) in_progress: Arc<SingleFlight<Digest, LeaderResult>>,
    pub(crate) refreshes: Arc<Quota>,
    /// The keys of the loads that last ended as `Unshared`. A newer one may displace an older.
    unshared: Box<[AtomicU64]>,
}

impl Loads {
    pub(crate) fn new() -> Self {
        let unshared = (0..MAX_UNSHARED).map(|_| AtomicU64::new(0)).collect();
        Self { in_progress: Arc::default(), refreshes: Quota::new(MAX_REFRESHES), unshared }
    }

    /// Whether the last load of `key` was of no use to its waiters.
    pub(crate) fn was_unshared(&self, key: &Digest) -> bool {
        self.place(key).load(Relaxed) == key.short()
    }

    /// Tells the waiters of `leader` the result, and remembers whether waiting was of use.
    pub(crate) fn finish(&self, leader: Leader, result: LeaderResult) {
        let (place, key) = (self.place(leader.key()), leader.key().short());
        match result {
            LeaderResult::Unshared => place.store(key, Relaxed),
            LeaderResult::LookAgain => _ = place.compare_exchange(key, 0, Relaxed, Relaxed),
            LeaderResult::CallAlone | LeaderResult::Failed(_) => {}
        }
        leader.finish(result);
    }

    fn place(&self, key: &Digest) -> &AtomicU64 {
        &self.unshared[key.short() as usize % MAX_UNSHARED]
    }
}
