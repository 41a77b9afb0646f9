//! What the failures since the last success were like.

use std::time::Duration;

use seawall_core::__private::Route;

use crate::routes::Suspects;

/// No refusal is made to take longer.
const SLOWEST: Duration = Duration::from_secs(30);
/// What a refusal takes, in place of a long wait, once callers are seen to come regardless.
const BRISK: Duration = Duration::from_millis(100);
/// Callers come regardless if this many more are waiting than have had a failure...
const SURPLUS: usize = 16;
/// ...or this many are waiting at all.
const THRONG: usize = 512;

#[derive(Debug, Default)]
pub(crate) struct Failures {
    pub(crate) routes: Suspects,
    pub(crate) last_route: Route,
    /// A moving average of the time that they took.
    latency: Duration,
    /// How many calls have ended in one.
    ended: usize,
    /// Whether new callers arrive without waiting for earlier ones, as a server's do. Workers in a
    /// loop do not.
    pub(crate) is_open_loop: bool,
}

impl Failures {
    pub(crate) fn add(&mut self, route: Route, took: Duration) {
        self.routes.add(route);
        self.last_route = route;
        self.latency = average(self.latency, took.min(SLOWEST));
    }

    pub(crate) fn latency(&self) -> Duration {
        self.latency
    }

    pub(crate) fn note_end(&mut self) {
        self.ended = self.ended.saturating_add(1);
    }

    /// How long a refusal should take while `waiting` new calls are held.
    ///
    /// A worker that is refused sooner than it would have failed only loses more of its list. Other
    /// callers gain nothing by waiting, so they are spared a wait that is longer than `hold`.
    pub(crate) fn pace(&mut self, waiting: usize, hold: Duration) -> Duration {
        self.is_open_loop |= waiting > self.ended.saturating_add(SURPLUS).min(THRONG);
        if self.is_open_loop && self.latency > hold { BRISK } else { self.latency }
    }
}

/// Moves a quarter of the way to `next`. Zero stands for no average yet.
pub(crate) fn average(so_far: Duration, next: Duration) -> Duration {
    if so_far.is_zero() { next } else { (so_far * 3 + next) / 4 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOLD: Duration = Duration::from_secs(3);

    fn taking(latency: Duration, ended: usize) -> Failures {
        let mut failures = Failures::default();
        failures.add(Route::default(), latency);
        (0..ended).for_each(|_| failures.note_end());
        failures
    }

    #[test]
    fn refusals_turn_brisk_for_good_once_more_callers_wait_than_workers_could_be() {
        for (ended, most_workers) in [(0, SURPLUS), (10, 10 + SURPLUS), (1000, THRONG)] {
            let mut failures = taking(2 * HOLD, ended);
            let paces = [most_workers, most_workers + 1, 0].map(|it| failures.pace(it, HOLD));
            assert_eq!(paces, [failures.latency(), BRISK, BRISK], "after {ended} failures");
        }
    }

    #[test]
    fn a_refusal_that_fits_in_the_hold_takes_as_long_as_a_failure() {
        assert_eq!(taking(HOLD, 0).pace(THRONG, HOLD), HOLD);
    }
}
