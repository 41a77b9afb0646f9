//! The admin port: live figures, metrics, and controls for circuits and caches.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    routing::{get, post},
};
use metrics_exporter_prometheus::PrometheusBuilder;
use seawall::{BoxError, Pipeline, Registry, circuit_breaker::CircuitStatus};
use serde::Deserialize;

const SECONDS: [f64; 12] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];

type Done = Result<StatusCode, (StatusCode, String)>;

/// Installs the metrics recorder, and gives the routes.
pub(crate) fn routes(registry: Registry) -> Result<Router, BoxError> {
    let recorder = PrometheusBuilder::new().set_buckets(&SECONDS)?.install_recorder()?;
    let upkeep = recorder.clone();
    // The recorder holds every sample until this folds it into a bucket.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            upkeep.run_upkeep();
        }
    });
    let metrics = async move |State(registry): State<Registry>| {
        registry.pipelines().values().for_each(Pipeline::record_gauges);
        recorder.render()
    };
    Ok(Router::new()
        .route("/metrics", get(metrics))
        .route("/snapshot", get(async |State(registry): State<Registry>| Json(registry.snapshot())))
        .route("/circuits", get(circuits))
        .route("/reload", post(reload))
        .route("/pipelines/{name}/circuit/{action}", post(circuit))
        .route("/pipelines/{name}/cache/purge", post(purge))
        .with_state(registry))
}

/// The origin and state of each circuit, by pipeline.
async fn circuits(State(registry): State<Registry>) -> Json<BTreeMap<String, Vec<CircuitStatus>>> {
    let pipelines = registry.snapshot().pipelines.into_iter();
    Json(pipelines.filter_map(|(name, snapshot)| Some((name, snapshot.circuits?))).collect())
}

async fn reload(State(registry): State<Registry>) -> Done {
    tokio::task::block_in_place(|| registry.reload()).map_err(bad_request)?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Which {
    key: Option<String>,
    prefix: Option<String>,
}

async fn circuit(
    State(registry): State<Registry>,
    Path((name, action)): Path<(String, String)>,
    Query(which): Query<Which>,
) -> Done {
    let circuits = layer(&registry, &name, Pipeline::circuit_breaker)?.handle();
    let no_match = || bad_request("no call can have this key; the log says what is expected");
    match (&*action, &which.key, which.prefix) {
        ("isolate", None, None) => circuits.isolate(),
        (_, Some(_), None) if circuits.snapshot().keys == 0 => {
            return Err(bad_request("no call to this pipeline has had a key; leave out ?key="));
        }
        ("isolate", Some(key), None) => {
            circuits.isolate_key(key).then_some(()).ok_or_else(no_match)?
        }
        ("reset", None, None) => circuits.reset(),
        ("reset", Some(key), None) => circuits.reset_key(key).then_some(()).ok_or_else(no_match)?,
        _ => return Err(bad_request("expected isolate or reset, with or without ?key=")),
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn purge(
    State(registry): State<Registry>,
    Path(name): Path<String>,
    Query(which): Query<Which>,
) -> Done {
    let cache = layer(&registry, &name, Pipeline::cache)?;
    match (&which.key, &which.prefix) {
        (Some(url), None) => cache.purge(url).map_err(bad_request)?,
        (None, Some(path)) => cache.purge_prefix(path).map_err(bad_request)?,
        _ => return Err(bad_request("expected ?key=/path or ?prefix=/path")),
    }
    Ok(StatusCode::NO_CONTENT)
}

fn layer<L>(
    registry: &Registry,
    name: &str,
    of: fn(&Pipeline) -> Option<L>,
) -> Result<L, (StatusCode, String)> {
    let pipeline =
        registry.get(name).map_err(|error| (StatusCode::NOT_FOUND, format!("{error}\n")))?;
    of(&pipeline).ok_or_else(|| (StatusCode::NOT_FOUND, format!("{name:?} has no such layer\n")))
}

fn bad_request(problem: impl std::fmt::Display) -> (StatusCode, String) {
    (StatusCode::BAD_REQUEST, format!("{problem}\n"))
}
