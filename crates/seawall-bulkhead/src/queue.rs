//! The calls that wait for a permit, best first.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    task::Waker,
};

use seawall_core::Priority;

use crate::QueueOrder;

/// How much a call matters. Within a priority, a first attempt outranks a retry or a hedge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) priority: Priority,
    pub(crate) is_first_attempt: bool,
}

/// A place in the queue. The greatest goes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(Rank, i64);

/// What has become of a call that joined.
#[derive(Debug)]
pub(crate) enum Progress {
    /// With the waker that it had, to be dropped outside the lock.
    Waiting(#[expect(dead_code, reason = "only dropped")] Waker),
    Granted,
    Displaced,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    waiting: BTreeMap<Ticket, Waker>,
    /// Calls that own a permit and have yet to pick it up.
    granted: BTreeSet<Ticket>,
    joined: i64,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Adds a call. A full queue takes it only in place of a lesser one, whose waker this gives.
    pub(crate) fn join(
        &mut self,
        rank: Rank,
        order: QueueOrder,
        capacity: usize,
    ) -> Option<(Ticket, Option<Waker>)> {
        let displaced = if self.len() < capacity {
            None
        } else {
            Some(self.waiting.first_entry().filter(|last| last.key().0 < rank)?.remove())
        };
        self.joined += 1;
        let ticket =
            Ticket(rank, if order == QueueOrder::Lifo { self.joined } else { -self.joined });
        self.waiting.insert(ticket, Waker::noop().clone());
        Some((ticket, displaced))
    }

    /// Gives a permit to the best call, and returns its waker.
    pub(crate) fn grant(&mut self) -> Option<Waker> {
        let (ticket, waker) = self.waiting.pop_last()?;
        self.granted.insert(ticket);
        Some(waker)
    }

    /// Looks a call up. If it is still waiting, it takes `waker` from there, or leaves if that is empty.
    pub(crate) fn check(&mut self, ticket: Ticket, waker: &mut Option<Waker>) -> Progress {
        let old = match self.waiting.get_mut(&ticket) {
            Some(slot) if let Some(waker) = waker.take() => Some(mem::replace(slot, waker)),
            _ => self.waiting.remove(&ticket),
        };
        match old {
            Some(old) => Progress::Waiting(old),
            None if self.granted.remove(&ticket) => Progress::Granted,
            None => Progress::Displaced,
        }
    }
}
