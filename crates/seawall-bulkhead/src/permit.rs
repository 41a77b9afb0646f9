//! A call's hold on a bulkhead: a place in the queue, and then a permit.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use seawall_core::{
    Answer, Error, EventKind, Health, Moment, Outcome,
    body::{End, Watcher},
    deadline::{self, after},
    keyed::Lease,
    outlive::Escort,
    sync::atomic::Ordering::Relaxed,
};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::{
    Release,
    layer::Limiter,
    queue::{Place, Standing},
};

#[inline]
pub(crate) fn millis(time: impl Into<Moment>) -> u64 {
    time.into().0 / 1_000_000
}

/// One of the calls in progress. Dropping it makes room for the next.
pub(crate) struct Permit(Lease<Limiter>);

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        self.0.leave(&self.0.owner().live.bounds);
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
pub(crate) struct Running {
    permit: Option<Permit>,
    /// When it began, in milliseconds. Only an adaptive limit looks.
    began: u64,
    /// The calls in progress when it began.
    company: usize,
    pub(crate) escort: Escort,
}

impl Running {
    /// Takes charge of a permit that has been counted in `compartment`.
    #[inline]
    pub(crate) fn new(compartment: Lease<Limiter>, began: u64) -> Self {
        let company = compartment.running();
        Self { permit: Some(Permit(compartment)), began, company, escort: Escort::default() }
    }

    /// Frees the permit, or leaves it with the body and with any work that was abandoned.
    #[inline(always)]
    pub(crate) fn finish<A: Answer>(mut self, result: &mut Result<A, Error>) {
        let Some(Permit(compartment)) = &self.permit else { return };
        let limiter = compartment.owner();
        if let Some(slow) = limiter.slow {
            let began = compartment.wants_latency(self.began, slow).then_some(self.began);
            let company =
                compartment.is_news(self.company, &limiter.config).then_some(self.company);
            if began.is_some() || company.is_some() {
                adapt(compartment, began, company, Outcome::of(result));
            }
        }
        if limiter.config.release == Release::Body
            && let Some(response) = result.as_mut().ok().and_then(A::streaming)
        {
            match self.share() {
                Some(shared) => response.body_mut().watch(SharedPermit(shared)),
                None => self.permit.take().into_iter().for_each(|p| response.body_mut().watch(p)),
            }
        }
    }

    /// Has detached work, if there is any, keep the permit until it ends.
    #[inline]
    fn share(&mut self) -> Option<Arc<Permit>> {
        let shared = Arc::new(self.permit.take_if(|_| !self.escort.is_empty())?);
        self.escort.hold(shared.clone());
        Some(shared)
    }
}

impl Drop for Running {
    #[inline]
    fn drop(&mut self) {
        self.share();
    }
}

/// Tells an adaptive limit those facts about a call that it has a use for.
#[inline(never)]
fn adapt(
    compartment: &Lease<Limiter>,
    began: Option<u64>,
    company: Option<usize>,
    outcome: Outcome<'_>,
) {
    let limiter = compartment.owner();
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
    if compartment.queued() > 0 {
        compartment.grant(bounds);
    }
    if has_changed {
        limiter.observer.emit(EventKind::LimitChanged { limit: compartment.limit(bounds) });
    }
}

/// A call in the queue. Dropping it gives up its place, or the permit that it was granted.
pub(crate) struct Waiter {
    compartment: Option<Lease<Limiter>>,
    place: Place,
    sleep: Pin<Box<Sleep>>,
}

impl Waiter {
    pub(crate) fn new(compartment: Lease<Limiter>, place: Place) -> Self {
        let until = after(deadline::now(), compartment.owner().config.max_wait);
        let until = deadline::deadline().map_or(until, |deadline| deadline.min(until));
        Self { compartment: Some(compartment), place, sleep: Box::pin(sleep_until(until)) }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Running, Error>> {
        let Some(compartment) = &self.compartment else { return Poll::Pending };
        let stays = self.sleep.as_mut().poll(cx).is_pending();
        let standing = compartment.check(self.place, stays.then(|| cx.waker().clone()));
        let has_left = !stays || !matches!(standing, Standing::Waiting(_));
        let Some(compartment) = self.compartment.take_if(|_| has_left) else {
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
        let began = millis(Instant::now());
        Poll::Ready(Ok(Running::new(compartment, began)))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(compartment) = self.compartment.take()
            && let Standing::Granted = compartment.check(self.place, None)
        {
            drop(Permit(compartment));
        }
    }
}
