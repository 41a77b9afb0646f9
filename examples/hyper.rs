//! hyper-util's client behind layers of your own choice and order.

mod flaky;

use std::time::Duration;

use http_body_util::BodyExt;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use seawall::{
    Body, BoxError, BulkheadLayer, CacheLayer, CircuitBreakerLayer, Report, RetryLayer,
    TimeoutLayer,
};
use tower::{ServiceBuilder, ServiceExt};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = flaky::serve().await?;
    let mut connector = HttpConnector::new();
    connector.set_connect_timeout(Some(Duration::from_secs(4)));
    let client = ServiceBuilder::new()
        .layer(CacheLayer::new(Duration::from_secs(60)))
        .layer(TimeoutLayer::new(Duration::from_secs(10)))
        .layer(RetryLayer::default())
        .layer(CircuitBreakerLayer::default())
        .layer(BulkheadLayer::new(64))
        .service(Client::builder(TokioExecutor::new()).build(connector));

    for _ in 0..2 {
        let request = http::Request::get(&url).body(Body::empty())?;
        let response = client.clone().oneshot(request).await?;
        let Report { source, attempts, .. } = Report::of(response.extensions());
        let body = response.into_body().collect().await?.to_bytes();
        println!("{} from {source:?}, after {attempts} attempts", str::from_utf8(&body)?);
    }
    Ok(())
}
