//! Whole calls with and without a pipeline: on loopback sockets, and with many in flight.

mod crowd;
mod requests;
mod server;
mod transfer;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use seawall::BoxError;
use seawall_bench::{markdown, quantile, verdict};

/// Measures whole calls with and without a pipeline. The `wrk` row needs wrk on the path.
#[derive(Parser)]
struct Args {
    /// The rows to run; all of them if none is named
    #[arg(value_enum)]
    rows: Vec<Row>,
    /// How many times each side is measured, in turn
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long each round of small calls lasts
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Row {
    Wrk,
    Reqwest,
    Middleware,
    Tonic,
    Upload,
    Download,
    InFlight,
}

/// What is measured, without and with Seawall, their ratio, and the target.
type Line = [String; 5];

/// Which of the two things in a comparison to measure.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Base,
    Subject,
}

/// The medians of two measurements taken in turn, and of their ratio within each round.
struct Paired {
    base: f64,
    subject: f64,
    ratio: f64,
}

impl Paired {
    fn measure(
        rounds: u16,
        mut measure: impl FnMut(Side) -> Result<f64, BoxError>,
    ) -> Result<Self, BoxError> {
        let (mut base, mut subject) = (Vec::new(), Vec::new());
        for round in 0..rounds {
            let mut sides = [(Side::Base, &mut base), (Side::Subject, &mut subject)];
            sides.rotate_left(usize::from(round % 2));
            for (side, samples) in sides {
                samples.push(measure(side)?);
            }
        }
        let ratios =
            Vec::from_iter(subject.iter().zip(&base).map(|(subject, base)| subject / base));
        let [base, subject, ratio] = [base, subject, ratios].map(|samples| quantile(&samples, 0.5));
        Ok(Self { base, subject, ratio })
    }

    fn throughput(&self, name: &str) -> Line {
        let [base, subject] = [self.base, self.subject].map(|rate| format!("{rate:.0}"));
        let target = verdict("at least 0.95", self.ratio >= 0.95);
        [name.into(), base, subject, format!("{:.3}", self.ratio), target]
    }
}

fn main() -> Result<(), BoxError> {
    let Args { rows, rounds, seconds } = Args::parse();
    let round = Duration::from_secs(seconds);
    let mut table = markdown(["Row", "No pipeline", "Seawall", "Ratio", "Target"]);
    for row in if rows.is_empty() { Row::value_variants() } else { &rows } {
        eprintln!("{row:?}");
        table.add_rows(match row {
            Row::Wrk => requests::wrk(rounds, round)?,
            Row::Reqwest => requests::reqwest(rounds, round)?,
            Row::Middleware => requests::middleware(rounds, round)?,
            Row::Tonic => requests::tonic(rounds, round)?,
            Row::Upload => transfer::measure(transfer::Direction::Upload, rounds)?,
            Row::Download => transfer::measure(transfer::Direction::Download, rounds)?,
            Row::InFlight => crowd::measure(rounds),
        });
    }
    println!("{table}");
    Ok(())
}
