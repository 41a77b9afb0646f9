//! Keeps two gateways busy in front of three replicas that misbehave, and checks that nothing breaks.

mod caller;
mod ledger;
mod upstream;

use std::{
    fs,
    path::PathBuf,
    process::{Command, ExitCode},
    sync::Arc,
    time::Duration,
};

use clap::Parser;
use futures_util::future::try_join_all;
use seawall::BoxError;
use seawall_bench::{
    gateway::{self, Gateway},
    markdown, quantile,
};
use tokio::{
    net::TcpSocket,
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval},
};

use self::{
    caller::{CALLS, HITS, SERVED},
    ledger::Ledger,
};

const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin/soak/seawall.toml");

/// Left to itself, glibc keeps the memory of the highest peak so far, which looks like a leak.
const THRIFTY_MALLOC: [(&str, &str); 2] =
    [("MALLOC_ARENA_MAX", "1"), ("MALLOC_MMAP_THRESHOLD_", "8192")];

/// Soaks the gateway on loopback. It reads /proc, so it needs Linux. Exits with 1 on any fault.
#[derive(Parser)]
struct Args {
    /// How long to run, at least 30s. The first third is warm-up, which takes a few minutes
    #[arg(long, default_value = "10m", value_parser = duration)]
    duration: Duration,
    /// Calls a second
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u32).range(50..=100_000))]
    rate: u32,
    /// The gateway to run, in place of building it
    #[arg(long, value_name = "PATH")]
    gateway: Option<PathBuf>,
}

fn duration(text: &str) -> Result<Duration, BoxError> {
    let duration = humantime::parse_duration(text)?;
    if duration.as_secs() < 30 { Err("must be at least 30s".into()) } else { Ok(duration) }
}

/// A gateway, and what it held in each second.
struct Watched {
    name: &'static str,
    gateway: Gateway,
    kibibytes: Vec<f64>,
    files: Vec<f64>,
}

impl Watched {
    /// `None` once the process has ended.
    fn sample(&mut self) -> Option<()> {
        let process = PathBuf::from(format!("/proc/{}", self.gateway.id()));
        let status = fs::read_to_string(process.join("status")).ok()?;
        let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
        self.kibibytes.push(resident.trim().strip_suffix(" kB")?.parse().ok()?);
        self.files.push(fs::read_dir(process.join("fd")).ok()?.count() as f64);
        Some(())
    }
}

/// Makes calls at a steady pace, and waits for the last to end.
async fn drive(args: &Args, all: &mut [Watched], ledger: &Arc<Ledger>) -> Result<(), BoxError> {
    let clients = [false, true].map(caller::client);
    let [mut pace, mut seconds, mut minutes] =
        [Duration::from_secs(1) / args.rate, Duration::from_secs(1), Duration::from_secs(60)]
            .map(interval);
    pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
    minutes.reset();
    let (began, mut calls, mut number) = (Instant::now(), JoinSet::new(), 0);
    while began.elapsed() < args.duration {
        tokio::select! {
            _ = pace.tick() => {
                number += 1;
                let client = clients[fastrand::usize(..clients.len())].clone();
                let gateway = all[fastrand::usize(..all.len())].gateway.address;
                calls.spawn(caller::call(client, gateway, number, ledger.clone()));
            }
            Some(ended) = calls.join_next() => ended?,
            _ = seconds.tick() => for watched in &mut *all {
                if watched.sample().is_none() {
                    return Err(format!("a gateway ended: {}", watched.gateway.stop()).into());
                }
            },
            _ = minutes.tick() => {
                let (seconds, faults) = (began.elapsed().as_secs(), ledger.entries().broken.len());
                eprintln!("{seconds} s: {number} calls, {faults} kinds of fault");
            }
        }
    }
    calls.join_all().await;
    Ok(())
}

/// Prints what happened, and records what only the whole run can show.
fn review(all: &mut [Watched], ledger: &Ledger) {
    let mut counts = markdown(["What", "Count"]);
    for (what, count) in &ledger.entries().counts {
        counts.add_row([what.to_string(), count.to_string()]);
    }
    let mut usage = markdown(["Gateway to", "Holds", "Middle third", "Last third"]);
    for Watched { name, gateway, kibibytes, files } in all {
        let stderr = gateway.stop();
        ledger.check(stderr.is_empty(), "a gateway panicked", &stderr);
        for (what, samples, slack) in [("KiB", kibibytes, 512.0), ("files", files, 16.0)] {
            // A restart of the upstream makes a peak. A leak raises the floor.
            let third = samples.len() / 3;
            let [before, after] = [&samples[third..2 * third], &samples[2 * third..]]
                .map(|part| quantile(part, 0.25));
            let case = format!("{name}: {before} to {after} {what}");
            ledger.check(after <= before * 1.1 + slack, "a gateway grew after warm-up", &case);
            usage.add_row([name, what, &before.to_string(), &after.to_string()]);
        }
    }
    println!("{counts}\n\n{usage}\n");
    // A gateway that refused everything, or cached nothing, would break no other promise.
    let served = ledger.total(SERVED) as f64 / ledger.total(CALLS) as f64;
    ledger.check(served >= 0.75, "too few calls were served", &format!("{served:.2}"));
    ledger.check(ledger.total(HITS) > 0, "the cache was not put to the test", "no hits");
    ledger.check(ledger.total(upstream::RANGES) > 0, "no download was resumed", "no ranges");
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, BoxError> {
    let args = Args::parse();
    let program = args.gateway.clone().map_or_else(gateway::build, Ok)?;
    let ledger = Arc::new(Ledger::default());
    let ports = [upstream::reserve()?, upstream::reserve()?, upstream::reserve()?];
    let addresses: Vec<_> = ports.iter().map(TcpSocket::local_addr).collect::<Result<_, _>>()?;
    let urls = Vec::from_iter(addresses.iter().map(|address| format!("http://{address}")));
    let start = |name, flags: &[&str]| {
        let mut command = Command::new(&program);
        command.args(["--config", CONFIG]).args(flags).envs(THRIFTY_MALLOC);
        command.args(urls[1..].iter().flat_map(|url| ["--upstream", url]));
        command.env("SEAWALL__PIPELINES__MIRRORED__ENDPOINTS__URLS", urls.join(","));
        let gateway = Gateway::start(command, addresses[0])?;
        Ok::<_, BoxError>(Watched { name, gateway, kibibytes: Vec::new(), files: Vec::new() })
    };
    let mut all = [start("HTTP/1.1", &[])?, start("HTTP/2", &["--upstream-http2"])?];
    tokio::select! {
        Err(error) = try_join_all(addresses.iter().map(|&it| upstream::run(it, ledger.clone()))) => return Err(error.into()),
        ended = drive(&args, &mut all, &ledger) => ended?,
    }

    review(&mut all, &ledger);
    let broken = &ledger.entries().broken;
    for (fault, (count, first)) in broken {
        println!("FAULT {fault}, {count} times. The first: {first}");
    }
    if broken.is_empty() {
        println!("no faults");
    }
    Ok(if broken.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
