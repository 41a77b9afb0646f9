//! The routes of a scene with several replicas, whose pipeline is on the handler's own calls.

use std::sync::{Arc, Mutex};

use axum::{Router, http::StatusCode, routing::get};
use reqwest::Client;
use seawall::{BoxError, EndpointsConfig, PipelineConfig, RequestBuilderExt};

use crate::{forward, scenes::Scene, serve, upstream::Upstream};

/// Serves the replicas, whose requests `upstream` counts together, and gives their URLs.
async fn start(scene: &Scene, upstream: &Arc<Upstream>) -> Result<Vec<String>, BoxError> {
    let mut urls = Vec::new();
    for &behaviour in scene.upstreams {
        urls.push(serve(upstream.clone().router(behaviour)).await?);
    }
    Ok(urls)
}

/// The bare route takes the replicas in turn. The other leaves the choice to its pipeline.
pub(crate) async fn routes(
    client: &Client,
    scene: &Scene,
    pipeline: PipelineConfig,
    [bare, guarded]: &[Arc<Upstream>; 2],
) -> Result<Router, BoxError> {
    let turns = Arc::new(Mutex::new(start(scene, bare).await?.into_iter().cycle()));
    let pipeline =
        pipeline.endpoints(EndpointsConfig::balanced(start(scene, guarded).await?)).build()?;
    let (bare_client, client) = (client.clone(), client.clone());
    let in_turn = async move || {
        let url = turns.lock().ok().and_then(|mut turns| turns.next()).unwrap_or_default();
        forward(&bare_client, &url).await
    };
    let balanced = async move || -> Result<(StatusCode, String), seawall::Error> {
        let response = client.get("http://replicas/").send_with(&pipeline).await?;
        Ok((response.status(), response.text().await?))
    };
    Ok(Router::new()
        .route(&format!("/bare/{}", scene.layer), get(in_turn))
        .route(&format!("/{}", scene.layer), get(balanced)))
}
