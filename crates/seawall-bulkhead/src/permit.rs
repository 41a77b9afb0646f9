//! The permit of a call in progress.

use std::sync::Arc;

use seawall_core::{
    __private::{Lease, Moment, Shared, sync::atomic::Ordering::Relaxed},
    Answer, Error, EventKind, Health, Outcome,
    admit::Permit,
    body::{End, Watcher},
    context::Notes,
};

use crate::{Release, adaptive, compartment::Arrival, limiter::Limiter, routes::Slot};

/// One of a compartment's places. Dropping it makes room for the next call.
#[derive(Debug)]
struct Occupied {
    compartment: Lease<Shared<Limiter>>,
    slot: Option<Slot>,
}

impl Drop for Occupied {
    #[inline]
    fn drop(&mut self) {
        let compartment = &*self.compartment;
        if let Some(slot) = self.slot {
            compartment.routes.get(slot).leave();
        }
        compartment.leave(&self.compartment.owner().live.ceiling);
    }
}

/// The permit of a call. If the response's body streams, this travels with the body.
#[derive(Debug)]
pub struct BulkheadPermit {
    /// The place is in one of these two. It is shared with any work that may outlive the call.
    own: Option<Occupied>,
    shared: Option<Arc<Occupied>>,
    /// Set while an adaptive limit has yet to hear how the call ended.
    arrival: Option<Arrival>,
    /// When the call's wait for the permit ended.
    began: Moment,
}

impl BulkheadPermit {
    /// Takes charge of a permit that has been counted in `compartment`.
    #[inline]
    pub(crate) fn new(compartment: Lease<Shared<Limiter>>, arrival: Option<Arrival>) -> Self {
        let (slot, began) = (arrival.map(|it| it.slot), arrival.map_or(Moment::ZERO, |it| it.at));
        if let Some(slot) = slot {
            compartment.routes.get(slot).enter();
        }
        Self { own: Some(Occupied { compartment, slot }), shared: None, arrival, began }
    }

    /// Leaves the time that the call has waited out of its latency.
    pub(crate) fn after_waiting(mut self) -> Self {
        self.began = Moment::now();
        self
    }

    #[inline]
    fn compartment(&self) -> Option<&Lease<Shared<Limiter>>> {
        self.own.as_ref().or(self.shared.as_deref()).map(|place| &place.compartment)
    }
}

impl Permit for BulkheadPermit {
    #[inline]
    fn finish<A: Answer>(mut self, result: &mut Result<A, Error>) {
        let arrival = self.arrival.take();
        let Some(compartment) = self.compartment() else { return };
        let limiter = compartment.owner();
        if let Some(arrival) = arrival
            && compartment.routes.get(arrival.slot).wants_result(self.began)
        {
            report(limiter, compartment, arrival, self.began, Some(Outcome::of(result)));
        }
        if limiter.config.release == Release::Body
            && let Some(response) = result.as_mut().ok().and_then(A::streaming)
        {
            response.body_mut().watch(self);
        }
    }

    #[inline]
    fn observe(&mut self, notes: Option<&Notes>) {
        let Some(notes) = notes else { return };
        for work in &notes.detached {
            self.shared = self.own.take().map(Arc::new).or(self.shared.take());
            self.shared.iter().for_each(|place| work.hold(place.clone()));
        }
    }
}

impl Drop for BulkheadPermit {
    #[inline]
    fn drop(&mut self) {
        if let Some(arrival) = self.arrival
            && let Some(compartment) = self.compartment()
        {
            report(compartment.owner(), compartment, arrival, self.began, None);
        }
    }
}

impl Watcher for BulkheadPermit {
    fn end(self: Box<Self>, _: End<'_>) {}
}

/// Tells an adaptive limit how a call ended. It has no outcome if its caller left.
#[inline(never)]
fn report(
    limiter: &Limiter,
    compartment: &Lease<Shared<Limiter>>,
    arrival: Arrival,
    began: Moment,
    outcome: Option<Outcome<'_>>,
) {
    let Limiter { config, observer, lag, live } = limiter;
    let error = outcome.and_then(Outcome::error);
    // A reload may have fixed the limit since this call began.
    if !live.adapts.load(Relaxed) || error.is_some_and(Error::is_refusal) {
        return;
    }
    let (route, now) = (compartment.routes.get(arrival.slot), Moment::now());
    let end = match outcome.filter(|_| !error.is_some_and(Error::is_timeout)) {
        None => adaptive::End::Abandoned(now.since(arrival.at)),
        Some(outcome) => {
            let latency = now.since(began);
            let slow = config.max_backlog.as_secs_f64() * adaptive::SLOW;
            if observer.verdict(outcome).health == Health::Success {
                compartment.note_success(route, now);
            } else if latency.as_secs_f64() < slow {
                // A slow failure took its turn like any other call. A fast one may have been shed
                // in front of the queue, and says nothing about it.
                return;
            }
            compartment.note_latency(route, latency);
            if !route.is_delayed() || route.recent().as_secs_f64() < slow {
                route.note_prompt(now);
            }
            adaptive::End::Answered(latency)
        }
    };
    if let Some(max_lag) = config.max_lag {
        lag.note_work(route, max_lag, now);
    }
    if route.is_delayed() && compartment.adapt(end, route.usual(), config, now.into()) {
        compartment.grant(&live.ceiling);
        let limit = compartment.limit(&live.ceiling);
        observer
            .emit_at(config.key.origin_of(compartment.key()), EventKind::LimitChanged { limit });
    }
}
