//! The scorecard as Markdown.

use std::time::Duration;

use seawall_bench::markdown;
use seawall_sim::{Score, Target};

use crate::row::{Row, peer_names};

pub(crate) fn print(rows: &[Row]) {
    print_seawall(rows);
    let (balanced, single): (Vec<_>, Vec<_>) =
        rows.iter().filter(|row| !row.peers.is_empty()).partition(|row| row.has_replicas());
    print_peers(&single, "served, load, wait and recovery", summary);
    print_peers(&balanced, "served and wait", |score| {
        format!("{:.2}%, {:.3} s", score.served * 100.0, score.wait.as_secs_f64())
    });
    for row in rows {
        row.misses().iter().for_each(|miss| println!("MISS {}: {miss}", row.scenario.name()));
    }
    let met = rows.iter().filter(|row| row.misses().is_empty()).count();
    println!("{met} of {} scenarios meet their targets", rows.len());
}

fn print_seawall(rows: &[Row]) {
    let mut table = markdown([
        "Scenario",
        "Preset",
        "No pipeline",
        "Served",
        "Load",
        "Wait",
        "p99",
        "Recovery",
        "Target",
    ]);
    table.add_rows(rows.iter().map(|row| seawall_cells(row, row.seawall.score)));
    println!("{table}\n\nTargets are in brackets: a floor for served, ceilings for the rest.\n");
}

/// Prints a column for Seawall and one for each peer. `figures` names what `cell` shows.
fn print_peers(rows: &[&Row], figures: &str, cell: fn(Score) -> String) {
    if rows.is_empty() {
        return;
    }
    let names = peer_names(rows.iter().copied());
    let mut table =
        markdown(["Scenario", "Seawall"].iter().chain(&names).chain(&["Target"]).copied());
    for row in rows {
        let peers = names.iter().map(|&name| {
            let peer = row.peers.iter().find(|peer| peer.name == name);
            peer.map(|peer| cell(peer.score)).unwrap_or_default()
        });
        let (name, target) = (row.scenario.name().to_owned(), goal(row.scenario.target()));
        table.add_row(Vec::from_iter(
            [name, cell(row.seawall.score)].into_iter().chain(peers).chain([target]),
        ));
    }
    println!("{table}\n\nEach cell is {figures}. The target is for served and wait.\n");
}

fn goal(target: Target) -> String {
    let served = target.served.map(|served| format!("{}%", (served * 100.0) as f32));
    let wait = target.wait.map(|wait| format!("{} s", wait.as_secs_f64() as f32));
    Vec::from_iter(served.into_iter().chain(wait)).join(", ")
}

fn seawall_cells(row: &Row, score: Score) -> [String; 9] {
    let target = row.scenario.target();
    let cell = |figure: String, target: Option<f64>| match target {
        Some(target) => format!("{figure} ({})", target as f32),
        None => figure,
    };
    let secs = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
    [
        row.scenario.name().to_owned(),
        row.preset.to_string(),
        summary(row.bare.score),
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
