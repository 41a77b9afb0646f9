//! Layers that are keyed by the caller's address, on a server that may not know it.

use std::net::SocketAddr;

use axum::{Router, extract::connect_info::MockConnectInfo, routing::get};
use seawall::{BudgetConfig, Key, PipelineConfig};
use tokio::net::TcpListener;
use tower::ServiceExt;

fn keyed_by_peer() -> [PipelineConfig; 7] {
    let (base, budget) = (PipelineConfig::default, || BudgetConfig::default().key(Key::peer()));
    [
        base().edit_rate_limit(|it| it.key(Key::peer())),
        base().edit_bulkhead(|it| it.key(Key::peer())),
        base().edit_circuit_breaker(|it| it.key(Key::peer())),
        base().edit_cache(|it| it.key(Key::peer())),
        base().edit_retry(|it| it.budget(budget())),
        base().edit_hedge(|it| it.budget(budget())),
        base().edit_hedge(|it| it.key(Key::peer())),
    ]
}

fn app(config: PipelineConfig) -> Router {
    Router::new().route("/", get(async || "hello")).layer(config.build().unwrap().respond())
}

#[tokio::test]
async fn a_server_without_connect_info_answers_500_and_says_what_to_do() {
    let client = reqwest::Client::new();
    for (case, config) in keyed_by_peer().into_iter().enumerate() {
        for has_info in [false, true] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let app = app(config.clone());
            tokio::spawn(async move {
                if has_info {
                    let app = app.into_make_service_with_connect_info::<SocketAddr>();
                    axum::serve(listener, app).await
                } else {
                    axum::serve(listener, app).await
                }
            });
            let response = client.get(url).send().await.unwrap();
            assert_eq!(response.status(), if has_info { 200 } else { 500 }, "case {case}");
            let text = response.text().await.unwrap();
            assert_eq!(text.contains("into_make_service_with_connect_info"), !has_info);
        }
    }
}

#[tokio::test]
async fn the_address_that_axum_mocks_for_tests_counts() {
    let [config, ..] = keyed_by_peer();
    let app = app(config).layer(MockConnectInfo(SocketAddr::from(([192, 0, 2, 1], 1))));
    let response = app.oneshot(http::Request::new(String::new())).await.unwrap();
    assert_eq!(response.status(), 200);
}
