use std::sync::Arc;

use bytes::Bytes;
use seawall_core::__private::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A bounded amount, of bytes or of tasks, that is lent out in claims.
#[derive(Default)]
pub(crate) struct Quota {
    limit: AtomicUsize,
    used: AtomicUsize,
}

/// A part of a [`Quota`], given back on drop.
pub(crate) struct Claim {
    quota: Arc<Quota>,
    amount: usize,
}

/// Smaller bodies are not counted, since each costs less than the connection that holds it.
const MIN_TRACKED: usize = 16 * 1024;

struct Tracked {
    bytes: Bytes,
    _claim: Claim,
}

impl AsRef<[u8]> for Tracked {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Quota {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit: AtomicUsize::new(limit), used: AtomicUsize::new(0) })
    }

    pub(crate) fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn has_room(&self, more: usize) -> bool {
        self.used().saturating_add(more) <= self.limit.load(Relaxed)
    }

    pub(crate) fn claim(self: &Arc<Self>, amount: usize) -> Option<Claim> {
        let mut claim = Claim { quota: self.clone(), amount: 0 };
        claim.grow(amount).then_some(claim)
    }

    /// Counts `bytes`, past the limit if need be, for as long as any part of them is alive.
    pub(crate) fn track(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        if bytes.len() < MIN_TRACKED {
            return bytes;
        }
        self.used.fetch_add(bytes.len(), Relaxed);
        let _claim = Claim { quota: self.clone(), amount: bytes.len() };
        Bytes::from_owner(Tracked { bytes, _claim })
    }
}

impl Claim {
    pub(crate) fn grow(&mut self, more: usize) -> bool {
        let limit = self.quota.limit.load(Relaxed);
        let add = |used: usize| used.checked_add(more).filter(|&sum| sum <= limit);
        self.quota.used.try_update(Relaxed, Relaxed, add).map(|_| self.amount += more).is_ok()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(self.amount, Relaxed);
    }
}
