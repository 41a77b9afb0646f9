//! Prints what was observed.

use std::{collections::BTreeMap, fmt::Write, sync::atomic::Ordering::Relaxed, time::Duration};

use crate::{scenes::Scene, upstream::Upstream};

/// What one caller got, and how long it waited.
pub(crate) type Answer = (String, Duration);

/// The lines of one column of a scene's table.
pub(crate) struct Column {
    answers: Vec<String>,
    wait: String,
    load: String,
}

impl Column {
    pub(crate) fn new(answers: Vec<Answer>, upstream: &Upstream) -> Self {
        let (answers, mut waits): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
        waits.sort();
        let millis = |index| waits.get(index).map_or(0, Duration::as_millis);
        let (requests, most) =
            (upstream.requests.load(Relaxed), upstream.most_at_once.load(Relaxed));
        Self {
            answers: tally(answers),
            wait: format!("{} ms, {} ms", millis(waits.len() / 2), millis(waits.len() - 1)),
            load: format!("{requests}, {most}"),
        }
    }
}

pub(crate) fn scene(scene: &Scene, bare: &Column, guarded: &Column, events: Vec<String>) -> String {
    let [fault, remedy] = scene.story;
    let mut text = format!("{}: {remedy}\n  The upstream {fault}.\n\n", scene.layer);
    let mut row = |label: &str, left: &str, right: &str| {
        let _ = writeln!(text, "{}", format!("  {label:<33}{left:<26}{right}").trim_end());
    };
    row("", "no pipeline", "with the pipeline");
    let label = format!("answers to {} calls", scene.calls);
    for index in 0..bare.answers.len().max(guarded.answers.len()) {
        let [left, right] =
            [bare, guarded].map(|column| column.answers.get(index).map_or("", String::as_str));
        row(if index == 0 { &label } else { "" }, left, right);
    }
    row("wait: median, longest", &bare.wait, &guarded.wait);
    row("upstream requests, most at once", &bare.load, &guarded.load);
    for (index, event) in tally(events).iter().enumerate() {
        row(if index == 0 { "events" } else { "" }, "", event);
    }
    text
}

/// Each distinct item, after its count.
fn tally(items: Vec<String>) -> Vec<String> {
    let mut counts = BTreeMap::<_, u32>::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts.into_iter().map(|(item, count)| format!("{count} x {item}")).collect()
}
