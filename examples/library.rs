//! A client library that leaves the choice of pipeline to its caller.

mod flaky;

use http_body_util::BodyExt;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use seawall::{Body, BoxError, Pipeline, Protected};
use tower::Layer;

struct Catalog {
    base: String,
    http: Protected<Client<HttpConnector, Body>>,
}

impl Catalog {
    fn new(base: String, pipeline: &Pipeline) -> Self {
        Self { base, http: pipeline.layer(Client::builder(TokioExecutor::new()).build_http()) }
    }

    async fn items(&self) -> Result<Vec<String>, BoxError> {
        let request = http::Request::get(format!("{}/items", self.base)).body(Body::empty())?;
        let response = self.http.clone().oneshot(request).await?;
        if !response.status().is_success() {
            return Err(format!("the catalog answered {}", response.status()).into());
        }
        Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?)
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let catalog = Catalog::new(flaky::serve().await?, &Pipeline::standard());
    println!("{:?}", catalog.items().await?);
    Ok(())
}
