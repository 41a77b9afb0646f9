//! A call's hold on a bulkhead: a place in the queue, and then a permit.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use seawall_core::{
    Answer, Error, EventKind, Health, Moment, Outcome, Shared,
    body::{End, Watcher},
    deadline::{self, Limit},
    keyed::{self, Lease, Owner},
    outlive::Escort,
    sync::atomic::Ordering::Relaxed,
};
use tokio::time::Instant;

use crate::{
    Release,
    compartment::Compartment,
    layer::Limiter,
    queue::{Place, Standing},
};

#[inline]
pub(crate) fn millis(time: impl Into<Moment>) -> u64 {
    time.into().0 / 1_000_000
}

/// The permit of a call that has its response. Dropping it makes room for the next.
struct Permit(Shared<Limiter>, keyed::Place);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.keyed().at(self.1).leave(&self.0.live.bounds);
    }
}

impl Watcher for Permit {
    fn end(self: Box<Self>, _: End<'_>) {}
}

/// A permit that is shared with work which may outlive the response.
struct SharedPermit(#[expect(dead_code, reason = "only dropped")] Arc<Permit>);

impl Watcher for SharedPermit {
    fn end(self: Box<Self>, _: End<'_>) {}
}

/// A call that has its permit and no response yet.
#[derive(Debug)]
pub struct Running {
    /// Its compartment, until the permit is freed or handed on.
    place: Option<keyed::Place>,
    /// When it began, in milliseconds. Only an adaptive limit looks.
    began: u64,
    /// The calls in progress when it began.
    company: usize,
    pub(crate) escort: Escort,
}

impl Running {
    /// Takes charge of a permit that has been counted in `compartment`.
    #[inline]
    pub(crate) fn new(place: keyed::Place, compartment: &Compartment, began: u64) -> Self {
        Self {
            place: Some(place),
            began,
            company: compartment.running(),
            escort: Escort::default(),
        }
    }

    /// Learns from the result, and leaves the permit with its body if that is still to come.
    #[inline(always)]
    pub(crate) fn finish<A: Answer>(
        &mut self,
        limiter: &Shared<Limiter>,
        result: &mut Result<A, Error>,
    ) {
        let Some(place) = self.place else { return };
        if let Some(slow) = limiter.slow {
            let compartment = limiter.keyed().at(place);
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
            self.place = None;
            let permit = Permit(limiter.clone(), place);
            if self.escort.is_empty() {
                response.body_mut().watch(permit);
            } else {
                response.body_mut().watch(SharedPermit(self.share(permit)));
            }
        }
    }

    /// Frees the permit, or leaves it with any work that was abandoned.
    #[inline(always)]
    pub(crate) fn release(&mut self, limiter: &Shared<Limiter>) {
        match self.place.take() {
            Some(place) if self.escort.is_empty() => {
                limiter.keyed().at(place).leave(&limiter.live.bounds);
            }
            Some(place) => drop(self.share(Permit(limiter.clone(), place))),
            None => {}
        }
    }

    /// Has detached work keep `permit` until it ends.
    #[cold]
    fn share(&self, permit: Permit) -> Arc<Permit> {
        let shared = Arc::new(permit);
        self.escort.hold(shared.clone());
        shared
    }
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

/// A call in the queue. Dropping it gives up its place, or the permit that it was granted.
#[derive(Debug)]
pub struct Waiter {
    compartment: Option<Lease<Limiter>>,
    place: Place,
    patience: Limit,
}

impl Waiter {
    pub(crate) fn new(compartment: Lease<Limiter>, place: Place) -> Self {
        let until = deadline::moment().after(compartment.owner().config.max_wait);
        Self {
            compartment: Some(compartment),
            place,
            patience: Limit::new(until.min(deadline::due())),
        }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Running, Error>> {
        let Some(compartment) = &self.compartment else { return Poll::Pending };
        let mut standing = compartment.check(self.place, Some(cx.waker().clone()));
        if matches!(standing, Standing::Waiting(_)) {
            ready!(self.patience.poll_elapsed(cx));
            standing = compartment.check(self.place, None);
        }
        let Some(compartment) = self.compartment.take() else {
            return Poll::Pending;
        };
        let limiter = compartment.owner();
        if !matches!(standing, Standing::Granted) {
            return Poll::Ready(Err(limiter.refuse(&compartment)));
        }
        if deadline::has_passed() {
            compartment.leave(&limiter.live.bounds);
            return Poll::Ready(Err(limiter.refuse(&compartment)));
        }
        let began = limiter.slow.map_or(0, |_| millis(Instant::now()));
        Poll::Ready(Ok(Running::new(compartment.place(), &compartment, began)))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(compartment) = self.compartment.take()
            && let Standing::Granted = compartment.check(self.place, None)
        {
            compartment.leave(&compartment.owner().live.bounds);
        }
    }
}
