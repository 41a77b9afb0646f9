//! The rules that open a closed circuit.

use std::{mem, time::Duration};

use seawall_core::__private::Evictability;
use tokio::time::Instant;

use crate::{
    CircuitBreakerConfig,
    window::{Counts, Window},
};

/// An outage is this many failures in a row...
const OUTAGE: u32 = 20;
/// ...or, where calls are few, this many that span this long.
const QUIET_OUTAGE: (u32, Duration) = (5, Duration::from_secs(1));
/// Chance makes a run this many times the typical one about once in 20,000 runs.
const MARGIN: f64 = 10.0;
/// The longest run that can count as typical.
const MAX_TYPICAL: f64 = 100.0;

/// How a call went.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    pub(crate) failed: bool,
    pub(crate) slow: bool,
    /// Whether it was judged on its body, after a good head.
    pub(crate) in_body: bool,
}

impl Sample {
    pub(crate) fn is_good(self) -> bool {
        !self.failed && !self.slow
    }
}

/// The recent calls of one circuit.
#[derive(Debug, Default)]
pub(crate) struct History {
    /// Failures since the last success, how many of them were in bodies, and when the first was.
    run: u32,
    run_in_bodies: u32,
    run_began: Option<Instant>,
    /// Failures since the last success of calls from an earlier state.
    stale: u32,
    /// A moving average of the failures between two successes.
    typical_run: f64,
    window: Window,
    last_call: Option<Instant>,
}

impl History {
    /// Counts a call of a closed circuit, and says whether the circuit should open.
    pub(crate) fn trips(
        &mut self,
        sample: Sample,
        config: &CircuitBreakerConfig,
        now: Instant,
    ) -> bool {
        self.extend_run(sample, now);
        if config.has_window() {
            self.count(sample, config, now);
        }
        (sample.failed && self.run_is_too_long(config, now))
            || (!sample.is_good() && self.rate_is_too_high(config))
    }

    /// Adds a failure to the run, or ends the run with a success.
    pub(crate) fn extend_run(&mut self, sample: Sample, now: Instant) {
        self.last_call = Some(now);
        if sample.failed {
            self.run = self.run.saturating_add(1);
            self.run_in_bodies = self.run_in_bodies.saturating_add(sample.in_body.into());
            self.run_began.get_or_insert(now);
        } else {
            self.shorten_run(0);
        }
    }

    /// A failure from an earlier state opens nothing, but shows how common failures are. Where they
    /// are timeouts, a circuit that has just closed would otherwise see only successes for a while.
    pub(crate) fn stale_failure(&mut self) {
        self.stale = self.stale.saturating_add(1);
    }

    /// A good head ends a run of failed heads at once, since its body may stream for hours.
    pub(crate) fn good_head(&mut self) {
        if self.run > self.run_in_bodies {
            self.shorten_run(self.run_in_bodies);
        }
    }

    fn shorten_run(&mut self, left: u32) {
        let run = f64::from(self.run - left) + f64::from(mem::take(&mut self.stale));
        // A few short runs may be luck. Only successes back to back are a quick sign of health.
        let inertia = if run > 0.0 && run < self.typical_run { 16.0 } else { 4.0 };
        let typical = self.typical_run + (run - self.typical_run) / inertia;
        self.typical_run = if typical * MARGIN < 1.0 { 0.0 } else { typical.min(MAX_TYPICAL) };
        (self.run, self.run_in_bodies) = (left, left);
        self.run_began = self.run_began.filter(|_| left > 0);
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.run > 0
    }

    /// Whether a success would leave the run and its average as they are.
    pub(crate) fn is_clean(&self) -> bool {
        self.run == 0 && self.stale == 0 && self.typical_run == 0.0
    }

    /// The closer the circuit is to opening, the more there is to lose.
    pub(crate) fn evictability(&self, now: Instant) -> Evictability {
        let Counts { calls, failed, slow } = self.window.total;
        if self.is_clean() && calls == 0 {
            return Evictability::Idle;
        }
        let weight = 1 + u64::from(self.run) + failed + slow;
        Evictability::fading(weight, self.last_call.map_or(Duration::MAX, |last| now - last))
    }

