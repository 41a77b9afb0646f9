//! Shows what each layer does, beside the same calls with no pipeline.
//!
//! reqwest calls an axum app, whose handlers call a misbehaving upstream, all on loopback. Each
//! layer has two routes: one behind a pipeline and one bare, each with an upstream of its own.

mod replicas;
mod report;
mod scenes;
mod upstream;

use std::{
    io::{self, Write},
    sync::{Arc, mpsc},
};

use axum::{Router, http::StatusCode, routing::get};
use futures_util::future::try_join_all;
use reqwest::Client;
use seawall::{BoxError, PipelineConfig};
use tokio::{
    net::TcpListener,
    time::{Instant, sleep},
};

use crate::{
    report::{Answer, Column},
    scenes::Scene,
    upstream::{Behaviour, Upstream},
};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::builder().no_proxy().build()?;
    let mut app = Router::new();
    let mut staged = Vec::new();
    for scene in scenes::all() {
        let (sender, events) = mpsc::channel();
        let pipeline = scene.pipeline.clone().on_event(move |event| {
            let (name, detail) = event.kind.labels();
            let _ = sender.send(format!("{name} {detail}"));
        });
        let upstreams: [Arc<Upstream>; 2] = Default::default();
        app = app.merge(match scene.upstreams {
            &[behaviour] => routes(&client, &scene, behaviour, pipeline, &upstreams).await?,
            _ => replicas::routes(&client, &scene, pipeline, &upstreams).await?,
        });
        staged.push((scene, upstreams, events));
    }

    let url = serve(app).await?;
    writeln!(io::stdout(), "reqwest -> an axum app at {url} -> a misbehaving upstream\n")?;
    for (scene, [bare, guarded], events) in staged {
        let bare = Column::new(play(&client, &format!("{url}/bare"), &scene).await?, &bare);
        let guarded = Column::new(play(&client, &url, &scene).await?, &guarded);
        let events = events.try_iter().collect();
        writeln!(io::stdout(), "{}", report::scene(&scene, &bare, &guarded, events))?;
    }
    Ok(())
}

/// The two routes of a scene with one upstream. The pipeline is a layer around the handler.
async fn routes(
    client: &Client,
    scene: &Scene,
    behaviour: Behaviour,
    pipeline: PipelineConfig,
    [bare, guarded]: &[Arc<Upstream>; 2],
) -> Result<Router, BoxError> {
    let route = async |upstream: &Arc<Upstream>| {
        let (client, url) = (client.clone(), serve(upstream.clone().router(behaviour)).await?);
        io::Result::Ok(get(async move || forward(&client, &url).await))
    };
    let guarded = route(guarded).await?.layer(pipeline.build()?.respond());
    Ok(Router::new()
        .route(&format!("/bare/{}", scene.layer), route(bare).await?)
        .route(&format!("/{}", scene.layer), guarded))
}

/// Serves `app` on a free port, and gives its URL.
async fn serve(app: Router) -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

/// The app's handler, which knows nothing of pipelines.
async fn forward(client: &Client, upstream: &str) -> Result<(StatusCode, String), StatusCode> {
    fetch(client, upstream).await.map_err(|_| StatusCode::BAD_GATEWAY)
}

async fn fetch(client: &Client, url: &str) -> reqwest::Result<(StatusCode, String)> {
    let response = client.get(url).send().await?;
    Ok((response.status(), response.text().await?))
}

/// Makes a scene's calls on schedule, whether or not the earlier ones have been answered.
async fn play(client: &Client, base: &str, scene: &Scene) -> reqwest::Result<Vec<Answer>> {
    let url = &format!("{base}/{}", scene.layer);
    try_join_all((0..scene.calls).map(async |n| {
        sleep(scene.spacing * n).await;
        let start = Instant::now();
        let (status, body) = fetch(client, url).await?;
        // A refusal is a problem document, whose `kind` says why.
        let problem: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
        let what = problem["kind"].as_str().unwrap_or(&body);
        Ok((format!("{} {what}", status.as_u16()), start.elapsed()))
    }))
    .await
}
