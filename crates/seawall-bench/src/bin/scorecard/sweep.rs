//! Runs the sweep's cases on every core, and reports the misses by kind.

use std::{
    num::NonZero,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use seawall_bench::markdown;
use seawall_sim::{
    Preset,
    sweep::{self, Trial},
};

use crate::progress;

/// Runs the cases with these numbers, and gives how many broke the rule.
pub(crate) fn run(numbers: &[u64], preset: Option<Preset>) -> usize {
    let trials = trials(numbers, preset);
    for trial in &trials {
        let (misses, bare) = (trial.misses(), trial.bare_served * 100.0);
        let verdict = if misses.is_empty() { "ok  " } else { "MISS" };
        println!("{verdict} {} {}", trial.kind, trial.scenario.name());
        println!("       no pipeline {bare:.2}%; {}", trial.score);
        misses.iter().for_each(|miss| println!("       {miss}"));
    }
    print_kinds(&trials);
    let missed = trials.iter().filter(|trial| has_missed(trial)).count();
    println!("\n{} of {} cases keep the rule", trials.len() - missed, trials.len());
    if let Some(worst) = worst(trials.iter().filter(|trial| has_missed(trial))) {
        let (points, name) = (worst.shortfall(), worst.scenario.name());
        println!("The worst miss is {points:.2} points under no pipeline, in case {name}");
        println!("Replay a case with --case NUMBER");
    }
    missed
}

/// The trials, in the order of their numbers.
fn trials(numbers: &[u64], preset: Option<Preset>) -> Vec<Trial> {
    let (next, progress) = (AtomicUsize::new(0), progress(numbers.len()));
    let work = || {
        let mut trials = Vec::new();
        while let Some(&number) = numbers.get(next.fetch_add(1, Ordering::Relaxed)) {
            let case = sweep::case(number);
            let preset = preset.unwrap_or(case.preset());
            trials.push(sweep::trial(number, || preset.build_for(&case)));
            progress.inc(1);
        }
        trials
    };
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let mut trials: Vec<_> = thread::scope(|scope| {
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
        threads.into_iter().flat_map(|thread| thread.join().expect("a case panicked")).collect()
    });
    progress.finish_and_clear();
    trials.sort_by_key(|trial| trial.number);
    trials
}

fn has_missed(trial: &Trial) -> bool {
    !trial.misses().is_empty()
}

/// The trial that is furthest under no pipeline.
fn worst<'a>(trials: impl Iterator<Item = &'a Trial>) -> Option<&'a Trial> {
    trials.max_by(|a, b| a.shortfall().total_cmp(&b.shortfall()))
}

fn print_kinds(trials: &[Trial]) {
    let mut table =
        markdown(["Kind", "Cases", "Missed", "Most points under", "Most load", "Worst misses"]);
    for kind in (0..sweep::KINDS).map(sweep::kind) {
        let cases = Vec::from_iter(trials.iter().filter(|trial| trial.kind == kind));
        let Some(furthest) = worst(cases.iter().copied()) else { continue };
        let mut missed = Vec::from_iter(cases.iter().filter(|trial| has_missed(trial)));
        missed.sort_by(|a, b| b.shortfall().total_cmp(&a.shortfall()));
        let numbers = missed.iter().take(4).map(|trial| trial.number.to_string());
        table.add_row([
            kind.to_owned(),
            cases.len().to_string(),
            missed.len().to_string(),
            format!("{:.2}", furthest.shortfall()),
            format!("{:.2}", cases.iter().map(|trial| trial.score.load).fold(0.0, f64::max)),
            Vec::from_iter(numbers).join(", "),
        ]);
    }
    println!("\n{table}");
}
