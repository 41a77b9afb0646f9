use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use seawall_core::{__private::sync::Mutex, Observer};

use super::{backlog, client::Remote};
use crate::tier::Invalidation;

/// All of a cache's invalidations, for a tier that a reload gives it. That tier may hold what the
/// cache invalidated while it had another tier, or none.
#[derive(Default)]
pub(crate) struct Journal(Mutex<Recorded>);

#[derive(Default)]
struct Recorded {
    all: VecDeque<Invalidation>,
    latest: Weak<Remote>,
}

impl Journal {
    /// Notes `invalidation`, and gives the cache's latest tier, which has to be told of it.
    pub(crate) fn record(&self, invalidation: &Invalidation) -> Option<Arc<Remote>> {
        let mut recorded = self.0.lock();
        backlog::push(&mut recorded.all, invalidation);
        recorded.latest.upgrade()
    }

    /// Makes `remote` the cache's latest tier, and tells it of every invalidation so far.
    pub(crate) fn replay(&self, remote: &Arc<Remote>, observer: &Observer) {
        let mut recorded = self.0.lock();
        recorded.latest = Arc::downgrade(remote);
        let all = recorded.all.clone();
        drop(recorded);
        all.iter().for_each(|invalidation| remote.invalidate(invalidation, observer));
    }
}
