//! Tells an overloaded upstream from a slow one, and finds a limit for it.
//!
//! Behind a growing queue every answer waits, so even the fastest gets slower from one round to the
//! next, while throughput stays flat and calls in progress pile up. A slow upstream with room to
//! spare shows none of that: its fastest answer stays where it is, and its throughput follows its
//! load. All times here are fractions of the longest backlog worth having, which is `max_backlog`,
//! or the callers' patience once a queue has outlasted that.

mod patience;

use std::{ops::Range, time::Duration};

use tokio::time::Instant;

use self::patience::{Exhausted, Patience};
use crate::BulkheadConfig;

/// An answer faster than this has met no queue to speak of.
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
const MILD: f64 = 0.23;
const LATE: f64 = 1.05;
/// In a surge, calls come at least this many times as fast as before.
const SURGE: f64 = 1.25;
/// The work to leave waiting at an overloaded upstream.
const TARGET: f64 = 1.0 / 3.0;
/// What each refusal takes off the limit on its way there, so that a mild overload sheds little.
const SHRINK: f64 = 0.55;
/// A limit is in use when this share of it is taken.
const IN_USE: f64 = 0.75;
/// Callers who wait longer than this are not what ends a queue, since `max_backlog` comes first.
const PATIENT: f64 = 2.0;
/// The target for such callers is at least this many times the work's usual time, which no limit
/// shortens, but at most this share of their patience.
const OVER_USUAL: f64 = 2.5;
const IN_TIME: f64 = 0.6;
/// After a limit proves futile, callers who leave are ignored for this long.
const DOUBT: f64 = 10.0;

/// How a call ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum End {
    /// With this latency.
    Answered(Duration),
    /// By a timeout or by its caller's leaving, this long after it arrived.
    Abandoned(Duration),
}

/// A call on a delayed route that has ended, and the bulkhead as it found it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) end: End,
    /// The route's latency with no queue.
    pub(crate) usual: Duration,
    pub(crate) running: usize,
    /// The calls refused since the last sample.
    pub(crate) refused: usize,
    /// The answers a second before the routes were delayed, or 0 if that is not known.
    pub(crate) prompt_throughput: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Adaptive {
    round: Option<Round>,
    /// The fastest answer of the round before, in seconds.
    last_fastest: f64,
    patience: Patience,
    doubts_until: Option<Instant>,
    surge: Option<Surge>,
    mode: Mode,
}

/// An overload that is left to queue for as long as no caller leaves.
#[derive(Clone, Copy, Debug)]
struct Surge {
    seen: Instant,
    throughput: f64,
}

#[derive(Clone, Copy, Debug)]
struct Round {
    began: Instant,
    last_answer: Instant,
    /// The slow answers, and the fastest of them.
    answers: u32,
    fastest: f64,
    /// The other answers. These may have skipped the queue, as cache hits do.
    quick: u32,
    refused: usize,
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
    prompt_throughput: f64,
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
    /// The longest backlog worth having, and the work to leave at the upstream, in seconds.
    backlog: f64,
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

    /// Forgets the rounds so far, since answers are about to go uncounted.
    pub(crate) fn end_climb(&mut self) {
        if self.limit().is_none() {
            (self.mode, self.round) = (Mode::Calm, None);
        }
    }

    pub(crate) fn record(&mut self, sample: Sample, config: &BulkheadConfig, now: Instant) {
        if let Some(round) = &mut self.round {
            round.refused += sample.refused;
        }
        match sample.end {
            End::Answered(latency) => {
                if latency > sample.usual {
                    self.patience.note_answer(latency.as_secs_f64(), now);
                }
                self.answered(latency.as_secs_f64(), sample, config, now);
            }
            End::Abandoned(waited) => {
                if let Some(queue) = self.abandoned(waited.as_secs_f64(), config, now) {
                    let limit = Limit::for_impatient_callers(queue, sample.usual, config);
                    (self.mode, self.round) = (Mode::Limiting(limit), None);
                }
            }
        }
    }

    /// Notes that a caller left. Gives the queue if that shows it to be too long.
    fn abandoned(
        &mut self,
        waited: f64,
        config: &BulkheadConfig,
        now: Instant,
    ) -> Option<Exhausted> {
        let backlog = config.max_backlog.as_secs_f64();
        // A hedge that loses, or a caller who changes their mind, leaves before an answer is due.
        let surge = self.surge.take_if(|_| self.patience.is_outwaited(waited));
        if let Some(Surge { throughput, .. }) = surge.filter(|it| it.is_recent(config, now)) {
            return Some(Exhausted { patience: waited, throughput });
        }
        let counts =
            waited < backlog * PATIENT && self.doubts_until.is_none_or(|until| now >= until);
        counts.then(|| self.patience.note_leaver(waited, now)).flatten()
    }

