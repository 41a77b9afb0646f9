//! Plays scenarios of the scorecard on loopback, beside their simulation.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    thread,
    time::Duration,
};

use axum::Router;
use clap::Parser;
use futures_util::TryFutureExt;
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use seawall::{BoxError, Error, RequestBuilderExt};
use seawall_bench::{
    gateway::{self, Gateway},
    markdown,
};
use seawall_sim::{
    Client, Preset, Request, RequestBody, Scenario, Score, Target, Upstream, standard,
};
use tower::{ServiceExt, layer::layer_fn, service_fn};

/// Plays brownout, blip and overload through the gateway, and batch, broken-route and health-checks
/// through reqwest and axum, in 400 s. Exits with 1 if a figure is much worse than in the simulation.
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

fn through_gateway(scenario: Scenario, seed: u64, program: &Path) -> Result<Score, BoxError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let gateway = Gateway::start(Command::new(program), listener.local_addr()?)?;
    let connect = |upstream| {
        let listener = listener.try_clone().and_then(tokio::net::TcpListener::from_std);
        tokio::spawn(serve(listener.expect("the upstream could not listen"), upstream));
        client(gateway.address)
    };
    Ok(scenario.in_real_time().run(seed, || layer_fn(connect)).score())
}

/// Calls an axum server with reqwest. The scenario's preset goes on the side that it is meant for.
fn through_reqwest_and_axum(scenario: Scenario, seed: u64) -> Result<Score, BoxError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let (address, preset) = (listener.local_addr()?, scenario.preset());
    let client = reqwest::Client::builder().no_proxy().build()?;
    let connect = |upstream: Upstream| {
        let listener = listener.try_clone().and_then(tokio::net::TcpListener::from_std);
        let mut app = Router::new().fallback(move |request: axum::extract::Request| {
            upstream.clone().oneshot(request.map(|_| RequestBody::default())).map_err(Error::new)
        });
        let mut outbound = Some(preset.build());
        if let Some(inbound) = outbound.take_if(|_| preset == Preset::Server) {
            app = app.layer(inbound.respond());
        }
        tokio::spawn(
            axum::serve(listener.expect("the server could not listen"), app).into_future(),
        );
        let client = client.clone();
        service_fn(move |request: Request| {
            let url = format!("http://{address}{}", request.uri().path());
            let (request, outbound) =
                (client.request(request.method().clone(), url), outbound.clone());
            async move {
                Ok::<_, Error>(http::Response::from(match outbound {
                    Some(pipeline) => request.send_with(&pipeline).await?,
                    None => request.send().await?,
                }))
            }
        })
    };
    Ok(scenario.in_real_time().run(seed, || layer_fn(connect)).score())
}

fn main() -> Result<ExitCode, BoxError> {
    let Args { seed, gateway } = Args::parse();
    let program = &gateway.map_or_else(gateway::build, Ok)?;
    rlimit::increase_nofile_limit(u64::MAX)?;
    let proxied = [standard::brownout(), standard::blip(), standard::overload()];
    let direct = [standard::batch(), standard::broken_route(), standard::health_checks()];
    eprintln!("playing {} scenarios side by side, for 400 s", proxied.len() + direct.len());
    let results: Vec<_> = thread::scope(|scope| {
        let proxy = |scenario| scope.spawn(move || through_gateway(scenario, seed, program));
        let call = |scenario| scope.spawn(move || through_reqwest_and_axum(scenario, seed));
        let threads = proxied.clone().map(proxy).into_iter().chain(direct.clone().map(call));
        threads.map(|thread| thread.join().expect("a run panicked")).collect()
    });

    let mut table = markdown(["Scenario", "Run", "Served", "Load", "Wait", "Recovery"]);
    let mut misses = Vec::new();
    for (scenario, real) in proxied.iter().chain(&direct).zip(results) {
        let (name, real) = (scenario.name(), real?);
        let simulated = scenario.run(seed, || scenario.preset().build()).score();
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
