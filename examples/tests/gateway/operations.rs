use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{Method, Request, Response};
use hyper::body::Incoming;

use crate::{Gateway, command, upstream};

/// An upstream whose responses are numbered and may be cached.
async fn counting() -> String {
    let count = Arc::new(AtomicU32::new(0));
    upstream(move |request: Request<Incoming>| {
        let vary = if request.uri().path() == "/mine" { "X-Forwarded-For" } else { "accept" };
        let response =
            Response::builder().header("cache-control", "max-age=600").header("vary", vary);
        std::future::ready(response.body(count.fetch_add(1, Relaxed).to_string().into()).unwrap())
    })
    .await
}

#[tokio::test]
async fn a_bad_file_ends_it_with_the_reason() {
    let (mut command, _file) = command(&counting().await, "pipelines.p.timeout = 5");
    let output = command.output().await.unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("pipelines.p.timeout.duration: 5 needs a unit")
    );
}

#[tokio::test]
async fn the_admin_port_purges_isolates_and_reports() {
    let config = "pipelines.p = { cache = {}, circuit_breaker = {} }\nroutes.'/{*all}' = 'p'";
    let gateway = Gateway::start(&counting().await, config, &[]).await;
    let text = async |path| gateway.get(path).await.text().await.unwrap();
    let post = async |path| gateway.admin(Method::POST, &format!("/pipelines/{path}")).await.0;

    assert_eq!([text("/a/1").await, text("/a/2").await, text("/a/1").await], ["0", "1", "0"]);
    assert_eq!(post("p/cache/purge?key=/a/1").await, 204);
    assert_eq!([text("/a/1").await, text("/a/2").await], ["2", "1"]);
    assert_eq!(post("p/cache/purge?prefix=/a").await, 204);
    assert_eq!(text("/a/2").await, "3");
    assert_eq!([text("/mine").await, text("/mine").await], ["4", "4"]);
    let elsewhere = reqwest::Client::new().get(format!("http://{}/mine", gateway.address));
    let elsewhere = elsewhere.header("x-forwarded-for", "192.0.2.1").send().await.unwrap();
    assert_eq!(elsewhere.text().await.unwrap(), "5");

    assert_eq!(post("p/circuit/isolate").await, 204);
    assert_eq!(gateway.get("/b").await.status(), 503);
    assert!(gateway.admin(Method::GET, "/snapshot").await.1.contains(r#""isolated":1"#));
    let circuits = gateway.admin(Method::GET, "/circuits").await.1;
    assert!(circuits.contains(r#""state":"isolated""#), "{circuits}");
    let metrics = gateway.admin(Method::GET, "/metrics").await.1;
    assert!(
        metrics.contains(r#"seawall_calls_total{pipeline="p",outcome="circuit_open"} 1"#),
        "{metrics}"
    );
    assert!(metrics.contains(r#"seawall_circuits_isolated{pipeline="p"} 1"#), "{metrics}");
    assert_eq!(post("p/circuit/reset").await, 204);
    assert_eq!(gateway.get("/b").await.status(), 200);

    let mistakes = [
        post("q/circuit/reset").await,
        post("server/cache/purge?key=/").await,
        post("p/cache/purge").await,
        post("p/circuit/isolate?key=nobody").await,
    ];
    assert_eq!(mistakes, [404, 404, 400, 400]);
}

#[tokio::test]
async fn a_hundred_reloads_under_load_fail_no_request_and_the_file_is_watched() {
    let config = |limit| {
        format!(
            "[pipelines.p]\nextends = 'standard'\nbulkhead.limit = {limit}\n[routes]\n'/' = 'p'"
        )
    };
    let gateway = Gateway::start(&counting().await, &config(100), &[]).await;
    let is_done = AtomicBool::new(false);
    let client = reqwest::Client::new();
    let load = (0..8).map(async |_| {
        while !is_done.load(Relaxed) {
            let response = client.get(format!("http://{}/", gateway.address)).send().await.unwrap();
            response.error_for_status().unwrap().bytes().await.unwrap();
        }
    });
    let reloads = async {
        for limit in 101..=200 {
            std::fs::write(&gateway.config, config(limit)).unwrap();
            assert_eq!(gateway.admin(Method::POST, "/reload").await.0, 204);
        }
        is_done.store(true, Relaxed);
    };
    tokio::join!(futures_util::future::join_all(load), reloads);

    std::fs::write(&gateway.config, config(4242)).unwrap();
    let watched = async {
        while !gateway.admin(Method::GET, "/snapshot").await.1.contains(r#""limit":4242"#) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), watched).await.unwrap();
}
