//! Runs Seawall through the standard scenarios in virtual time, and prints how its callers fared.

mod chart;
#[cfg(feature = "peers")]
mod peers;
mod table;

use std::{error::Error, ops::Range, path::PathBuf, process::ExitCode};

use clap::{Parser, ValueEnum, builder::PossibleValuesParser};
use indicatif::{ProgressBar, ProgressStyle};
use seawall::Pipeline;
use seawall_sim::{NoPipeline, Run, SEEDS, Scenario, Score, standard, sweep};

/// Runs Seawall through outages in virtual time. Exits with 1 if it misses a target.
#[derive(Parser)]
struct Args {
    /// The scenarios to run; all of them if none is named
    #[arg(value_parser = scenario_names(), conflicts_with = "sweep")]
    scenarios: Vec<String>,
    /// The preset to score
    #[arg(long, value_enum, default_value_t = Preset::Standard)]
    pipeline: Preset,
    /// The first seed, or the sweep's first case
    #[arg(long, default_value_t = 0)]
    seed: u32,
    /// Draw the calls served over time to this file
    #[arg(long, value_name = "PATH", conflicts_with = "sweep")]
    svg: Option<PathBuf>,
    /// Run this many random cases in place of the scenarios
    #[arg(long, value_name = "CASES")]
    sweep: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Preset {
    Standard,
    Hedged,
    Server,
}

impl Preset {
    fn build(self) -> Pipeline {
        match self {
            Self::Standard => Pipeline::standard(),
            Self::Hedged => Pipeline::hedged(),
            Self::Server => Pipeline::server(),
        }
    }
}

/// One pipeline's runs of one scenario.
struct Entry {
    name: &'static str,
    runs: Vec<Run>,
}

impl Entry {
    fn score(&self) -> Score {
        Score::mean(self.runs.iter().map(Run::score))
    }
}

/// Every pipeline's runs of one scenario.
struct Row {
    scenario: Scenario,
    bare: Entry,
    seawall: Entry,
    peers: Vec<Entry>,
}

impl Row {
    fn run(scenario: Scenario, seeds: Range<u64>, preset: Preset) -> Self {
        Self {
            bare: Entry {
                name: "no pipeline",
                runs: scenario.runs(seeds.clone(), NoPipeline::new),
            },
            seawall: Entry { name: "Seawall", runs: scenario.runs(seeds, || preset.build()) },
            peers: Vec::new(),
            scenario,
        }
    }

    fn misses(&self) -> Vec<String> {
        self.seawall.score().misses(self.scenario.target())
    }
}

fn known_scenarios() -> impl Iterator<Item = Scenario> {
    standard::all().into_iter().chain([standard::long_tail()])
}

fn scenario_names() -> PossibleValuesParser {
    PossibleValuesParser::new(known_scenarios().map(|scenario| scenario.name().to_owned()))
}

fn progress(steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}");
    ProgressBar::new(steps).with_style(style.expect("the template is valid"))
}

/// Gives the number of scenarios missed.
fn score(args: &Args) -> Result<usize, Box<dyn Error>> {
    let named = |name: &String| known_scenarios().find(|scenario| scenario.name() == name);
    let scenarios = match &args.scenarios[..] {
        [] => standard::all(),
        names => names.iter().filter_map(named).collect(),
    };
    let seeds = u64::from(args.seed)..u64::from(args.seed) + SEEDS;
    let progress = progress(scenarios.len() as u64);
    let mut rows = Vec::new();
    for scenario in scenarios {
        if progress.is_hidden() {
            eprintln!("running {}", scenario.name());
        }
        progress.set_message(scenario.name().to_owned());
        rows.push(Row::run(scenario, seeds.clone(), args.pipeline));
        progress.inc(1);
    }
    progress.finish_and_clear();
    #[cfg(feature = "peers")]
    peers::add_to(&mut rows, &seeds);
    table::print(&rows);
    if let Some(path) = &args.svg {
        chart::draw(&rows, path).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(rows.iter().filter(|row| !row.misses().is_empty()).count())
}

/// Gives the number of cases that broke the rule.
fn sweep(args: &Args, cases: u64) -> usize {
    let mut missed = 0;
    for number in (args.seed.into()..).take(cases as usize) {
        let trial = sweep::trial(number, || args.pipeline.build());
        let (name, bare, misses) =
            (trial.scenario.name(), trial.bare_served * 100.0, trial.misses());
        let verdict = if misses.is_empty() { "ok  " } else { "MISS" };
        println!("{verdict} {name:<52} no pipeline {bare:6.2}%; {}", trial.score);
        misses.iter().for_each(|miss| println!("       {miss}"));
        missed += usize::from(!misses.is_empty());
    }
    println!("\n{} of {cases} cases keep the rule", cases - missed as u64);
    missed
}

fn main() -> ExitCode {
    let args = Args::parse();
    match args.sweep.map_or_else(|| score(&args), |cases| Ok(sweep(&args, cases.into()))) {
        Ok(0) => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}
