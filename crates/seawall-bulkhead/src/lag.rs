//! Notices that the runtime has fallen behind.
//!
//! Handlers that use the CPU queue in the runtime before the layer sees them, so neither their
//! number nor their latency shows the overload. A timer that fires late does.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use seawall_core::__private::{
    Moment,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};
use tokio::runtime::{self, Handle};

use crate::routes::RouteStats;

/// Refusing a call that is quicker than this would save next to nothing.
const CHEAP: Duration = Duration::from_micros(200);
/// The timer's period, and how long it runs on after the last call that was not cheap.
const TICK: Duration = Duration::from_millis(10);
const LINGER: Duration = Duration::from_secs(1);
/// Calls are refused once the runtime has been behind for this long. One late tick counts for at
/// most a third of it, so that a single pause or burst refuses nobody.
const SUSTAINED: Duration = Duration::from_secs(1);
/// A tick on time makes up for this many times its length. So shedding stops before it leaves the
/// runtime idle for more than a small share of the time.
const RELIEF: u32 = 8;
/// A route may lag by this many times its own latency, since a few calls in a row take that long.
const CALLS_IN_A_ROW: u32 = 4;

/// The lag of one runtime, measured by at most one task.
#[derive(Debug, Default)]
pub(crate) struct Lag {
    /// The runtime that the task runs on, if it is running.
    runtime: Mutex<Option<runtime::Id>>,
    is_running: AtomicBool,
    last_work: AtomicU64,
    /// The lag is the time since this moment. It is 0 unless the lag is sustained.
    behind_since: AtomicU64,
}

impl Lag {
    /// Whether to refuse a call on `route`.
    #[inline]
    pub(crate) fn is_too_long(&self, route: &RouteStats, max_lag: Duration, now: Moment) -> bool {
        let since = self.behind_since.load(Relaxed);
        since != 0
            && (route.recent().is_zero() || route.recent() >= CHEAP)
            && now.since(Moment(since))
                > max_lag.max((route.usual() * CALLS_IN_A_ROW).min(SUSTAINED / 2))
            && *self.runtime.lock() == Handle::try_current().ok().map(|handle| handle.id())
    }

    /// Notes that a call on `route` has ended, and starts the timer if such calls can cause a lag.
    pub(crate) fn note_work(self: &Arc<Self>, route: &RouteStats, max_lag: Duration, now: Moment) {
        if route.recent() < CHEAP {
            return;
        }
        self.last_work.store(now.0, Relaxed);
        if !self.is_running.load(Relaxed)
            && let Ok(handle) = Handle::try_current()
            && !self.is_running.swap(true, Relaxed)
        {
            *self.runtime.lock() = Some(handle.id());
            handle.spawn(Timer(Arc::downgrade(self)).run(max_lag));
        }
    }
}

/// The measuring task. Dropping it, as a runtime that shuts down does, ends all refusals.
struct Timer(Weak<Lag>);

impl Timer {
    async fn run(self, max_lag: Duration) {
        let mut behind_for = Duration::ZERO;
        loop {
            let due = Moment::now().after(TICK);
            tokio::time::sleep_until(due.into()).await;
            let now = Moment::now();
            let is_needed =
                |lag: &Arc<Lag>| now.since(Moment(lag.last_work.load(Relaxed))) < LINGER;
            let Some(lag) = self.0.upgrade().filter(is_needed) else { return };
            let late = now.since(due);
            behind_for = if late > max_lag {
                (behind_for + late.min(SUSTAINED / 3)).min(SUSTAINED * 3 / 2)
            } else {
                behind_for.saturating_sub(TICK.saturating_sub(late) * RELIEF)
            };
            // A late tick counts until the next, since calls have queued behind this task too.
            let since = if late > max_lag { due } else { now.after(TICK) };
            lag.behind_since.store(if behind_for >= SUSTAINED { since.0 } else { 0 }, Relaxed);
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(lag) = self.0.upgrade() {
            lag.behind_since.store(0, Relaxed);
            lag.is_running.store(false, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests;
