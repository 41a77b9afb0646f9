//! An axum app with a pipeline for each route. Refusals and timeouts become responses.

use std::time::Duration;

use axum::{Router, routing::get};
use seawall::{BoxError, Pipeline, RateLimitConfig};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let hurried = Pipeline::builder().timeout(Duration::from_millis(200)).build()?;
    let limited = Pipeline::builder().rate_limit(RateLimitConfig::default().rate(1)).build()?;
    let app = Router::new()
        .route("/report", get(slow_report).layer(hurried.respond()))
        .route("/search", get("results").layer(limited.respond()))
        .layer(Pipeline::server().respond());

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());

    for path in ["/report", "/search", "/search"] {
        let response = reqwest::get(format!("http://{address}{path}")).await?;
        println!("{path}: {} {}", response.status(), response.text().await?);
    }
    Ok(())
}

async fn slow_report() -> &'static str {
    tokio::time::sleep(Duration::from_secs(5)).await;
    "report"
}
