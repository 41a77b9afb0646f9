//! Tells an overloaded upstream from a slow one, and finds a limit for it.
//!
//! Behind a growing queue every answer waits, so even the fastest gets slower from one round to the
//! next, while throughput stays flat and calls in progress pile up. A slow upstream with room to
//! spare shows none of that: its fastest answer stays where it is, and its throughput follows its
//! load. All times here are fractions of `max_backlog`.

use std::{ops::Range, time::Duration};

use tokio::time::Instant;

use crate::BulkheadConfig;

/// An answer faster than this shows that there is no queue to speak of.
pub(crate) const SLOW: f64 = 1.0 / 16.0;
/// A round of measurement lasts this long, and until it has this many answers.
const ROUND: f64 = 1.0 / 9.0;
const ROUND_ANSWERS: u32 = 2;
/// A round starts afresh after this long with no answer, which says nothing about capacity.
const GAP: f64 = 1.0 / 2.0;
/// Overload is a climb of this many rounds, in which the fastest answer got this much slower...
const CLIMB_ROUNDS: u32 = 3;
const CLIMB: f64 = 1.0 / 9.0;
/// ...throughput ends within these factors of its mean...
const FLAT: Range<f64> = 0.6..1.25;
/// ...and the fastest answer overtook no more than this long a stretch of calls, as in a queue.
const OVERTAKEN: f64 = 1.0 / 6.0;
/// A climb outlasts a dip this deep, which chance gives a slow one, while it keeps this slope.
const DIP: f64 = 1.0 / 16.0;
const SLOPE: f64 = 0.03;
/// An overload is mild if it leaves under this many calls over for each answer. It may well end
/// before any call times out, so it is left alone until even the fastest answer is this late.
const MILD: f64 = 0.25;
const LATE: f64 = 1.05;
/// The work to leave waiting at an overloaded upstream.
const TARGET: f64 = 1.0 / 3.0;
/// What each refusal takes off the limit on its way there, so that a mild overload sheds little.
const SHRINK: f64 = 0.3;

/// A limit is in use when this share of it is taken.
const IN_USE: f64 = 0.75;

/// A call that the upstream answered, and the bulkhead as it found it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    pub(crate) latency: Duration,
    pub(crate) running: usize,
    /// The calls refused since the last answer.
    pub(crate) refused: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Adaptive {
    round: Option<Round>,
    /// The fastest answer of the round before, in seconds.
    last_fastest: f64,
    mode: Mode,
}

#[derive(Clone, Copy, Debug)]
struct Round {
    began: Instant,
    last_answer: Instant,
    answers: u32,
    refused: usize,
    fastest: f64,
}

/// A round that has ended.
#[derive(Clone, Copy, Debug)]
struct Reading {
    seconds: f64,
    answers: f64,
    refused: f64,
    running: f64,
    fastest: f64,
    is_rising: bool,
}

#[derive(Debug, Default)]
enum Mode {
    #[default]
    Calm,
    Climbing(Climb),
    Limiting(Limit),
}

/// Rounds over which the fastest answer has kept getting slower.
#[derive(Debug)]
struct Climb {
    start: Reading,
    /// The slowest that a round's fastest answer has been.
    peak: f64,
    rounds: u32,
    seconds: f64,
    answers: f64,
    refused: f64,
}

#[derive(Debug)]
struct Limit {
    calls: f64,
    /// Answers a second: a moving average, and what they were when the limit first fell.
    throughput: f64,
    capacity: f64,
    /// The seconds of work to leave at the upstream.
    target: f64,
}

impl Adaptive {
    /// The limit, while the upstream is overloaded.
    pub(crate) fn limit(&self) -> Option<usize> {
        match &self.mode {
            Mode::Limiting(limit) => Some(limit.calls.ceil() as usize),
            _ => None,
        }
    }

    /// Whether it must hear of every answer, and not just of slow ones.
    pub(crate) fn is_watching(&self) -> bool {
        self.round.is_some()
    }

    pub(crate) fn record(&mut self, answer: Answer, config: &BulkheadConfig, now: Instant) {
        let (latency, backlog) = (answer.latency.as_secs_f64(), config.max_backlog.as_secs_f64());
        if latency < backlog * SLOW && self.limit().is_none() {
            *self = Self::default();
            return;
        }
        let fresh =
            Round { began: now, last_answer: now, answers: 0, refused: 0, fastest: f64::INFINITY };
        let is_recent =
            |round: &&mut Round| (now - round.last_answer).as_secs_f64() < backlog * GAP;
        let Some(round) = self.round.as_mut().filter(is_recent) else {
            if self.limit().is_none() {
                self.mode = Mode::Calm;
            }
            self.round = Some(fresh);
            return;
        };
        round.last_answer = now;
        round.answers = round.answers.saturating_add(1);
        round.refused += answer.refused;
        round.fastest = round.fastest.min(latency);
        let seconds = (now - round.began).as_secs_f64();
        if seconds < backlog * ROUND || round.answers < ROUND_ANSWERS {
            return;
        }
        let reading = Reading {
            seconds,
            answers: round.answers.into(),
            refused: round.refused as f64,
            running: answer.running as f64,
            fastest: round.fastest,
            is_rising: round.fastest > self.last_fastest,
        };
        (self.round, self.last_fastest) = (Some(fresh), reading.fastest);
        self.step(reading, config);
    }

