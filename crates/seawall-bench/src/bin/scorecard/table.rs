//! The scorecard as Markdown.

use std::time::Duration;

use seawall_bench::markdown;
use seawall_sim::Score;

use crate::Row;

pub(crate) fn print(rows: &[Row]) {
    let header = ["Scenario", "No pipeline", "Served", "Load", "Wait", "p99", "Recovery", "Target"];
    let mut table = markdown(header);
    table.add_rows(rows.iter().map(seawall_cells));
    println!("{table}\n\nTargets are in brackets: a floor for served, ceilings for the rest.");

    if let Some(first) = rows.first().filter(|row| !row.peers.is_empty()) {
        let mut table =
            markdown(["Scenario"].into_iter().chain(first.peers.iter().map(|peer| peer.name)));
        for row in rows {
            let peers = row.peers.iter().map(|peer| summary(peer.score()));
            table
                .add_row(Vec::from_iter([row.scenario.name().to_owned()].into_iter().chain(peers)));
        }
        println!("\n{table}\n\nEach cell is served, load, wait and recovery.");
    }
    println!();
    for row in rows {
        row.misses().iter().for_each(|miss| println!("MISS {}: {miss}", row.scenario.name()));
    }
    let met = rows.iter().filter(|row| row.misses().is_empty()).count();
    println!("{met} of {} scenarios meet their targets", rows.len());
}

fn seawall_cells(row: &Row) -> [String; 8] {
    let (score, target) = (row.seawall.score(), row.scenario.target());
    let cell = |figure: String, target: Option<f64>| match target {
        Some(target) => format!("{figure} ({})", target as f32),
        None => figure,
    };
    let secs = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
    [
        row.scenario.name().to_owned(),
        summary(row.bare.score()),
        cell(format!("{:.2}%", score.served * 100.0), target.served.map(|served| served * 100.0)),
        cell(format!("{:.3}", score.load), target.load),
        cell(format!("{:.3} s", score.wait.as_secs_f64()), secs(target.wait)),
        format!("{:.2} s", score.p99.as_secs_f64()),
        cell(format!("{:.2} s", score.recovery.as_secs_f64()), secs(target.recovery)),
        if row.misses().is_empty() { "met" } else { "MISSED" }.to_owned(),
    ]
}

fn summary(score: Score) -> String {
    let (wait, recovery) = (score.wait.as_secs_f64(), score.recovery.as_secs_f64());
    format!("{:.1}%, {:.2}, {wait:.2} s, {recovery:.1} s", score.served * 100.0, score.load)
}
