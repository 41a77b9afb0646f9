//! A call's wait for a permit.

use std::{
    future::poll_fn,
    task::{Poll, ready},
};

use seawall_core::{
    __private::{Lease, Moment, PooledTimer, Seat, Shared},
    Error, Overrides,
    admit::Admission,
    context::{self, Deadline},
};

use crate::{
    limiter::{Limiter, millis},
    permit::BulkheadPermit,
    queue::{Progress, Rank, Ticket},
};

/// Queues a call for which no permit is free, or refuses it if there is no room for its rank.
pub(crate) fn join(
    compartment: Lease<Shared<Limiter>>,
    overrides: Option<&Overrides>,
) -> Admission<BulkheadPermit> {
    let Limiter { config, live, .. } = &**compartment.owner();
    let rank = Rank {
        priority: overrides.map(|overrides| overrides.priority).unwrap_or_default(),
        is_first_attempt: context::attempt() == 1,
    };
    let may_wait = config.queue > 0 && !config.max_wait.is_zero();
    let join =
        || compartment.join(rank, config.order, live.room.allowance(config.queue), &live.bounds);
    let Some(ticket) = may_wait.then(join).flatten() else {
        return Admission::Refused(compartment.owner().refuse(&compartment));
    };
    let until = Moment::now().after(config.max_wait).min(Deadline::current().at);
    let waiter = Waiter { _seat: live.room.enter(), compartment: Some(compartment), ticket };
    Admission::Waiting(Box::pin(waiter.permit(until)))
}

/// A call in the queue. Dropping it gives up its place, or the permit that it was granted.
struct Waiter {
    compartment: Option<Lease<Shared<Limiter>>>,
    ticket: Ticket,
    _seat: Seat,
}

impl Waiter {
    async fn permit(mut self, until: Moment) -> Result<BulkheadPermit, Error> {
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
            let began = limiter.slow.map_or(0, |_| millis(Moment::now()));
            return Ok(BulkheadPermit::new(compartment, began));
        }
        if is_granted {
            compartment.leave(&limiter.live.bounds);
        }
        Err(limiter.refuse(&compartment))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(compartment) = self.compartment.take()
            && let Progress::Granted = compartment.check(self.ticket, None)
        {
            compartment.leave(&compartment.owner().live.bounds);
        }
    }
}