    pub(crate) fn clear_window(&mut self) {
        self.window = Window::default();
    }

    fn run_is_too_long(&self, config: &CircuitBreakerConfig, now: Instant) -> bool {
        match (config.consecutive_failures, config.failure_rate) {
            (Some(limit), _) => self.run >= limit,
            (None, Some(_)) => false,
            (None, None) => {
                let (few, span) = QUIET_OUTAGE;
                let has_lasted = self.run_began.is_some_and(|began| now - began >= span);
                let unexplained = self.run.saturating_sub((self.typical_run * MARGIN) as u32);
                unexplained >= if has_lasted { few } else { OUTAGE }
            }
        }
    }

    fn rate_is_too_high(&self, config: &CircuitBreakerConfig) -> bool {
        let Counts { calls, failed, slow } = self.window.total;
        let enough = config.min_calls.min(config.window_calls.unwrap_or(u32::MAX));
        let reaches = |count: u64, rate: f64| count as f64 / calls as f64 >= rate;
        calls >= enough.into()
            && (config.failure_rate.is_some_and(|rate| reaches(failed, rate))
                || (config.slow_after.is_some() && reaches(slow, config.slow_rate)))
    }

    fn count(&mut self, sample: Sample, config: &CircuitBreakerConfig, now: Instant) {
        let call = Counts { calls: 1, failed: sample.failed.into(), slow: sample.slow.into() };
        match config.window_calls {
            Some(calls) => self.window.add_by_count(call, calls),
            None => self.window.add_by_time(call, config.window, now),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: Sample = Sample { failed: false, slow: false, in_body: false };
    const FAILED: Sample = Sample { failed: true, ..GOOD };
    const SLOW: Sample = Sample { slow: true, ..GOOD };

    /// Whether each of `samples` would open the circuit.
    fn trips<const N: usize>(config: &CircuitBreakerConfig, samples: [Sample; N]) -> [bool; N] {
        let mut history = History::default();
        samples.map(|sample| history.trips(sample, config, Instant::now()))
    }

    #[test]
    fn the_typical_run_falls_slowly_on_short_runs_and_is_dropped_once_it_explains_nothing() {
        for (typical_run, run, expected) in
            [(8.0, 16, 10.0), (8.0, 4, 7.75), (8.0, 0, 6.0), (0.125, 0, 0.0), (0.25, 0, 0.1875)]
        {
            let mut history = History { typical_run, run, ..History::default() };
            history.extend_run(GOOD, Instant::now());
            assert_eq!((history.typical_run, history.is_clean()), (expected, expected == 0.0));
        }
    }

    #[test]
    fn a_good_head_ends_only_the_failures_of_heads() {
        let (mut history, now) = (History::default(), Instant::now());
        for sample in [FAILED, Sample { in_body: true, ..FAILED }, FAILED] {
            history.extend_run(sample, now);
        }
        for _ in 0..2 {
            history.good_head();
            assert_eq!((history.run, history.typical_run, history.run_began), (1, 0.5, Some(now)));
        }
        history.extend_run(GOOD, now);
        assert_eq!(history.run_began, None);
    }

    #[test]
    fn slow_calls_leave_the_window_and_count_only_at_their_rate() {
        let config = CircuitBreakerConfig::default().slow_after(Duration::from_secs(1));
        let samples = [SLOW, GOOD, GOOD, GOOD, SLOW, SLOW];
        assert_eq!(
            trips(&config.window_calls(3), samples),
            [false, false, false, false, false, true]
        );
    }

    #[test]
    fn it_is_idle_only_with_no_run_and_no_window() {
        let (mut history, now) = (History::default(), Instant::now());
        history.trips(GOOD, &CircuitBreakerConfig::default().failure_rate(0.5), now);
        assert_ne!(history.evictability(now), Evictability::Idle);
        history.clear_window();
        assert_eq!(history.evictability(now), Evictability::Idle);
        history.extend_run(FAILED, now);
        assert_ne!(history.evictability(now), Evictability::Idle);
    }
}
