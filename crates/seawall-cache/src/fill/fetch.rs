use seawall_core::{__private::Shared, context::Cutoff};

use crate::{
    loads::{Leader, LeaderResult},
    remote::TierLookup,
    state::State,
    store::{Found, Ticket},
};

/// One call to the upstream whose result may be stored.
pub(crate) struct Fetch {
    pub(crate) state: Shared<State>,
    pub(crate) ticket: Ticket,
    /// Is set if other requests can wait for this call.
    pub(crate) leader: Option<Leader>,
    /// Is set if the response may be written to the second tier.
    pub(crate) tier: Option<TierLookup>,
    /// The stored response that the upstream's replaces. It stays in use until that is complete.
    pub(crate) superseded: Option<Found>,
    /// Whether the upstream was told to stop, so that what it gave may be partial.
    pub(crate) cutoff: Cutoff,
}

impl Fetch {
    pub(crate) fn new(state: Shared<State>, ticket: Ticket, leader: Option<Leader>) -> Self {
        Self { state, ticket, leader, tier: None, superseded: None, cutoff: Cutoff::default() }
    }

    /// Removes the superseded response, and tells the waiters, if any, what to do next.
    pub(crate) fn finish(&mut self, result: LeaderResult) {
        if let Some(old) = self.superseded.take() {
            self.ticket.discard(&old);
        }
        if let Some(leader) = self.leader.take() {
            let result = if self.cutoff.lost_caller() { LeaderResult::LookAgain } else { result };
            self.state.loads.finish(leader, result);
        }
    }
}
