//! Times Seawall beside its peers, and prints the ratios of their overheads.

use std::{any::Any, collections::HashMap, process::ExitCode};

use binggan::{
    BenchRunner,
    plugins::{EventListener, PluginEvents},
    report::REPORTER_PLUGIN_NAME,
};
use clap::Parser;
use seawall_bench::{
    markdown, quantile,
    speed::{Row, instructions, rows},
    verdict,
};

const THREADS: [usize; 2] = [1, 2];
const BARE: usize = 0;
const SEAWALL: usize = 1;

/// Times Seawall beside its peers. NUM_ITER_GROUP sets the number of rounds.
#[derive(Parser)]
struct Args {
    /// Run only the rows whose names contain this
    #[arg(default_value = "")]
    filter: String,
    /// Count instructions with valgrind, in place of timing
    #[arg(long, conflicts_with = "only")]
    instructions: bool,
    /// Time nothing: run this contender in the row named in full, for a profiler
    #[arg(long, value_name = "CONTENDER")]
    only: Option<String>,
    /// With --only: the calls to make on each thread, after warming up
    #[arg(long, default_value_t = 100_000, requires = "only")]
    calls: usize,
    /// With --only: the threads to use
    #[arg(long, default_value_t = 1, requires = "only", value_parser = clap::value_parser!(u8).range(1..=4))]
    threads: u8,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// Each contender's time for each batch, in nanoseconds.
#[derive(Default)]
struct Samples(HashMap<String, Vec<f64>>);

impl EventListener for Samples {
    fn name(&self) -> &'static str {
        REPORTER_PLUGIN_NAME
    }

    fn on_event(&mut self, event: PluginEvents<'_>) {
        if let PluginEvents::BenchStop { bench_id, duration } = event {
            self.0.entry(bench_id.bench_name.clone()).or_default().push(duration as f64);
        }
    }

    fn as_any(&mut self) -> &mut dyn Any {
        self
    }
}

/// Nanoseconds per call on each thread.
#[derive(Clone, Copy)]
struct Time {
    median: f64,
    /// Half the interquartile range.
    spread: f64,
}

/// The time of each contender. Every round runs one batch of each, in a new order.
fn measure(row: &Row, threads: usize) -> Vec<Time> {
    let rigs: Vec<_> = row.contenders.iter().map(|each| each.rig(row.load, threads)).collect();
    let mut runner = BenchRunner::new();
    runner.config().set_num_iter_for_bench(1);
    runner.get_plugin_manager().replace_plugin(Samples::default());
    let mut group = runner.new_group().name(format!("{} on {threads}", row.name));
    for (contender, rig) in row.contenders.iter().zip(&rigs) {
        group.register(contender.name, move |_| rig.batch());
    }
    group.run();
    drop(group);
    let samples = runner.get_plugin_manager().downcast_plugin::<Samples>(REPORTER_PLUGIN_NAME);
    let samples = &samples.expect("the listener was added").0;
    let time = |name: &str| {
        let at = |share| quantile(&samples[name], share) / row.load.batch() as f64;
        Time { median: at(0.5), spread: (at(0.75) - at(0.25)) / 2.0 }
    };
    row.contenders.iter().map(|contender| time(contender.name)).collect()
}

/// The table's line for contender number `index`.
fn line(row: &Row, index: usize, times: &[Vec<Time>; 2]) -> Vec<String> {
    let overheads = |index: usize| times.each_ref().map(|all| all[index].median - all[0].median);
    let (contender, ours, theirs) = (&row.contenders[index], overheads(SEAWALL), overheads(index));
    let mut line = vec![if index == BARE { row.name } else { "" }.into(), contender.name.into()];
    for (column, all) in times.iter().enumerate() {
        let Time { median, spread } = all[index];
        let time = format!("{:.0} ±{spread:.0}", theirs[column]);
        line.extend(match index {
            BARE => [format!("({median:.0} ±{spread:.0})"), String::new()],
            SEAWALL => [time, String::new()],
            _ => [time, format!("{:.3}", ours[column] / theirs[column])],
        });
    }
    line.push(match contender.target {
        Some(share) => {
            let is_met = ours.iter().zip(theirs).all(|(&ours, theirs)| ours <= share * theirs);
            verdict(&format!("{share:.3}"), is_met)
        }
        None if index == SEAWALL && row.must_scale => verdict("as fast on 2", ours[1] <= ours[0]),
        None => String::new(),
    });
    line
}

fn compare(rows: &[Row]) {
    let mut table =
        markdown(["Row", "Contender", "ns, 1 thread", "Ratio", "ns, 2 threads", "Ratio", "Target"]);
    for (number, row) in rows.iter().enumerate() {
        eprintln!("[{}/{}] {}", number + 1, rows.len(), row.name);
        let times = THREADS.map(|threads| measure(row, threads));
        table.add_rows((0..row.contenders.len()).map(|index| line(row, index, &times)));
    }
    println!("{table}\n");
    println!("Times are per call on each thread, less the bare service's, which is in brackets.");
    println!("A ratio is Seawall's overhead over that peer's.\n");
}

fn repeat(args: &Args, name: &str) -> Result<(), String> {
    let row = rows(&args.filter).into_iter().find(|row| row.name == args.filter);
    let row = row.ok_or_else(|| format!("--only needs a row's full name: {}", names()))?;
    let contender = row.contenders.iter().find(|contender| contender.name == name);
    let contender = contender.ok_or_else(|| format!("{} has {:?}", row.name, row.contenders))?;
    let rig = contender.rig(row.load, args.threads.into());
    instructions::counted(&rig, args.calls / row.load.callers);
    Ok(())
}

fn names() -> String {
    Vec::from_iter(rows("").iter().map(|row| row.name)).join(", ")
}

fn main() -> ExitCode {
    let args = Args::parse();
    let done = match (&args.only, rows(&args.filter)) {
        (Some(contender), _) => repeat(&args, contender),
        // `cargo test --all-targets` runs this too, unoptimised and without `--bench`.
        (None, _) if !args.bench => Ok(()),
        (None, rows) if rows.is_empty() => Err(format!("the rows are {}", names())),
        (None, rows) if args.instructions => instructions::compare(&rows),
        (None, rows) => {
            compare(&rows);
            Ok(())
        }
    };
    done.inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
