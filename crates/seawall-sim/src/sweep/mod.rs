//! Scenarios drawn at random, which hold a pipeline to one rule where nobody tuned it: callers are
//! served no less than with no pipeline, and the upstream gets little more load.
//!
//! ```
//! use seawall_sim::sweep;
//!
//! let case = sweep::case(3);
//! let trial = sweep::trial(3, || case.preset().build_for(&case));
//! assert_eq!(trial.kind, "blips");
//! println!("{}: {:?}", trial.scenario.name(), trial.misses());
//! ```

mod clients;
mod draw;
mod endpoints;
mod faults;
mod servers;

use std::{ops::Range, time::Duration};

use tower_layer::Layer;

use self::draw::{Draw, Kind};
use crate::{Client, NoPipeline, Run, SEEDS, Scenario, Score, Target, Upstream, traffic::Pattern};

/// How many calls in the window give a steady mean. A case with fewer is run from several seeds.
const ENOUGH_CALLS: usize = 6000;

/// How far under no pipeline the share served may be.
const TOLERANCE: f64 = 0.005;

const RECOVERY: Duration = Duration::from_secs(3);

/// How many kinds of case there are. Consecutive case numbers take them in turn.
pub const KINDS: u64 =
    (faults::KINDS.len() + clients::KINDS.len() + servers::KINDS.len() + endpoints::KINDS.len())
        as u64;

/// How a pipeline did in one case of the sweep.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The number that draws this case again.
    pub number: u64,
    /// The case. Its name gives its number and what was drawn.
    pub scenario: Scenario,
    /// The name of the case's [kind].
    pub kind: &'static str,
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
    /// How far the share served is under no pipeline's, in percentage points, or else 0.
    pub fn shortfall(&self) -> f64 {
        (self.bare_served - self.score.served).max(0.0) * 100.0
    }

    /// Where the rule was broken: served more than half a point under no pipeline, load over 1.6,
    /// or recovery over [its bound](Self::recovery_bound). A case whose window runs to its end has
    /// no recovery to judge. Where one of several endpoints stays healthy, 99.9% must be served.
    pub fn misses(&self) -> Vec<String> {
        self.score.misses(Target {
            served: self.scenario.target().served.or(Some(self.bare_served - TOLERANCE)),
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
    let seed = |run| number.wrapping_mul(SEEDS).wrapping_add(run);
    let mean = |runs: Vec<Run>| Score::mean(runs.iter().map(Run::score));
    // With no pipeline, later calls cannot change what is served in the window.
    let bare = scenario.clone().duration(scenario.window.end);
    let mut bare_runs = vec![bare.run(seed(0), NoPipeline::new)];
    let calls = bare_runs[0].calls_during(bare.window.clone()).len();
    let runs = (ENOUGH_CALLS.div_ceil(calls.max(1)) as u64).min(SEEDS);
    let seeds = || (0..runs).map(seed);
    bare_runs.extend(bare.runs(seeds().skip(1), NoPipeline::new));
    let bare_served = mean(bare_runs).served;
    let recovery_bound = if least_recovery(&scenario, bare_served - TOLERANCE) > RECOVERY {
        mean(scenario.runs(seeds(), NoPipeline::new)).recovery.max(RECOVERY)
    } else {
        RECOVERY
    };
    let score = mean(scenario.runs(seeds(), make));
    Trial { number, kind: kind(number), score, bare_served, recovery_bound, scenario }
}

/// How long new calls stay slow if this share of the fault's calls is served. Those that the workers
/// cannot finish during the fault are still queued at its end, and only spare capacity clears them.
fn least_recovery(scenario: &Scenario, served: f64) -> Duration {
    let Range { start, end } = scenario.window;
    let workers = scenario.workers_of(&scenario.all_nodes()[0]).filter(|_| end < scenario.duration);
    let (Some(workers), Pattern::Poisson(rate)) = (workers, scenario.all_traffic()[0].pattern)
    else {
        return Duration::ZERO;
    };
    let capacity_at = |time| workers as f64 / scenario.behaviour_at(0, time).latency.as_secs_f64();
    let (during, after) = (capacity_at(start), capacity_at(end));
    let backlog = (served * rate - during) * (end - start).as_secs_f64();
    let unnoticed = after * scenario.recovered_within.as_secs_f64();
    Duration::try_from_secs_f64((backlog - unnoticed) / (after - rate)).unwrap_or_default()
}

/// The scenario with this number. Its [preset](Scenario::preset) says whether it is for a client's
/// pipeline or a server's.
pub fn case(number: u64) -> Scenario {
    let (_, draw) = kind_of(number);
    draw(&mut Draw::new(number))
}

/// The name of the kind of fault or traffic that [`case`] `number` has.
pub fn kind(number: u64) -> &'static str {
    kind_of(number).0
}

fn kind_of(number: u64) -> Kind {
    [faults::KINDS, clients::KINDS, servers::KINDS, endpoints::KINDS].concat()
        [(number % KINDS) as usize]
}
