//! Scenarios drawn at random, which hold a pipeline to one rule where nobody tuned it: callers are
//! served no less than with no pipeline, and the upstream gets little more load.

use std::{ops::Range, time::Duration};

use fastrand::Rng;
use http::StatusCode;
use tower_layer::Layer;

use crate::{
    Behaviour, Client, NoPipeline, Pick, Run, SEEDS, Scenario, Score, Target, Upstream,
    standard::BEATS,
};

/// The most calls in flight at a healthy upstream, on average, so that peaks stay under 1,000.
const IN_FLIGHT: f64 = 850.0;

/// How far under no pipeline the share served may be.
const TOLERANCE: f64 = 0.005;

const RECOVERY: Duration = Duration::from_secs(3);

/// How many kinds of fault there are. Consecutive case numbers take them in turn.
pub const KINDS: u64 = 10;

/// How a pipeline did in one case of the sweep.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The case. Its name gives its number and what was drawn.
    pub scenario: Scenario,
    /// The pipeline's score.
    pub score: Score,
    /// The share served with no pipeline, given the same arrivals and the same luck.
    pub bare_served: f64,
    /// The longest recovery allowed: 3 s, except in an overload that no pipeline rides out by
    /// queueing. Serving as many there leaves a backlog that takes over 3 s to clear, whatever
    /// the pipeline, so the bound is no pipeline's own recovery.
    pub recovery_bound: Duration,
}

impl Trial {
    /// Where the rule was broken: served more than half a point under no pipeline, load over 1.6,
    /// or recovery over [its bound](Self::recovery_bound).
    pub fn misses(&self) -> Vec<String> {
        self.score.misses(Target {
            served: Some(self.bare_served - TOLERANCE),
            load: Some(1.6),
            wait: None,
            recovery: Some(self.recovery_bound),
        })
    }
}

/// Runs [`case`] `number` with and without the layer that `make` gives.
pub fn trial<L>(number: u64, make: impl Fn() -> L + Sync) -> Trial
where
    L: Layer<Upstream, Service: Client>,
{
    let scenario = case(number);
    // A busy run has calls enough for a steady mean; a quiet one needs all the seeds.
    let runs = ((100.0 / scenario.rate).ceil() as u64).min(SEEDS);
    let seeds = || (0..runs).map(|run| number.wrapping_mul(SEEDS).wrapping_add(run));
    let mean = |runs: Vec<Run>| Score::mean(runs.iter().map(Run::score));
    // With no pipeline, later calls cannot change what is served in the window.
    let bare = scenario.clone().duration(scenario.window.end);
    let bare_served = mean(bare.runs(seeds(), NoPipeline::new)).served;
    let recovery_bound = if least_recovery(&scenario, bare_served - TOLERANCE) > RECOVERY {
        mean(scenario.runs(seeds(), NoPipeline::new)).recovery.max(RECOVERY)
    } else {
        RECOVERY
    };
    Trial { score: mean(scenario.runs(seeds(), make)), bare_served, recovery_bound, scenario }
}

/// How long new calls stay slow if this share of the fault's calls is served. Those that the workers
/// cannot finish during the fault are still queued at its end, and only spare capacity clears them.
fn least_recovery(scenario: &Scenario, served: f64) -> Duration {
    let Some(workers) = scenario.workers else { return Duration::ZERO };
    let Range { start, end } = scenario.window;
    let capacity_at = |time| workers as f64 / scenario.behaviour_at(time).latency.as_secs_f64();
    let (during, after) = (capacity_at(start), capacity_at(end));
    let backlog = (served * scenario.rate - during) * (end - start).as_secs_f64();
    let unnoticed = after * scenario.recovered_within.as_secs_f64();
    Duration::try_from_secs_f64((backlog - unnoticed) / (after - scenario.rate)).unwrap_or_default()
}

/// The scenario with this number: 1 to 2,000 calls a second, answers in 1 ms to 6 s, and a fault
/// of a random depth.
pub fn case(number: u64) -> Scenario {
    let mut dice = Rng::with_seed(number).fork();
    let rate = log_uniform(&mut dice, 1.0..2000.0);
    let latency = log_uniform(&mut dice, 0.001..(IN_FLIGHT / rate).min(6.0));
    let depth = 0.02 + 0.96 * dice.f64();
    let percent = depth * 100.0;
    let normal = answering_in(latency);
    let unavailable = |pick| normal.clone().failing(pick, StatusCode::SERVICE_UNAVAILABLE);
    let base = |fault: &str, latency: f64| {
        let shown = Duration::from_secs_f64(latency);
        Scenario::new(format!("{number}: {rate:.1}/s, {shown:.1?}, {fault}"))
            .rate(rate)
            .duration(Duration::from_secs(120))
            .healthy(answering_in(latency))
            // A second more than the slowest healthy answer.
            .recovered_within(Duration::from_secs_f64(1.0 + 1.5 * latency))
    };
    match number % KINDS {
        0 => {
            base(&format!("{percent:.0}% get 503"), latency).fault(unavailable(Pick::Share(depth)))
        }
        1 => base("all get 503", latency).fault(unavailable(Pick::All)),
        2 => {
            let n = dice.usize(2..=10);
            base(&format!("1 URL in {n} gets 503"), latency)
                .fault(unavailable(Pick::EveryNthUrl(n)))
        }
        3 => {
            let length = Duration::from_secs_f64(log_uniform(&mut dice, 0.2..10.0));
            BEATS.into_iter().fold(base(&format!("blips of {length:.1?}"), latency), |case, at| {
                case.spell(at..at + length, unavailable(Pick::All))
            })
        }
        4 => {
            base(&format!("{percent:.0}% hang"), latency).fault(normal.hanging(Pick::Share(depth)))
        }
        5 => base("all hang", latency).fault(normal.hanging(Pick::All)),
        6 => base(&format!("{percent:.0}% are reset"), latency)
            .fault(normal.resetting(Pick::Share(depth))),
        7 => base(&format!("throttled to {percent:.0}%"), latency)
            .fault(normal.throttled(rate * depth)),
        8 => {
            let slow = log_uniform(&mut dice, latency..(IN_FLIGHT / rate).min(6.0));
            base(&format!("slows to {slow:.3} s"), latency).fault(answering_in(slow))
        }
        _ => {
            // Work in hand when the fault ends must fit in the recovery, whatever the pipeline.
            let work = log_uniform(&mut dice, (1.0 / rate).min(1.0)..(IN_FLIGHT / rate).min(1.5));
            let capacity = 0.2 + 0.7 * depth;
            let workers = (rate * work * capacity).ceil();
            // A few workers need more slack than many do to keep a healthy queue short.
            let busy = if workers < 16.0 { 0.25 } else { 0.6 };
            base(&format!("{workers} workers slow to {work:.3} s"), work * capacity * busy)
                .workers(workers as usize)
                .fault(answering_in(work))
        }
    }
}

fn answering_in(seconds: f64) -> Behaviour {
    Behaviour::answering_in(Duration::from_secs_f64(seconds))
}

fn log_uniform(dice: &mut Rng, range: Range<f64>) -> f64 {
    range.start * (range.end / range.start).powf(dice.f64())
}
