//! The permit of a call in progress.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    __private::{Lease, Shared, sync::atomic::Ordering::Relaxed},
    Answer, Error, EventKind, Health, Outcome,
    admit::Permit,
    body::{End, Watcher},
    context::Notes,
};
use tokio::time::Instant;

use crate::{
    Release,
    compartment::Compartment,
    limiter::{Limiter, millis},
};

/// One of a compartment's places. Dropping it makes room for the next call.
#[derive(Debug)]
struct Occupied(Lease<Shared<Limiter>>);

impl Drop for Occupied {
    #[inline]
    fn drop(&mut self) {
        self.0.leave(&self.0.owner().live.bounds);
    }
}

/// The permit of a call. If the response's body streams, this travels with the body.
#[derive(Debug)]
pub struct BulkheadPermit {
    /// The place is in one of these two. It is shared with any work that may outlive the call.
    own: Option<Occupied>,
    shared: Option<Arc<Occupied>>,
    /// When the call began, in milliseconds. Only an adaptive limit looks.
    began: u64,
    /// How many calls were in progress when it began.
    company: usize,
}

impl BulkheadPermit {
    /// Takes charge of a permit that has been counted in `compartment`.
    #[inline]
    pub(crate) fn new(compartment: Lease<Shared<Limiter>>, began: u64) -> Self {
        let company = compartment.running();
        Self { own: Some(Occupied(compartment)), shared: None, began, company }
    }
}

impl Permit for BulkheadPermit {
    #[inline]
    fn finish<A: Answer>(self, result: &mut Result<A, Error>) {
        let Some(Occupied(compartment)) = self.own.as_ref().or(self.shared.as_deref()) else {
            return;
        };
        let limiter = compartment.owner();
        if let Some(slow) = limiter.slow {
            let began = compartment.wants_latency(self.began, slow).then_some(self.began);
            let company =
                compartment.is_news(self.company, &limiter.config).then_some(self.company);
            if began.is_some() || company.is_some() {
                adapt(limiter, compartment, began, company, Outcome::of(result));
            }
        }
        if limiter.config.release == Release::Body
            && let Some(response) = result.as_mut().ok().and_then(A::streaming)
        {
            response.body_mut().watch(self);
        }
    }

    #[inline]
    fn observe(&mut self, notes: Option<&Notes>) {
        for work in notes.into_iter().flat_map(|notes| &notes.detached) {
            self.shared = self.own.take().map(Arc::new).or(self.shared.take());
            self.shared.iter().for_each(|place| work.hold(place.clone()));
        }
    }
}

impl Watcher for BulkheadPermit {
    fn end(self: Box<Self>, _: End<'_>) {}
}

/// Tells an adaptive limit those facts about a call that it has a use for.
#[inline(never)]
fn adapt(
    limiter: &Limiter,
    compartment: &Compartment,
    began: Option<u64>,
    company: Option<usize>,
    outcome: Outcome<'_>,
) {
    // A reload may have fixed the limit since this call began.
    if !limiter.live.adapts.load(Relaxed)
        || outcome.error().is_some_and(|error| error.is_timeout() || error.is_refusal())
    {
        return;
    }
    let succeeded = limiter.observer.verdict(outcome).health == Health::Success;
    if succeeded && let Some(company) = company {
        compartment.prove(company);
    }
    let has_changed = began.is_some_and(|began| {
        let now = Instant::now();
        let latency = Duration::from_millis(millis(now).saturating_sub(began));
        // A slow failure took its turn like any other call. A fast one may have been shed in front of
        // the queue, and says nothing about it.
        let is_slow = limiter.slow.is_some_and(|slow| latency >= Duration::from_millis(slow));
        (succeeded || is_slow) && compartment.adapt(latency, &limiter.config, now)
    });
    let bounds = &limiter.live.bounds;
    compartment.grant(bounds);
    if has_changed {
        limiter.observer.emit(EventKind::LimitChanged { limit: compartment.limit(bounds) });
    }
}
