//! A fallback neither hides a failed write nor hangs.

use std::{future::pending, io};

use futures_util::stream;
use http::{Method, Response};
use http_body_util::{BodyExt, StreamBody};
use seawall::{Body, Error, FallbackConfig, FallbackLayer, PipelineConfig};
use tokio::time::{Instant, timeout};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

fn down() -> Boxed {
    Boxed::new(service_fn(async |_| {
        Ok(Response::builder().status(500).body(Body::empty()).unwrap())
    }))
}

#[tokio::test]
async fn a_fixed_success_stands_in_only_for_reads() {
    let (fixed, value) = (FallbackConfig::default().body("[]"), Response::new(String::from("[]")));
    let (fixed, value) = (fixed.build().unwrap(), FallbackLayer::value(value));
    for (method, status) in
        [(Method::GET, 200), (Method::POST, 500), (Method::PUT, 500), (Method::DELETE, 500)]
    {
        let call = || request(method.clone(), "/", "");
        assert_eq!(fixed.layer(down()).oneshot(call()).await.unwrap().status(), status);
        assert_eq!(value.layer(down()).oneshot(call()).await.unwrap().status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipelines_timeout_also_bounds_its_fallback() {
    let config = FallbackConfig::default;
    let hung = Boxed::new(service_fn(|_| pending::<Result<Response<Body>, Error>>()));
    let silent =
        || StreamBody::new(stream::pending::<io::Result<http_body::Frame<bytes::Bytes>>>());
    for fallback in [
        config().service(hung),
        config().function(|_, _| pending::<Result<Response<Body>, _>>()),
        config().function(move |_, _| async move { Ok(Response::new(silent())) }),
    ] {
        let pipeline = PipelineConfig::default().timeout(secs(5)).fallback(fallback);
        let (service, began) = (pipeline.build().unwrap().layer(down()), Instant::now());
        let call = async { service.oneshot(get("/")).await?.into_body().collect().await };
        assert!(timeout(secs(3600), call).await.unwrap().unwrap_err().is_timeout());
        assert_eq!(began.elapsed(), secs(5));
    }
}
