use std::pin::pin;

use axum::response::Response;
use futures_util::{TryStreamExt, future::join};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Config, Error, api::WatchEvent};
use seawall::{CircuitBreakerConfig, ErrorKind, Key, Pipeline};
use seawall_client_tests::kube::connect;
use serde_json::{Value, json};

use crate::mock::{Mock, be_quiet, feed, json, one_call_only, refusing, standard};

fn api(url: &str, pipeline: &Pipeline) -> Api<ConfigMap> {
    let mut config = Config::new(url.parse().unwrap());
    config.auth_info.token = Some("dummy".into());
    Api::namespaced(connect(config, pipeline).unwrap(), "tests")
}

fn map(name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name } })
}

fn failure(code: u16, reason: &str) -> Response {
    json(code, json!({ "status": "Failure", "message": "", "reason": reason, "code": code }))
}

#[tokio::test]
async fn a_replace_is_sent_again_whole_from_a_spawned_task() {
    let mock = Mock::start(|n, _| if n < 3 { failure(503, "") } else { json(200, map("a")) }).await;
    let (api, new) = (api(&mock.url, &standard()), serde_json::from_value(map("a")).unwrap());
    let call = tokio::spawn(async move { api.replace("a", &Default::default(), &new).await });
    assert_eq!(call.await.unwrap().unwrap().metadata.name.unwrap(), "a");
    assert_eq!(mock.count(), 3);
    for request in mock.received() {
        assert_eq!(request.uri().path(), "/api/v1/namespaces/tests/configmaps/a");
        assert_eq!(request.headers()["authorization"], "Bearer dummy");
        assert_eq!(serde_json::from_slice::<Value>(request.body()).unwrap(), map("a"));
    }
}

#[tokio::test]
async fn retries_do_not_multiply_and_a_create_is_sent_once() {
    let mock = Mock::start(|_, _| failure(503, "ServiceUnavailable")).await;
    let api = api(&mock.url, &standard());
    assert!(matches!(api.get("a").await, Err(Error::Api(status)) if status.code == 503));
    assert_eq!(mock.count(), 4);
    api.create(&Default::default(), &ConfigMap::default()).await.unwrap_err();
    assert_eq!(mock.count(), 5);
}

#[tokio::test]
async fn a_watch_streams_and_may_be_quiet() {
    let (events, body) = feed();
    let mut body = Some(body);
    let mock =
        Mock::start(move |_, _| ([("content-type", "application/json")], body.take().unwrap()))
            .await;
    let api = api(&mock.url, &standard());
    let mut watch = pin!(api.watch(&Default::default(), "0").await.unwrap());
    for name in ["a", "b"] {
        let send = async {
            be_quiet().await;
            events.send(Ok(format!("{}\n", json!({ "type": "ADDED", "object": map(name) }))))
        };
        let (Ok(Some(WatchEvent::Added(added))), Ok(())) = join(watch.try_next(), send).await
        else {
            panic!("the watch did not give {name}");
        };
        assert_eq!(added.metadata.name.unwrap(), name);
    }
    assert_eq!(mock.count(), 1);
}

#[tokio::test]
async fn errors_are_recognisable() {
    let mock = Mock::start(|_, _| failure(404, "NotFound")).await;
    let limited = api(&mock.url, &one_call_only());
    assert_eq!(limited.get_opt("a").await.unwrap(), None);
    let Err(Error::Service(ours)) = limited.get("a").await else { panic!("not refused") };
    assert_eq!(ours.downcast_ref::<seawall::Error>().unwrap().kind(), ErrorKind::RateLimited);

    let (_socket, url) = refusing();
    let Err(Error::Service(theirs)) = api(&url, &standard()).get("a").await else { panic!() };
    assert!(theirs.downcast_ref::<hyper_util::client::legacy::Error>().unwrap().is_connect());
}

#[tokio::test]
async fn one_clusters_outage_leaves_anothers_circuit_closed() {
    let breaker = CircuitBreakerConfig::default().consecutive_failures(1).key(Key::origin());
    let pipeline = Pipeline::builder().circuit_breaker(breaker).build().unwrap();
    let down = Mock::start(|_, _| failure(503, "")).await;
    let up = Mock::start(|_, _| json(200, map("a"))).await;
    let (failing, healthy) = (api(&down.url, &pipeline), api(&up.url, &pipeline));
    failing.get("a").await.unwrap_err();
    assert!(matches!(failing.get("a").await, Err(Error::Service(_))));
    assert_eq!(down.count(), 1);
    healthy.get("a").await.unwrap();
}
