use axum::response::{IntoResponse, Redirect};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use octocrab::{
    AuthState, Error, Octocrab, OctocrabBuilder, service::middleware::base_uri::BaseUriLayer,
};
use seawall::{ErrorKind, Pipeline, PipelineConfig};
use seawall_client_tests::octocrab::connect;
use serde_json::{Value, json};

use crate::mock::{Mock, http_client, json, one_call_only, quick, refusing, standard};

fn github(url: &str, pipeline: &Pipeline) -> Octocrab {
    connect(url.parse().unwrap(), "dummy", http_client(), pipeline).unwrap()
}

async fn get(github: &Octocrab) -> octocrab::Result<Value> {
    github.get("/user", None::<&()>).await
}

async fn post(github: &Octocrab) -> octocrab::Result<Value> {
    github.post("/repos/a/b/issues", Some(&json!({ "title": "t" }))).await
}

#[tokio::test]
async fn retries_do_not_multiply_and_a_write_is_sent_once() {
    let mock = Mock::start(|_, _| json(503, json!({ "message": "down" }))).await;
    let github = github(&mock.url, &standard());
    let error = get(&github).await.unwrap_err();
    assert!(matches!(error, Error::GitHub { source, .. } if source.status_code == 503));
    assert_eq!(mock.count(), 4);
    post(&github).await.unwrap_err();
    assert_eq!(mock.count(), 5);
}

#[tokio::test]
async fn a_throttled_write_is_sent_again_whole_from_a_spawned_task() {
    let mock = Mock::start(|n, _| json(if n == 1 { 429 } else { 201 }, json!({ "n": n }))).await;
    let github = github(&mock.url, &quick(PipelineConfig::api()));
    let created = tokio::spawn(async move { post(&github).await }).await.unwrap();
    assert_eq!(created.unwrap(), json!({ "n": 2 }));
    for request in mock.received() {
        assert_eq!(request.headers()["authorization"], "Bearer dummy");
        assert_eq!(request.headers()["user-agent"], "tests");
        assert_eq!(request.body(), r#"{"title":"t"}"#);
    }
}

#[tokio::test]
async fn a_write_that_was_redirected_to_a_429_is_not_sent_again() {
    let mock = Mock::start(|_, request| match request.uri().path() {
        "/created" => json(429, json!({ "message": "slow down" })),
        _ => Redirect::to("/created").into_response(),
    })
    .await;
    post(&github(&mock.url, &quick(PipelineConfig::api()))).await.unwrap_err();
    assert_eq!(mock.count(), 2);
}

#[tokio::test]
async fn errors_are_recognisable() {
    let mock = Mock::start(|_, _| json(200, json!({}))).await;
    let limited = github(&mock.url, &one_call_only());
    get(&limited).await.unwrap();
    let Err(Error::Service { source, .. }) = get(&limited).await else { panic!("not refused") };
    assert_eq!(source.downcast_ref::<seawall::Error>().unwrap().kind(), ErrorKind::RateLimited);

    let (_socket, url) = refusing();
    let Err(Error::Service { source, .. }) = get(&github(&url, &standard())).await else {
        panic!()
    };
    assert!(source.downcast_ref::<reqwest::Error>().unwrap().is_connect());
}

#[tokio::test]
async fn a_service_of_ones_own_takes_the_layer() {
    let mock = Mock::start(|n, _| json(if n == 1 { 503 } else { 200 }, json!({ "n": n }))).await;
    let Ok(github) = OctocrabBuilder::new_empty()
        .with_service(Client::builder(TokioExecutor::new()).build_http())
        .with_layer(&standard().for_library())
        .with_layer(&BaseUriLayer::new(mock.url.parse().unwrap()))
        .with_auth(AuthState::None)
        .build();
    let put: Value = github.put("/topics", Some(&["a"])).await.unwrap();
    assert_eq!(put, json!({ "n": 2 }));
    assert!(mock.received().iter().all(|request| request.body() == r#"["a"]"#));
}
