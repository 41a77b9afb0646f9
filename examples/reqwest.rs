//! reqwest through the standard pipeline: call by call, or as middleware.

mod flaky;

use std::time::Duration;

use seawall::{BoxError, Pipeline, Report, RequestBuilderExt};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = flaky::serve().await?;
    let client = reqwest::Client::builder().connect_timeout(Duration::from_secs(4)).build()?;
    let pipeline = Pipeline::standard();

    show("send_with", client.get(&url).send_with(&pipeline).await?).await?;

    let client = reqwest_middleware::ClientBuilder::new(client).with(pipeline.middleware()).build();
    show("middleware", client.get(&url).send().await?).await?;

    // The server may have acted on a POST, so that is not sent again.
    println!("a POST: {}", client.post(&url).send().await?.status());
    Ok(())
}

async fn show(way: &str, response: reqwest::Response) -> reqwest::Result<()> {
    let attempts = Report::of(response.extensions()).attempts;
    let items: Vec<String> = response.error_for_status()?.json().await?;
    println!("{way}: {items:?} after {attempts} attempts");
    Ok(())
}
