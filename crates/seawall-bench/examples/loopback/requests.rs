//! Small requests a second.

use std::{process::Command, time::Duration};

use futures_util::{FutureExt, TryFutureExt, future::try_join_all};
use seawall::{BoxError, Pipeline, RequestBuilderExt};
use tokio::{runtime::Runtime, time::Instant};
use tonic::{body::Body, client::GrpcService, transport::Endpoint};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::layer::util::Identity;

use crate::{Line, Paired, Side, server};

const CONNECTIONS: usize = 32;

/// axum under wrk, with a pipeline around the server's routes.
pub(crate) fn wrk(rounds: u16, round: Duration) -> Result<Vec<Line>, BoxError> {
    let runtime = server::background()?;
    let bare = server::start(&runtime, server::routes(None))?;
    let line = |name: &str, router| {
        let layered = server::start(&runtime, router)?;
        let measure = |side| run_wrk(if side == Side::Base { &bare } else { &layered }, round);
        let paired = Paired::measure(rounds, measure)?;
        Ok::<_, BoxError>(paired.throughput(&format!("axum with {name}, requests/s")))
    };
    // `Router::layer` boxes the service and its future again, whatever the layer.
    let mut reference =
        line("a layer that does nothing", server::routes(None).layer(Identity::new()))?;
    reference[4] = "for reference".into();
    Ok(vec![
        reference,
        line("server()", server::routes(Some(&Pipeline::server())))?,
        line("standard()", server::routes(Some(&Pipeline::standard())))?,
    ])
}

fn run_wrk(url: &str, round: Duration) -> Result<f64, BoxError> {
    let options = ["-t1".into(), format!("-c{CONNECTIONS}"), format!("-d{}s", round.as_secs())];
    let output = Command::new("wrk").args(options).arg(url).output();
    let output = output.map_err(|error| format!("cannot run wrk: {error}"))?;
    let report = String::from_utf8_lossy(&output.stdout);
    let rate =
        report.lines().find_map(|line| line.strip_prefix("Requests/sec:")?.trim().parse().ok());
    let is_clean = !report.contains("Non-2xx") && !report.contains("Socket errors");
    Ok(rate.filter(|_| is_clean).ok_or_else(|| format!("wrk did not finish cleanly:\n{report}"))?)
}

/// Calls a second, from callers that share one thread. Each repeats `call`.
fn rate<C, F>(runtime: &Runtime, round: Duration, call: C) -> Result<f64, BoxError>
where
    C: Fn() -> F + Clone + Send + 'static,
    F: Future<Output = Result<(), BoxError>> + Send,
{
    let began = Instant::now();
    let caller = |_| {
        let call = call.clone();
        runtime.spawn(async move {
            let mut calls = 0.0;
            while began.elapsed() < round {
                call().await?;
                calls += 1.0;
            }
            Ok::<_, BoxError>(calls)
        })
    };
    let calls = runtime.block_on(try_join_all((0..CONNECTIONS).map(caller)))?;
    Ok(calls.into_iter().sum::<Result<f64, _>>()? / began.elapsed().as_secs_f64())
}

/// reqwest against a bare server, with a pipeline around the client's calls.
pub(crate) fn reqwest(rounds: u16, round: Duration) -> Result<Vec<Line>, BoxError> {
    let (background, runtime) = (server::background()?, server::foreground()?);
    let url: reqwest::Url = server::start(&background, server::routes(None))?.parse()?;
    let (client, pipeline) = (server::client()?, Pipeline::standard());
    let paired = Paired::measure(rounds, |side| {
        let (client, url) = (client.clone(), url.clone());
        let pipeline = (side == Side::Subject).then(|| pipeline.clone());
        rate(&runtime, round, move || {
            let request = client.get(url.clone());
            let sending = match &pipeline {
                Some(pipeline) => request.send_with(pipeline).err_into::<BoxError>().left_future(),
                None => request.send().err_into().right_future(),
            };
            async { read(sending.await?).await }
        })
    })?;
    Ok(vec![paired.throughput("reqwest with standard(), requests/s")])
}

/// The same through reqwest-middleware, beside such a client with no middleware.
pub(crate) fn middleware(rounds: u16, round: Duration) -> Result<Vec<Line>, BoxError> {
    let (background, runtime) = (server::background()?, server::foreground()?);
    let url: reqwest::Url = server::start(&background, server::routes(None))?.parse()?;
    let client = server::client()?;
    let builder = || reqwest_middleware::ClientBuilder::new(client.clone());
    let clients = [builder().build(), builder().with(Pipeline::standard().middleware()).build()];
    let paired = Paired::measure(rounds, |side| {
        let (client, url) = (clients[side as usize].clone(), url.clone());
        rate(&runtime, round, move || {
            let request = client.get(url.clone());
            async { read(request.send().await?).await }
        })
    })?;
    Ok(vec![paired.throughput("reqwest-middleware with standard(), requests/s")])
}

async fn read(response: reqwest::Response) -> Result<(), BoxError> {
    response.error_for_status()?.bytes().await?;
    Ok(())
}

/// tonic's health check against a bare server, with a pipeline around the channel.
pub(crate) fn tonic(rounds: u16, round: Duration) -> Result<Vec<Line>, BoxError> {
    let (background, runtime) = (server::background()?, server::foreground()?);
    let channel = runtime.block_on(Endpoint::new(server::start_grpc(&background)?)?.connect())?;
    let protected = Pipeline::standard().grpc(channel.clone());
    let paired = Paired::measure(rounds, |side| match side {
        Side::Base => check_health(&runtime, round, channel.clone()),
        Side::Subject => check_health(&runtime, round, protected.clone()),
    })?;
    Ok(vec![paired.throughput("tonic with standard(), calls/s")])
}

fn check_health<S>(runtime: &Runtime, round: Duration, channel: S) -> Result<f64, BoxError>
where
    S: GrpcService<Body, ResponseBody = Body, Future: Send> + Clone + Send + 'static,
{
    rate(runtime, round, move || {
        let mut client = HealthClient::new(channel.clone());
        async move { Ok(client.check(HealthCheckRequest::default()).await.map(drop)?) }
    })
}
