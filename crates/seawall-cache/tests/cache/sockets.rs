//! Real axum and hyper, on loopback.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use axum::{Router, error_handling::HandleErrorLayer, routing::get};
use bytes::Bytes;
use futures_util::future::join_all;
use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use seawall_cache::CacheLayer;
use seawall_core::Error;
use tower::{Layer, ServiceExt};

use crate::rig::secs;

async fn serve(app: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    origin
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_misses_in_a_hyper_client_make_one_request() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let handler = move || {
        counter.fetch_add(1, SeqCst);
        async { ([("cache-control", "max-age=600")], vec![b'x'; 300_000]) }
    };
    let origin = serve(Router::new().route("/", get(handler))).await;
    let client = CacheLayer::default().layer(Client::builder(TokioExecutor::new()).build_http());
    let calls_made = (0..1000).map(|_| {
        let (client, request) = (client.clone(), Request::get(&origin).body(Empty::<Bytes>::new()));
        tokio::spawn(async move { client.oneshot(request.unwrap()).await.unwrap() })
    });
    for response in join_all(calls_made).await {
        assert_eq!(response.unwrap().collect().await.unwrap().to_bytes().len(), 300_000);
    }
    assert_eq!(calls.load(SeqCst), 1);
}

#[tokio::test]
async fn nested_routers_that_share_a_cache_keep_their_own_responses() {
    let cache = CacheLayer::new(secs(600));
    let shop = |name: &'static str| {
        let layers = (HandleErrorLayer::new(async |error: Error| error), cache.clone());
        Router::new().route("/items", get(async move || name).layer(layers))
    };
    let origin = serve(Router::new().nest("/a", shop("a")).nest("/b", shop("b"))).await;
    let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    let is_hit = async |name: &str| {
        let response = client.get(format!("{origin}/{name}/items").parse().unwrap()).await.unwrap();
        let is_hit = response.headers()["cache-status"] == "seawall; hit";
        assert_eq!(response.collect().await.unwrap().to_bytes(), name);
        is_hit
    };
    assert_eq!([is_hit("a").await, is_hit("b").await, is_hit("a").await], [false, false, true]);
    cache.purge("/a/items").unwrap();
    assert_eq!([is_hit("a").await, is_hit("b").await], [false, true]);
}
