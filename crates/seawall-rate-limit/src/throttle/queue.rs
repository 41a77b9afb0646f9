//! The admission of a call whose key has been throttled.

use std::time::Duration;

use seawall_core::{
    __private::{Lease, Moment, Seat, Shared, sync::atomic::Ordering::Relaxed},
    Error, ErrorKind,
    admit::Admission,
    context,
};
use tokio::time::{sleep_until, timeout_at};

use super::{Turn, pacer::Pacer};

/// The longest that a refusal is put off.
const SLOWEST_REFUSAL: Duration = Duration::from_secs(1);

/// Lets a call go now, or has it wait for its turn.
#[cold]
pub(super) fn admit(mut turn: Turn, is_speculative: bool, now: Moment) -> Admission<Turn> {
    let pacer = turn.pacer.clone();
    turn.sent.at = now;
    if pacer.live.lanes.get(turn.key).is_none() {
        return Admission::Admitted(turn);
    }
    let lane = Lease::new(&pacer, turn.key);
    let mut pace = lane.pace.lock();
    let is_retry = context::attempt() > 1;
    pace.arrived(now, is_retry);
    // A call that is slow because it is waiting here gains nothing from a twin, which uses quota.
    let is_wasteful =
        (is_speculative && pace.is_paced(now)) || (is_retry && pace.is_saturated(now));
    if !is_wasteful
        && lane.waiting() == 0
        && let Ok(is_expected) = pace.take(now, pacer.config.shed)
    {
        turn.sent.is_expected = is_expected;
        return Admission::Admitted(turn);
    }
    let has_room = lane.waiting() < pacer.live.room.allowance(pacer.config.queue);
    if is_wasteful || !has_room || pacer.config.max_wait.is_zero() {
        let wait = pace.paused_until().since(now).max(pace.reply());
        drop(pace);
        return Admission::Refused(pacer.observer.refusal(ErrorKind::RateLimited, Some(wait)));
    }
    let queue = usize::from(!is_retry);
    lane.queues[queue].len.fetch_add(1, Relaxed);
    drop(pace);
    let waiter = Waiter { lane, queue, _seat: pacer.live.room.enter() };
    // A turn at the very deadline would be of no use.
    let left = context::time_left().map_or(Duration::MAX, |left| left - left / 20);
    let latest = now.after(pacer.config.max_wait.min(left));
    Admission::Waiting(Box::pin(waiter.wait(turn, latest)))
}

struct Waiter {
    lane: Lease<Shared<Pacer>>,
    queue: usize,
    _seat: Seat,
}

impl Waiter {
    async fn wait(self, mut turn: Turn, latest: Moment) -> Result<Turn, Error> {
        let since = turn.sent.at;
        let is_hopeless = self.lane.pace.lock().is_hopeless(since, latest);
        let taken = match is_hopeless {
            true => None,
            false => timeout_at(latest.into(), self.take(since, latest)).await.ok().flatten(),
        };
        let (is_covered, reply, until) = {
            let pace = self.lane.pace.lock();
            (pace.covers(turn.sent.route), pace.reply(), pace.paused_until())
        };
        drop(self);
        // A quota may be for one route only. Others wait with it, but do not fail for its sake.
        if (taken.is_some() || !is_covered) && !context::has_passed() {
            (turn.sent.at, turn.sent.is_expected) = (Moment::now(), taken == Some(true));
            return Ok(turn);
        }
        // A refusal takes as long as the upstream's, or a worker would race through its list.
        sleep_until(since.after(reply.min(SLOWEST_REFUSAL)).min(latest).into()).await;
        let wait = until.since(Moment::now()).max(reply);
        Err(turn.pacer.observer.refusal(ErrorKind::RateLimited, Some(wait)))
    }

    /// Waits for a turn, and says whether it is an expected one. Gives up if none can come in time.
    async fn take(&self, since: Moment, latest: Moment) -> Option<bool> {
        let _front = self.lane.queues[self.queue].front.lock().await;
        loop {
            let changed = self.lane.changed.notified();
            let wake = {
                let mut pace = self.lane.pace.lock();
                if pace.sheds(since) || pace.is_hopeless(Moment::now(), latest) {
                    return None;
                }
                // Retries have few attempts left, so they get the turns that are likely to work.
                let first = usize::from(pace.is_probing());
                let is_next = self.queue == first || self.lane.queues[first].len.load(Relaxed) == 0;
                match is_next.then(|| pace.take(Moment::now(), self.lane.owner().config.shed)) {
                    Some(Ok(is_expected)) => return Some(is_expected),
                    Some(Err(wake)) => wake,
                    None => latest,
                }
            };
            let _ = timeout_at(wake.min(latest).into(), changed).await;
            if Moment::now() >= latest {
                return None;
            }
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.lane.queues[self.queue].len.fetch_sub(1, Relaxed);
        self.lane.changed.notify_waiters();
    }
}