    fn step(&mut self, reading: Reading, config: &BulkheadConfig) {
        match &mut self.mode {
            Mode::Limiting(limit) => {
                if !limit.adjust(reading, config) {
                    self.mode = Mode::Calm;
                }
            }
            Mode::Climbing(climb) if climb.goes_on(reading, config) => {
                if let Some(limit) = climb.extend(reading, config) {
                    self.mode = Mode::Limiting(limit);
                }
            }
            _ => self.mode = Mode::Climbing(Climb::new(reading)),
        }
    }
}

impl Climb {
    fn new(start: Reading) -> Self {
        Self { start, peak: start.fastest, rounds: 0, seconds: 0.0, answers: 0.0, refused: 0.0 }
    }

    fn goes_on(&self, reading: Reading, config: &BulkheadConfig) -> bool {
        // A queue lengthens no faster than time passes. A leap is the work itself getting slower.
        let steps = -config.max_backlog.as_secs_f64() * DIP..reading.seconds * 2.0;
        steps.contains(&(reading.fastest - self.peak))
            && reading.fastest > self.start.fastest + (self.seconds + reading.seconds) * SLOPE
    }

    /// Adds a round. Gives a limit if the climb now amounts to overload.
    fn extend(&mut self, reading: Reading, config: &BulkheadConfig) -> Option<Limit> {
        self.rounds += 1;
        self.seconds += reading.seconds;
        self.answers += reading.answers;
        self.refused += reading.refused;
        self.peak = self.peak.max(reading.fastest);
        let backlog = config.max_backlog.as_secs_f64();
        let throughput = self.answers / self.seconds;
        let growth = reading.running - self.start.running;
        let arrivals = (self.answers + self.refused + growth) / self.seconds;
        let is_mild = growth + self.refused < self.answers * MILD;
        let is_overloaded = self.rounds >= CLIMB_ROUNDS
            && reading.fastest - self.start.fastest >= backlog * CLIMB
            && FLAT.contains(&(reading.answers / reading.seconds / throughput))
            && (growth >= reading.running.sqrt() || reading.running >= config.max_limit as f64)
            && reading.running <= arrivals * (reading.fastest + backlog * OVERTAKEN)
            && (!is_mild || reading.fastest >= backlog * LATE)
            && reading.running >= throughput * backlog;
        is_overloaded.then(|| Limit {
            calls: (throughput * backlog).max(config.min_limit as f64),
            throughput,
            capacity: throughput,
            // The climb began near the time that the work itself takes, which no limit shortens.
            target: (self.start.fastest * 2.0).clamp(backlog * TARGET, backlog),
        })
    }
}

impl Limit {
    /// Moves the limit after a round. False once it is no longer called for.
    fn adjust(&mut self, reading: Reading, config: &BulkheadConfig) -> bool {
        let queueing = self.calls / self.throughput;
        let measured = reading.answers / reading.seconds;
        let is_backed_up = reading.fastest > self.target && reading.is_rising;
        // Low throughput counts only if the upstream had enough to do.
        if measured > self.throughput || is_backed_up || reading.running >= self.calls * IN_USE {
            self.throughput += (measured - self.throughput) / 4.0;
        }
        let calls_in =
            |seconds: f64| (self.throughput.max(measured) * seconds).max(config.min_limit as f64);
        let floor = calls_in(self.target);
        self.calls = if reading.fastest < queueing / 2.0 && !reading.is_rising {
            // Answers are faster than a queue of this length would allow.
            floor.max(self.calls * 2.0)
        } else {
            floor.max(self.calls - reading.refused * SHRINK)
        };
        if is_backed_up {
            // The limit may have risen in a lull, and no refusal brings down one that is not reached.
            self.calls = self.calls.min(calls_in(config.max_backlog.as_secs_f64()));
        }
        // An overloaded upstream does as much under a lower limit. One that does not was just slow.
        let is_futile = self.throughput < self.capacity / 2.0;
        !is_futile && self.calls < reading.running + config.headroom as f64
    }
}

#[cfg(test)]
mod tests;
