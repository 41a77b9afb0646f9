//! Runs Seawall through the standard scenarios in virtual time, and prints how its callers fared.

mod balancers;
mod chart;
#[cfg(feature = "peers")]
mod peers;
mod row;
mod sweep;
mod table;

use std::{error::Error, path::PathBuf, process::ExitCode};

use clap::{
    Parser,
    builder::{PossibleValuesParser, TypedValueParser},
};
use indicatif::{ProgressBar, ProgressStyle};
use seawall_sim::{
    Preset, SEEDS, Scenario, standard,
    sweep::{KINDS, kind},
};

use self::row::Row;

/// Runs Seawall through outages in virtual time. Exits with 1 if it misses a target.
#[derive(Parser)]
struct Args {
    /// The scenarios to run; all of them if none is named
    #[arg(value_parser = scenario_names(), conflicts_with = "cases")]
    scenarios: Vec<String>,
    /// The preset to score, in place of the one that each scenario is meant for
    #[arg(long, value_parser = presets())]
    pipeline: Option<Preset>,
    /// The first seed, or the sweep's first case
    #[arg(long, default_value_t = 0)]
    seed: u32,
    /// Draw the calls served over time to this file
    #[arg(long, value_name = "PATH", conflicts_with = "cases")]
    svg: Option<PathBuf>,
    /// Run this many random cases in place of the scenarios
    #[arg(long, value_name = "CASES", group = "cases")]
    sweep: Option<u32>,
    /// Sweep only cases of this kind
    #[arg(long, value_parser = kind_names(), requires = "sweep", conflicts_with = "case")]
    kind: Option<String>,
    /// Replay one case of the sweep
    #[arg(long, value_name = "NUMBER", group = "cases", conflicts_with = "seed")]
    case: Option<u64>,
}

impl Args {
    /// The numbers of the sweep's cases to run, if that is what was asked for.
    fn cases(&self) -> Option<Vec<u64>> {
        let is_wanted = |&number: &u64| self.kind.as_ref().is_none_or(|name| name == kind(number));
        let swept = |cases| (self.seed.into()..).filter(is_wanted).take(cases as usize).collect();
        self.case.map(|number| vec![number]).or(self.sweep.map(swept))
    }
}

fn usual_scenarios() -> impl Iterator<Item = Scenario> {
    standard::all().into_iter().chain(standard::balancing())
}

fn known_scenarios() -> impl Iterator<Item = Scenario> {
    usual_scenarios().chain([standard::long_tail()])
}

fn kind_names() -> PossibleValuesParser {
    PossibleValuesParser::new((0..KINDS).map(kind))
}

fn presets() -> impl TypedValueParser<Value = Preset> {
    PossibleValuesParser::new(Preset::ALL.iter().map(Preset::to_string)).map(|name| {
        *Preset::ALL
            .iter()
            .find(|preset| preset.to_string() == name)
            .expect("clap checked the name")
    })
}

fn scenario_names() -> PossibleValuesParser {
    PossibleValuesParser::new(known_scenarios().map(|scenario| scenario.name().to_owned()))
}

fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}");
    ProgressBar::new(steps as u64).with_style(style.expect("the template is valid"))
}

/// Gives the number of scenarios missed.
fn score(args: &Args) -> Result<usize, Box<dyn Error>> {
    let named = |name: &String| known_scenarios().find(|scenario| scenario.name() == name);
    let scenarios = match &args.scenarios[..] {
        [] => usual_scenarios().collect::<Vec<_>>(),
        names => names.iter().filter_map(named).collect(),
    };
    let seeds = u64::from(args.seed)..u64::from(args.seed) + SEEDS;
    let progress = progress(scenarios.len());
    let mut rows = Vec::new();
    for scenario in scenarios {
        if progress.is_hidden() {
            eprintln!("running {}", scenario.name());
        }
        progress.set_message(scenario.name().to_owned());
        rows.push(Row::run(scenario, &seeds, args.pipeline));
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

fn main() -> ExitCode {
    let args = Args::parse();
    match args.cases().map_or_else(|| score(&args), |cases| Ok(sweep::run(&cases, args.pipeline))) {
        Ok(0) => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}
