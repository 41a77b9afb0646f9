//! Moves 1 GiB to and from nginx: through a relay that fails, and directly beside bare reqwest.
//!
//! It needs Linux, `nginx` on the path and 2 GiB in the temporary folder.

mod nginx;
mod relay;

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::Path,
};

use clap::Parser;
use reqwest::Client;
use seawall::{BoxError, Pipeline, Reopen, Report, RequestBuilderExt};
use tokio::time::Instant;

use self::{nginx::Nginx, relay::Faults};

const MIB: u64 = 1 << 20;
const SIZE: u64 = 1024 * MIB;

#[derive(Parser)]
struct Options {
    /// Decides where the relay cuts.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many pairs of downloads are timed.
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let Options { seed, rounds } = Options::parse();
    let (nginx, mut rng) = (Nginx::start().await?, fastrand::Rng::with_seed(seed));
    let (path, mut block) = (nginx.root().join("file"), vec![0; 64 << 10]);
    let mut file = File::create(&path)?;
    for _ in 0..SIZE / block.len() as u64 {
        rng.fill(&mut block);
        file.write_all(&block)?;
    }
    let (client, pipeline) = (Client::builder().no_proxy().build()?, Pipeline::standard());

    let cuts = Vec::from_iter((0..100).map(|_| rng.u64(1..SIZE)));
    let (address, counts) = relay::start(nginx.address, Faults { cuts, refusals: 0 }).await?;
    let response = client.get(format!("http://{address}/file")).send_with(&pipeline).await?;
    compare(response, &path).await?;
    let (cuts, fetched) = counts.get();
    let (fetched, peak) = (fetched as f64 / SIZE as f64, peak_memory()?);
    println!(
        "download: exact after {cuts} cuts, fetched {fetched:.4} times its size, peak {peak:.1} MiB"
    );

    let (address, _) =
        relay::start(nginx.address, Faults { cuts: Vec::new(), refusals: 2 }).await?;
    let sending = client.put(format!("http://{address}/copy")).send_with(&pipeline);
    let response = sending.body(Reopen::file(&path).await?).await?.error_for_status()?;
    compare(client.get(format!("http://{}/copy", nginx.address)).send().await?, &path).await?;
    let (attempts, peak) = (Report::of(response.extensions()).attempts, peak_memory()?);
    println!("upload: exact after {attempts} attempts, peak {peak:.1} MiB");
    fs::remove_file(nginx.root().join("copy"))?;

    let (url, mut pairs) = (format!("http://{}/file", nginx.address), Vec::new());
    for round in 0..usize::from(rounds) {
        // Each side goes first in turn, so that a drift in the machine's speed favours neither.
        let mut pair = [Cost::default(); 2];
        for side in [round % 2, 1 - round % 2] {
            pair[side] = download(&client, &url, (side == 1).then_some(&pipeline)).await?;
        }
        pairs.push(pair);
    }
    let quartiles = |of: fn(&[Cost; 2]) -> f64| {
        let mut values = Vec::from_iter(pairs.iter().map(of));
        values.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
    };
    let (bare, ours) = (quartiles(|pair| pair[0].speed)[1], quartiles(|pair| pair[1].speed)[1]);
    println!("no faults: reqwest {bare:.0} MiB/s, with the pipeline {ours:.0} MiB/s");
    for (name, [low, median, high]) in [
        ("throughput", quartiles(|[bare, ours]| 100.0 * ours.speed / bare.speed)),
        ("CPU time", quartiles(|[bare, ours]| 100.0 * ours.cpu_time / bare.cpu_time)),
    ] {
        println!("  {name}: {median:.1}% of reqwest's, quartiles {low:.1}% and {high:.1}%");
    }
    Ok(())
}

/// Fails unless the body is exactly the file at `path`.
async fn compare(mut response: reqwest::Response, path: &Path) -> Result<(), BoxError> {
    let (mut file, mut expected) = (File::open(path)?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        expected.resize(chunk.len(), 0);
        file.read_exact(&mut expected)?;
        if chunk != expected {
            return Err("the body differs from the file".into());
        }
    }
    if file.read(&mut [0])? == 0 { Ok(()) } else { Err("the body is short".into()) }
}

#[derive(Clone, Copy, Default)]
struct Cost {
    /// In MiB/s.
    speed: f64,
    /// Other programs on the machine disturb this less than the speed.
    cpu_time: f64,
}

async fn download(
    client: &Client,
    url: &str,
    pipeline: Option<&Pipeline>,
) -> Result<Cost, BoxError> {
    let (began, cpu_before, mut len) = (Instant::now(), cpu_time()?, 0);
    let mut response = match pipeline {
        Some(pipeline) => client.get(url).send_with(pipeline).await?,
        None => client.get(url).send().await?,
    };
    while let Some(chunk) = response.chunk().await? {
        len += chunk.len();
    }
    let speed = len as f64 / MIB as f64 / began.elapsed().as_secs_f64();
    Ok(Cost { speed, cpu_time: cpu_time()? - cpu_before })
}

/// How long this thread has run, in nanoseconds.
fn cpu_time() -> Result<f64, BoxError> {
    let times = fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(times.split(' ').next().unwrap_or_default().parse()?)
}

/// The most resident memory that this process, relay included, has had so far, in MiB.
fn peak_memory() -> Result<f64, BoxError> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
