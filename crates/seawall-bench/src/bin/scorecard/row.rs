//! Runs one scenario through each contender.

use std::{ops::Range, time::Duration};

use seawall_sim::{NoPipeline, Preset, Run, Scenario, Score};

use crate::balancers;

/// How one contender did in one scenario, as the mean of its runs.
pub(crate) struct Entry {
    pub(crate) name: &'static str,
    pub(crate) score: Score,
    /// The scenario's window.
    pub(crate) window: Range<Duration>,
    /// Each second in which counted calls began, and the share of them that was served.
    pub(crate) timeline: Vec<(u64, f64)>,
}

impl Entry {
    pub(crate) fn new(name: &'static str, runs: &[Run]) -> Self {
        let last = runs.iter().filter_map(|run| run.calls().last()).map(|call| call.start).max();
        let served = |second| {
            let window = Duration::from_secs(second)..Duration::from_secs(second + 1);
            let scores = runs.iter().map(|run| run.score_during(window.clone()));
            let busy = Vec::from_iter(scores.filter(|score| score.calls > 0));
            (!busy.is_empty()).then(|| (second, Score::mean(busy).served))
        };
        Self {
            name,
            score: Score::mean(runs.iter().map(Run::score)),
            window: runs[0].window(),
            timeline: (0..=last.unwrap_or_default().as_secs()).filter_map(served).collect(),
        }
    }
}

/// How every contender did in one scenario.
pub(crate) struct Row {
    pub(crate) scenario: Scenario,
    pub(crate) preset: Preset,
    pub(crate) bare: Entry,
    pub(crate) seawall: Entry,
    pub(crate) peers: Vec<Entry>,
}

impl Row {
    /// Scores `preset`, or else the one that the scenario is meant for.
    pub(crate) fn run(scenario: Scenario, seeds: &Range<u64>, preset: Option<Preset>) -> Self {
        let preset = preset.unwrap_or(scenario.preset());
        let bare = Entry::new("no pipeline", &scenario.runs(seeds.clone(), NoPipeline::new));
        let runs = scenario.runs(seeds.clone(), || preset.build_for(&scenario));
        let seawall = Entry::new("Seawall", &runs);
        let mut row = Self { scenario, preset, bare, seawall, peers: Vec::new() };
        if row.has_replicas() {
            balancers::add_to(&mut row, seeds);
        }
        row
    }

    pub(crate) fn has_replicas(&self) -> bool {
        self.scenario.endpoints().len() > 1
    }

    /// Where Seawall falls short of the target.
    pub(crate) fn misses(&self) -> Vec<String> {
        self.seawall.score.misses(self.scenario.target())
    }
}

/// The name of each peer in any of `rows`, once.
pub(crate) fn peer_names<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<&'static str> {
    let mut names = Vec::new();
    for peer in rows.into_iter().flat_map(|row| &row.peers) {
        if !names.contains(&peer.name) {
            names.push(peer.name);
        }
    }
    names
}
