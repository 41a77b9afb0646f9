//! A call's wait for a permit.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Poll, ready},
};

use seawall_core::{
    __private::{Lease, Moment, PooledTimer, Seat, Shared},
    Error, Overrides,
    admit::Admission,
    context::{self, Deadline},
};
use tokio::sync::Notify;

use crate::{
    compartment::Arrival,
    limiter::Limiter,
    permit::BulkheadPermit,
    queue::{Progress, Rank, Ticket},
};

/// Queues a call for which no permit is free, or refuses it if there is no room for its rank.
pub(crate) fn join(
    compartment: Lease<Shared<Limiter>>,
    arrival: Option<Arrival>,
    overrides: Option<&Overrides>,
) -> Admission<BulkheadPermit> {
    let until = wait_ends(compartment.owner());
    match Waiter::join(compartment, rank(overrides)) {
        Ok(waiter) => Admission::Waiting(Box::pin(waiter.permit(arrival, until))),
        Err(refusal) => Admission::Refused(refusal),
    }
}

/// Keeps a call waiting until its stalled route answers again, and then queues it as any other.
///
/// It does not take the place of a call that times out, which is no sign that it would do better.
pub(crate) fn hold(
    compartment: Lease<Shared<Limiter>>,
    arrival: Arrival,
    overrides: Option<&Overrides>,
) -> Admission<BulkheadPermit> {
    let limiter = compartment.owner();
    if compartment.held() + compartment.queued() >= queue_length(limiter) {
        return Admission::Refused(limiter.refuse());
    }
    let (rank, until) = (rank(overrides), wait_ends(limiter));
    let (seat, resumed) = (limiter.live.room.enter(), compartment.hold());
    Admission::Waiting(Box::pin(async move {
        resumption(&compartment, resumed, arrival, until).await?;
        drop(seat);
        if compartment.try_enter(Some(arrival), &compartment.owner().live.ceiling) {
            return Ok(BulkheadPermit::new(compartment, Some(arrival)).after_waiting());
        }
        Waiter::join(compartment, rank)?.permit(Some(arrival), until).await
    }))
}

fn rank(overrides: Option<&Overrides>) -> Rank {
    Rank {
        priority: overrides.map(|overrides| overrides.priority).unwrap_or_default(),
        is_first_attempt: context::attempt() == 1,
    }
}

/// How many calls a key may have waiting now.
fn queue_length(Limiter { config, live, .. }: &Limiter) -> usize {
    if config.max_wait.is_zero() { 0 } else { live.room.allowance(config.queue) }
}

fn wait_ends(limiter: &Limiter) -> Moment {
    Moment::now().after(limiter.config.max_wait).min(Deadline::current().at)
}

async fn resumption(
    compartment: &Lease<Shared<Limiter>>,
    resumed: Arc<Notify>,
    arrival: Arrival,
    until: Moment,
) -> Result<(), Error> {
    let (limiter, mut timer) = (compartment.owner(), PooledTimer::default());
    while Moment::now() < until && !context::has_passed() {
        // This is made before the check, so that it hears of any success after it.
        let mut success = pin!(resumed.notified());
        if !compartment.routes.holds_back(arrival.slot, Moment::now(), limiter.config.headroom) {
            return Ok(());
        }
        poll_fn(|cx| match success.as_mut().poll(cx) {
            Poll::Pending => timer.poll_until(until.min(Deadline::current().at), cx),
            ready => ready,
        })
        .await;
    }
    Err(limiter.refuse())
}

/// A call in the queue. Dropping it gives up its place, or the permit that it was granted.
struct Waiter {
    compartment: Option<Lease<Shared<Limiter>>>,
    ticket: Ticket,
    _seat: Seat,
}

impl Waiter {
    fn join(compartment: Lease<Shared<Limiter>>, rank: Rank) -> Result<Self, Error> {
        let limiter = compartment.owner();
        let Limiter { config, live, .. } = &**limiter;
        let may_wait = config.queue > 0 && !config.max_wait.is_zero();
        let join = || compartment.join(rank, config.order, queue_length(limiter), &live.ceiling);
        let Some(ticket) = may_wait.then(join).flatten() else {
            compartment.note_refusal();
            return Err(limiter.refuse());
        };
        Ok(Self { _seat: live.room.enter(), compartment: Some(compartment), ticket })
    }

    async fn permit(
        mut self,
        arrival: Option<Arrival>,
        until: Moment,
    ) -> Result<BulkheadPermit, Error> {
        let mut timer = PooledTimer::default();
        let (compartment, is_granted) = poll_fn(|cx| {
            let Some(compartment) = &self.compartment else { return Poll::Pending };
            let mut progress = compartment.check(self.ticket, Some(cx.waker().clone()));
            if matches!(progress, Progress::Waiting(_)) {
                ready!(timer.poll_until(until.min(Deadline::current().at), cx));
                progress = compartment.check(self.ticket, None);
            }
            let is_granted = matches!(progress, Progress::Granted);
            self.compartment.take().map_or(Poll::Pending, |it| Poll::Ready((it, is_granted)))
        })
        .await;

        let limiter = compartment.owner();
        if is_granted && !context::has_passed() {
            return Ok(BulkheadPermit::new(compartment, arrival).after_waiting());
        }
        if is_granted {
            compartment.leave(&limiter.live.ceiling);
        }
        compartment.note_refusal();
        Err(limiter.refuse())
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let Some(compartment) = self.compartment.take() else { return };
        match compartment.check(self.ticket, None) {
            Progress::Granted => compartment.leave(&compartment.owner().live.ceiling),
            _ => compartment.note_refusal(),
        }
    }
}
