//! Small requests a second.

use std::{process::Command, time::Duration};

use futures_util::future::try_join_all;
use seawall::{BoxError, Pipeline};
use tokio::time::Instant;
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

/// reqwest against a bare server, with a pipeline around the client's calls.
pub(crate) fn reqwest(rounds: u16, round: Duration) -> Result<Vec<Line>, BoxError> {
    let (background, runtime) = (server::background()?, server::foreground()?);
    let url: reqwest::Url = server::start(&background, server::routes(None))?.parse()?;
    let (client, pipeline) = (server::client()?, Pipeline::standard());
    let paired = Paired::measure(rounds, |side| {
        let began = Instant::now();
        let caller = |_| {
            let (client, url) = (client.clone(), url.clone());
            let pipeline = (side == Side::Subject).then(|| pipeline.clone());
            runtime.spawn(async move {
                let mut calls = 0.0;
                while began.elapsed() < round {
                    server::send(client.get(url.clone()), pipeline.as_ref()).await?.bytes().await?;
                    calls += 1.0;
                }
                Ok::<_, BoxError>(calls)
            })
        };
        let calls = runtime.block_on(try_join_all((0..CONNECTIONS).map(caller)))?;
        Ok(calls.into_iter().sum::<Result<f64, _>>()? / began.elapsed().as_secs_f64())
    })?;
    Ok(vec![paired.throughput("reqwest with standard(), requests/s")])
}
