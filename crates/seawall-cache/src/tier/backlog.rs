//! Invalidations that a tier has yet to be told of.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use seawall_core::{__private::sync::Mutex, Observer};

use super::{Invalidation, remote::Remote};

/// How many invalidations are kept. More become one that covers everything.
const MAX_KEPT: usize = 4096;

/// Adds `invalidation` to `backlog`, unless it is there already.
pub(super) fn push(backlog: &mut VecDeque<Invalidation>, invalidation: &Invalidation) {
    let everything = Invalidation::everything();
    if backlog.len() >= MAX_KEPT {
        *backlog = [everything].into();
    } else if !backlog.iter().any(|kept| kept == invalidation || *kept == everything) {
        backlog.push_back(invalidation.clone());
    }
}

/// All of a cache's invalidations, for a tier that a reload gives it. That tier may hold what the
/// cache invalidated while it had another tier, or none.
#[derive(Default)]
pub(crate) struct Journal(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    all: VecDeque<Invalidation>,
    latest: Weak<Remote>,
}

impl Journal {
    /// Notes `invalidation`, and gives the cache's latest tier, which has to be told of it.
    pub(crate) fn record(&self, invalidation: &Invalidation) -> Option<Arc<Remote>> {
        let mut entries = self.0.lock();
        push(&mut entries.all, invalidation);
        entries.latest.upgrade()
    }

    /// Makes `remote` the cache's latest tier, and tells it of every invalidation so far.
    pub(crate) fn replay(&self, remote: &Arc<Remote>, observer: &Observer) {
        let mut entries = self.0.lock();
        entries.latest = Arc::downgrade(remote);
        let all = entries.all.clone();
        drop(entries);
        all.iter().for_each(|invalidation| remote.invalidate(invalidation, observer));
    }
}
