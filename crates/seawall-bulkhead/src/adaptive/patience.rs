//! Learns how long callers wait from those who leave.
//!
//! A queue stops growing when its wait reaches the callers' patience. From then on every answer
//! comes just in time, and the calls in between are abandoned. Slow work, hung calls and callers who
//! change their minds all leave a wider spread of times.

use std::collections::VecDeque;

use tokio::time::Instant;

/// The evidence is this many answers in a row, with this many callers leaving among them...
const ANSWERS: usize = 12;
const LEAVERS: u32 = 2;
/// ...all of which took at least this share of the time of the longest.
const ALIKE: f64 = 0.75;

/// The latest answers, oldest first.
#[derive(Debug, Default)]
pub(super) struct Patience(VecDeque<Answered>);

#[derive(Debug)]
struct Answered {
    at: Instant,
    latency: f64,
    /// The callers who left, after about as long, before the next answer.
    leavers: u32,
}

/// A queue that is as long as its callers' patience.
#[derive(Clone, Copy, Debug)]
pub(super) struct Exhausted {
    pub(super) patience: f64,
    /// The answers a second that still come in time.
    pub(super) throughput: f64,
}

impl Patience {
    pub(super) fn note_answer(&mut self, latency: f64, at: Instant) {
        if self.0.len() == ANSWERS {
            self.0.pop_front();
        }
        self.0.push_back(Answered { at, latency, leavers: 0 });
    }

    /// Whether a caller who left after `waited` seconds had waited longer than the latest answer took.
    pub(super) fn is_outwaited(&self, waited: f64) -> bool {
        self.0.back().is_some_and(|last| waited > last.latency)
    }

    /// Notes that a caller left after `waited` seconds.
    pub(super) fn note_leaver(&mut self, waited: f64, now: Instant) -> Option<Exhausted> {
        let is_alike = |it: &Answered| it.latency.min(waited) >= it.latency.max(waited) * ALIKE;
        let last = self.0.back_mut().filter(|last| is_alike(last))?;
        last.leavers = (last.leavers + 1).min(LEAVERS);
        let leavers: u32 = self.0.iter().map(|it| it.leavers).sum();
        if self.0.len() < ANSWERS || leavers < LEAVERS || !self.0.iter().all(is_alike) {
            return None;
        }
        let seconds = (now - self.0.front()?.at).as_secs_f64();
        self.0.clear();
        // Answers come in clumps, so a short stretch would overstate their rate.
        let throughput = ANSWERS as f64 / seconds.max(waited * (1.0 - ALIKE));
        Some(Exhausted { patience: waited, throughput })
    }
}
