use std::{fmt, ops::Range, time::Duration};

use http::StatusCode;

use crate::{Scenario, Score};

/// One call, as its caller saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// Its path, as the [`Traffic`](crate::Traffic) spells it.
    pub route: &'static str,
    /// When it began, from the start of the run.
    pub start: Duration,
    /// How long it took, to the end of the body.
    pub took: Duration,
    /// The status, or `None` if it ended in an error or the caller gave up.
    pub status: Option<StatusCode>,
    /// Whether the caller gave up before it ended.
    pub gave_up: bool,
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
    /// The route of each batch, and how many of its items were never begun.
    undone: Vec<(&'static str, usize)>,
    attempts: Vec<Duration>,
    /// When the last call that failed or was slow began.
    last_bad: Duration,
}

impl Run {
    pub(crate) fn new(
        scenario: Scenario,
        mut calls: Vec<Call>,
        undone: Vec<(&'static str, usize)>,
        attempts: Vec<Duration>,
    ) -> Self {
        calls.sort_by_key(|call| call.start);
        let last_bad = calls.iter().rfind(|call| !call.is_served_within(scenario.recovered_within));
        let last_bad = last_bad.map_or(Duration::ZERO, |call| call.start);
        Self { scenario, calls, undone, attempts, last_bad }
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
    /// served is 1 and the waits are 0. A window that reaches the scenario's end also counts the
    /// items that a batch never began.
    pub fn score_during(&self, window: Range<Duration>) -> Score {
        let scenario = &self.scenario;
        let is_counted = |route| scenario.counted_route.is_none_or(|counted| counted == route);
        let begun = self.calls_during(window.clone());
        let counted = || begun.iter().filter(|call| is_counted(call.route));
        let reaches_end = window.start < scenario.duration && scenario.duration <= window.end;
        let undone = self.undone.iter().filter(|(route, _)| reaches_end && is_counted(route));
        let calls = counted().count() + undone.map(|(_, items)| items).sum::<usize>();

        let served = counted().filter(|call| call.is_served_within(scenario.served_within)).count();
        let length = window.end.min(scenario.duration).saturating_sub(window.start).as_secs_f64();
        let possible = scenario.capacity.map_or(calls as f64, |per_second| per_second * length);

        let timed = counted().filter(|call| scenario.times_abandoned || !call.gave_up);
        let (wait, p99) = mean_and_p99(timed.map(|call| call.took).collect());
        let attempts = within(&self.attempts, &window, |&at| at);
        Score {
            calls,
            served: if calls == 0 || possible == 0.0 { 1.0 } else { served as f64 / possible },
            load: attempts.len() as f64 / begun.len().max(1) as f64,
            wait,
            p99,
            recovery: self.last_bad.saturating_sub(window.end),
        }
    }
}

fn mean_and_p99(mut waits: Vec<Duration>) -> (Duration, Duration) {
    let count = waits.len();
    if count == 0 {
        return (Duration::ZERO, Duration::ZERO);
    }
    let mean = waits.iter().sum::<Duration>().div_f64(count as f64);
    (mean, *waits.select_nth_unstable((count * 99).div_ceil(100) - 1).1)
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
