//! Pipelines in front of axum's handlers, under `axum::serve`.

use std::sync::{Arc, Mutex, mpsc};

use axum::{Router, routing};
use futures_util::{StreamExt, stream::FuturesUnordered};
use http::{HeaderMap, StatusCode};
use seawall::{CacheConfig, EventKind, Late, Pipeline, TimeoutMode};
use tokio::sync::Semaphore;

use crate::support::{Seen, millis, reqwest_client, secs, serve, until};

/// Fetches `url` on a connection of its own.
async fn fetch(url: String) -> reqwest::Response {
    reqwest_client().build().unwrap().get(url).send().await.unwrap()
}

async fn assert_problem(response: reqwest::Response, status: u16, kind: &str) {
    assert_eq!(response.status(), status);
    assert_eq!(response.headers()["content-type"], "application/problem+json");
    assert_eq!(response.headers().contains_key("retry-after"), matches!(status, 429 | 503));
    let problem: serde_json::Value = response.json().await.unwrap();
    assert_eq!((&problem["status"], &problem["kind"]), (&status.into(), &kind.into()));
}

#[tokio::test]
async fn one_limit_holds_across_connections_and_routes() {
    type Apply = fn(Router, &Pipeline) -> Router;
    let ways: [Apply; 2] = [
        |router, pipeline| router.layer(pipeline.respond()),
        |router, pipeline| router.route_layer(pipeline.respond()),
    ];
    for apply in ways {
        let (gate, entered) = (Arc::new(Semaphore::new(0)), Seen::new());
        let (held, log) = (gate.clone(), entered.clone());
        let handler = routing::get(async move || {
            log.push(());
            drop(held.acquire().await);
        });
        let pipeline = Pipeline::builder()
            .edit_bulkhead(|bulkhead| bulkhead.limit(5).queue(0))
            .build()
            .unwrap();
        let url = serve(apply(
            Router::new().route("/0", handler.clone()).route("/1", handler),
            &pipeline,
        ))
        .await;
        let mut calls =
            FuturesUnordered::from_iter((0..50).map(|n| fetch(format!("{url}/{}", n % 2))));
        for _ in 0..45 {
            assert_problem(calls.next().await.unwrap(), 503, "bulkhead_full").await;
        }
        gate.add_permits(1);
        assert!(calls.all(async |response| response.status() == 200).await);
        assert_eq!(entered.count(), 5);
    }
}

#[tokio::test]
async fn each_route_shows_its_own_refusal() {
    let slow = Pipeline::builder().timeout(millis(10)).build().unwrap();
    let broken = Pipeline::builder()
        .edit_circuit_breaker(|breaker| breaker.consecutive_failures(1).open_for(secs(600)));
    let limited = Pipeline::builder().edit_rate_limit(|limit| limit.rate(1).per(secs(600)));
    let hang = routing::get(std::future::pending::<()>);
    let app = Router::new()
        .route("/slow", hang.clone().layer(slow.respond()))
        .route("/slow-503", hang.layer(slow.respond().status(|_| StatusCode::SERVICE_UNAVAILABLE)))
        .route(
            "/broken",
            routing::get(StatusCode::INTERNAL_SERVER_ERROR)
                .layer(broken.build().unwrap().respond()),
        )
        .route("/limited", routing::get("ok").layer(limited.build().unwrap().respond()));
    let url = serve(app).await;
    let fetch = |path| fetch(format!("{url}/{path}"));

    assert_problem(fetch("slow").await, 504, "timeout").await;
    assert_eq!(fetch("slow-503").await.status(), 503);
    assert_eq!(fetch("broken").await.status(), 500);
    assert_problem(fetch("broken").await, 503, "circuit_open").await;
    assert_eq!(fetch("limited").await.status(), 200);
    assert_problem(fetch("limited").await, 429, "rate_limited").await;

    let grpc = reqwest_client()
        .build()
        .unwrap()
        .get(format!("{url}/slow"))
        .header("content-type", "application/grpc");
    assert_eq!(grpc.send().await.unwrap().headers()["grpc-status"], "4");
}

