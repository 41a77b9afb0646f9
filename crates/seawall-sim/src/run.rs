use std::{fmt, ops::Range, time::Duration};

use http::StatusCode;

use crate::{Scenario, Score};

/// One call, as its caller saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// When it began, from the start of the run.
    pub start: Duration,
    /// How long it took, to the end of the body.
    pub took: Duration,
    /// The status, or `None` if it ended in an error or the caller gave up.
    pub status: Option<StatusCode>,
}

impl Call {
    /// Whether it got a 200 within `limit`.
    pub fn is_served_within(&self, limit: Duration) -> bool {
        self.status == Some(StatusCode::OK) && self.took <= limit
    }
}

/// All that happened in one run of a [`Scenario`].
#[derive(Clone)]
pub struct Run {
    scenario: Scenario,
    calls: Vec<Call>,
    attempts: Vec<Duration>,
}

impl Run {
    pub(crate) fn new(scenario: Scenario, calls: Vec<Call>, attempts: Vec<Duration>) -> Self {
        Self { scenario, calls, attempts }
    }

    /// Every call, in the order they began.
    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    /// The calls that began in `window`.
    pub fn calls_during(&self, window: Range<Duration>) -> &[Call] {
        within(&self.calls, &window, |call| call.start)
    }

    /// When each attempt reached the upstream, in order.
    pub fn attempts(&self) -> &[Duration] {
        &self.attempts
    }

    /// When the fault began and ended.
    pub fn window(&self) -> Range<Duration> {
        self.scenario.window.clone()
    }

    /// The figures for the fault window.
    pub fn score(&self) -> Score {
        self.score_during(self.window())
    }

    /// The figures as if `window` were the fault window. With no call in it, none was let down:
    /// served is 1 and the waits are 0.
    pub fn score_during(&self, window: Range<Duration>) -> Score {
        let calls = self.calls_during(window.clone());
        let attempts = within(&self.attempts, &window, |&at| at);
        let count = calls.len().max(1);
        let limit = self.scenario.served_within;
        let unserved = calls.iter().filter(|call| !call.is_served_within(limit)).count();
        let mut waits: Vec<_> = calls.iter().map(|call| call.took).collect();
        let wait = waits.iter().sum::<Duration>().div_f64(count as f64);
        let rank = (count * 99).div_ceil(100) - 1;
        let limit = self.scenario.recovered_within;
        let last_bad = self.calls.iter().rfind(|call| !call.is_served_within(limit));
        Score {
            served: (count - unserved) as f64 / count as f64,
            load: attempts.len() as f64 / count as f64,
            wait,
            p99: if waits.is_empty() { Duration::ZERO } else { *waits.select_nth_unstable(rank).1 },
            recovery: last_bad.map_or(Duration::ZERO, |call| call.start.saturating_sub(window.end)),
        }
    }
}

/// The part of `sorted` that falls in `window`.
fn within<'a, T>(sorted: &'a [T], window: &Range<Duration>, time: fn(&T) -> Duration) -> &'a [T] {
    let rest = &sorted[sorted.partition_point(|item| time(item) < window.start)..];
    &rest[..rest.partition_point(|item| time(item) < window.end)]
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("scenario", &self.scenario.name())
            .field("score", &self.score())
            .finish_non_exhaustive()
    }
}