    fn answered(&mut self, latency: f64, sample: Sample, config: &BulkheadConfig, now: Instant) {
        let backlog = match &self.mode {
            Mode::Limiting(limit) => limit.backlog,
            _ => config.max_backlog.as_secs_f64(),
        };
        let is_quick = latency < backlog * SLOW;
        if is_quick && self.limit().is_none() {
            return;
        }
        let fastest = f64::INFINITY;
        let fresh =
            Round { began: now, last_answer: now, answers: 0, fastest, quick: 0, refused: 0 };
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
        if is_quick {
            round.quick = round.quick.saturating_add(1);
        } else {
            round.answers = round.answers.saturating_add(1);
            round.fastest = round.fastest.min(latency);
        }
        let (answers, fastest) = match round.answers {
            0 => (round.quick, 0.0),
            slow => (slow, round.fastest),
        };
        let seconds = (now - round.began).as_secs_f64();
        if seconds < backlog * ROUND || answers < ROUND_ANSWERS {
            return;
        }
        let reading = Reading {
            seconds,
            answers: answers.into(),
            refused: round.refused as f64,
            running: sample.running as f64,
            fastest,
            is_rising: fastest > self.last_fastest,
            prompt_throughput: sample.prompt_throughput,
        };
        (self.round, self.last_fastest) = (Some(fresh), fastest);
        self.step(reading, config, now);
    }

    fn step(&mut self, reading: Reading, config: &BulkheadConfig, now: Instant) {
        match &mut self.mode {
            Mode::Limiting(limit) => {
                if !limit.adjust(reading, config) {
                    let doubt = Duration::try_from_secs_f64(limit.backlog * DOUBT).ok();
                    let doubt = doubt.filter(|_| limit.is_futile());
                    self.doubts_until = doubt.and_then(|doubt| now.checked_add(doubt));
                    self.mode = Mode::Calm;
                }
            }
            Mode::Climbing(climb) if climb.goes_on(reading, config) => {
                let Some(limit) = climb.extend(reading, config) else { return };
                // A queue goes on climbing after its surge has ended, so the verdict stands.
                let is_surge = climb.is_surge(reading)
                    || self.surge.is_some_and(|it| it.is_recent(config, now));
                let longest = limit.backlog * config.surge_factor;
                if is_surge && reading.running < limit.throughput * longest {
                    self.surge = Some(Surge { seen: now, throughput: limit.throughput });
                } else {
                    self.mode = Mode::Limiting(limit);
                }
            }
            _ => self.mode = Mode::Climbing(Climb::new(reading)),
        }
    }
}

impl Surge {
    /// Whether calls that came with it may still be waiting.
    fn is_recent(&self, config: &BulkheadConfig, now: Instant) -> bool {
        (now - self.seen).as_secs_f64() < config.max_backlog.as_secs_f64() * config.surge_factor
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

    /// The calls a second that have come, up to the end of the round `last`.
    fn arrivals(&self, last: Reading) -> f64 {
        (self.answers + self.refused + last.running - self.start.running) / self.seconds
    }

    /// Whether the backlog comes from more calls, not from fewer answers.
    fn is_surge(&self, last: Reading) -> bool {
        let (before, throughput) = (self.start.prompt_throughput, self.answers / self.seconds);
        before > 0.0 && self.arrivals(last) / before > (before / throughput).max(SURGE)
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
        let arrivals = self.arrivals(reading);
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
            backlog,
            // The climb began near the time that the work itself takes, which no limit shortens.
            target: (self.start.fastest * 2.0).clamp(backlog * TARGET, backlog),
        })
    }
}

impl Limit {
    /// The calls in such a queue are all but lost, so the limit starts at its target.
    fn for_impatient_callers(queue: Exhausted, usual: Duration, config: &BulkheadConfig) -> Self {
        let Exhausted { patience, throughput } = queue;
        let backlog = patience.min(config.max_backlog.as_secs_f64());
        let target = (usual.as_secs_f64() * OVER_USUAL).clamp(backlog * TARGET, patience * IN_TIME);
        let calls = (throughput * target).max(config.min_limit as f64);
        Self { calls, throughput, capacity: throughput, backlog, target }
    }

    /// An overloaded upstream does as much under a lower limit. One that does not was just slow.
    fn is_futile(&self) -> bool {
        self.throughput < self.capacity / 2.0
    }

    /// Moves the limit after a round. False once it is no longer called for.
    fn adjust(&mut self, reading: Reading, config: &BulkheadConfig) -> bool {
        // Answers are faster than a queue of this length would allow, and the limit is far off.
        let is_slack = reading.fastest < self.calls / self.throughput / 2.0
            && reading.running < self.calls / 2.0;
        let measured = reading.answers / reading.seconds;
        let is_backed_up = reading.fastest > self.target && reading.is_rising;
        // Low throughput counts only if the upstream had enough to do.
        if measured > self.throughput || is_backed_up || reading.running >= self.calls * IN_USE {
            self.throughput += (measured - self.throughput) / 4.0;
        }
        let calls_in =
            |seconds: f64| (self.throughput.max(measured) * seconds).max(config.min_limit as f64);
        // This rises by itself while answers come faster than the target.
        let floor = calls_in(self.target);
        self.calls = if is_slack && !reading.is_rising {
            floor.max(self.calls * 2.0)
        } else {
            floor.max(self.calls - reading.refused * SHRINK)
        };
        if is_backed_up {
            // The limit may have risen in a lull, and no refusal brings down one that is not reached.
            self.calls = self.calls.min(calls_in(self.backlog));
        }
        !self.is_futile() && self.calls < reading.running + config.headroom as f64
    }
}

#[cfg(test)]
mod tests;