/// The runtime has one thread, so the answer cannot come from a spare worker.
#[tokio::test]
async fn a_handler_that_blocks_its_thread_is_abandoned_and_keeps_its_permit() {
    let (release, blocked) = mpsc::channel::<()>();
    let (blocked, started, late) = (Arc::new(Mutex::new(blocked)), Seen::new(), Seen::new());
    let (starts, endings) = (started.clone(), late.clone());
    let handler = async move || {
        starts.push(());
        let _ = blocked.lock().unwrap().recv_timeout(secs(60));
        StatusCode::CREATED
    };
    let pipeline = Pipeline::builder()
        .edit_timeout(|timeout| timeout.duration(millis(500)).mode(TimeoutMode::Abandoning))
        .edit_bulkhead(|bulkhead| bulkhead.limit(1).queue(0))
        .on_event(move |event| {
            if let EventKind::Late(Late::Finished(outcome)) = event.kind {
                endings.push(outcome.status());
            }
        })
        .build()
        .unwrap();
    let url = serve(Router::new().fallback(handler).layer(pipeline.respond())).await;

    assert_problem(fetch(url.clone()).await, 504, "timeout").await;
    assert_problem(fetch(url.clone()).await, 503, "bulkhead_full").await;
    assert_eq!((started.count(), late.count()), (1, 0));
    drop(release);
    until(|| late.count() > 0 && pipeline.bulkhead().unwrap().snapshot().running == 0).await;
    assert_eq!(late.all(), [Some(StatusCode::CREATED)]);
}

#[tokio::test]
async fn a_caller_that_hangs_up_cancels_the_handler_and_frees_its_permit() {
    let tokens = Seen::new();
    let log = tokens.clone();
    let handler = async move || {
        log.push(seawall::cancellation());
        std::future::pending::<()>().await;
    };
    let pipeline = Pipeline::server();
    let url = serve(Router::new().fallback(handler).layer(pipeline.respond())).await;
    let call = tokio::spawn(fetch(url));
    until(|| tokens.count() == 1).await;
    assert!(!tokens.all()[0].is_cancelled());
    call.abort();
    until(|| {
        tokens.all()[0].is_cancelled() && pipeline.bulkhead().unwrap().snapshot().running == 0
    })
    .await;
}

#[tokio::test]
async fn the_server_preset_never_runs_a_handler_twice() {
    let calls = Seen::new();
    let log = calls.clone();
    let handler = async move || (StatusCode::SERVICE_UNAVAILABLE, log.push(()).to_string());
    let url = serve(Router::new().fallback(handler).layer(Pipeline::server().respond())).await;
    assert_eq!(fetch(url).await.text().await.unwrap(), "1");
    assert_eq!(calls.count(), 1);
}

#[tokio::test]
async fn the_cache_gives_nobody_anothers_page_or_cookie() {
    let calls = Seen::new();
    let log = calls.clone();
    let login = async move || {
        (
            [
                ("cache-control", "public, max-age=60".into()),
                ("set-cookie", format!("id={}", log.push(()))),
            ],
            "hello",
        )
    };
    let me = async |headers: HeaderMap| {
        let user =
            ["authorization", "cookie", "x-api-key"].into_iter().find_map(|name| headers.get(name));
        user.map_or("nobody", |user| user.to_str().unwrap()).to_owned()
    };
    let pipeline = Pipeline::builder().cache(CacheConfig::default().ttl(secs(60))).build().unwrap();
    let app = Router::new().route("/login", routing::get(login)).route("/me", routing::get(me));
    let url = serve(app.layer(pipeline.respond())).await;

    assert_eq!(fetch(format!("{url}/login")).await.headers()["set-cookie"], "id=1");
    let second = fetch(format!("{url}/login")).await;
    assert!(second.headers().get("set-cookie").is_none_or(|cookie| cookie != "id=1"));

    let client = reqwest_client().build().unwrap();
    for header in ["authorization", "cookie", "x-api-key"] {
        for user in ["ann", "bob", "ann"] {
            let response =
                client.get(format!("{url}/me")).header(header, user).send().await.unwrap();
            assert_eq!(response.text().await.unwrap(), user, "{header}");
        }
        assert_eq!(fetch(format!("{url}/me")).await.text().await.unwrap(), "nobody");
    }
}
