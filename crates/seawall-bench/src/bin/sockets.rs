//! Plays scenarios of the scorecard through the gateway on loopback, beside their simulation.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    thread,
    time::Duration,
};

use clap::Parser;
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use seawall::{BoxError, Pipeline};
use seawall_bench::{
    gateway::{self, Gateway},
    markdown,
};
use seawall_sim::{Client, Request, RequestBody, Scenario, Score, Target, Upstream, standard};
use tower::{ServiceExt, layer::layer_fn};

/// Plays brownout, blip and overload through the gateway, in 150 s. Exits with 1 if a figure is
/// much worse than in the simulation.
#[derive(Parser)]
struct Args {
    /// Decides the arrivals and the upstream's luck
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The gateway to run, in place of building it
    #[arg(long, value_name = "PATH")]
    gateway: Option<PathBuf>,
}

/// What real sockets may cost.
fn near(simulated: Score) -> Target {
    Target {
        served: Some(simulated.served - 0.02),
        load: Some(simulated.load + 0.03),
        wait: Some(simulated.wait.mul_f64(1.1) + Duration::from_millis(20)),
        recovery: Some(simulated.recovery + Duration::from_secs(1)),
    }
}

/// Puts the scripted upstream on a socket.
async fn serve(listener: tokio::net::TcpListener, upstream: Upstream) {
    let upstream = upstream
        .map_request(|request: http::Request<Incoming>| request.map(|_| RequestBody::default()));
    loop {
        let (stream, _) = listener.accept().await.expect("the upstream could not accept");
        let _ = stream.set_nodelay(true);
        let service = TowerToHyperService::new(upstream.clone());
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// Sends each call to `gateway`.
fn client(gateway: SocketAddr) -> impl Client {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = legacy::Client::builder(TokioExecutor::new()).build(connector);
    client.map_request(move |mut request: Request| {
        let url = format!("http://{gateway}{}", request.uri().path());
        *request.uri_mut() = url.parse().expect("an address and a path make a URL");
        request
    })
}

fn on_sockets(scenario: Scenario, seed: u64, program: &Path) -> Result<Score, BoxError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let gateway = Gateway::start(Command::new(program), listener.local_addr()?)?;
    let through_gateway = |upstream| {
        let listener = listener.try_clone().and_then(tokio::net::TcpListener::from_std);
        tokio::spawn(serve(listener.expect("the upstream could not listen"), upstream));
        client(gateway.address)
    };
    Ok(scenario.in_real_time().run(seed, || layer_fn(through_gateway)).score())
}

fn main() -> Result<ExitCode, BoxError> {
    let Args { seed, gateway } = Args::parse();
    let program = &gateway.map_or_else(gateway::build, Ok)?;
    let scenarios = [standard::brownout(), standard::blip(), standard::overload()];
    eprintln!("playing {} scenarios side by side, for 150 s", scenarios.len());
    let results = thread::scope(|scope| {
        let play = |scenario| scope.spawn(move || on_sockets(scenario, seed, program));
        scenarios.clone().map(play).map(|thread| thread.join().expect("a run panicked"))
    });

    let mut table = markdown(["Scenario", "Run", "Served", "Load", "Wait", "Recovery"]);
    let mut misses = Vec::new();
    for (scenario, real) in scenarios.iter().zip(results) {
        let (name, real) = (scenario.name(), real?);
        let simulated = scenario.run(seed, Pipeline::standard).score();
        for (run, score) in [("simulated", simulated), ("on sockets", real)] {
            table.add_row([
                name.to_owned(),
                run.to_owned(),
                format!("{:.2}%", score.served * 100.0),
                format!("{:.3}", score.load),
                format!("{:.3} s", score.wait.as_secs_f64()),
                format!("{:.2} s", score.recovery.as_secs_f64()),
            ]);
        }
        misses.extend(real.misses(near(simulated)).iter().map(|miss| format!("{name}: {miss}")));
    }
    println!("{table}");
    misses.iter().for_each(|miss| println!("MISSED {miss}"));
    Ok(if misses.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
