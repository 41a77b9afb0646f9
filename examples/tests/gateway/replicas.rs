//! Three replicas under steady load, of which one is killed, one is frozen, and both are restarted.
//!
//! Each replica is a process: a gateway that sends each request once to a store, which notes the
//! replica and applies the writes.

use std::{
    collections::HashMap,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::body::Body;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use seawall::{
    EndpointsConfig, Overrides, Pipeline, PipelineConfig, RequestBuilderExt, endpoints::Services,
};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::transport::Channel;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{Gateway, signal, upstream};

const ONCE: &str = "[pipelines.once]\n[routes]\n'/' = 'once'";
/// A gRPC message that says "serving".
const SERVING: &[u8] = &[0, 0, 0, 0, 2, 8, 1];

#[derive(Default)]
struct Store {
    /// How many requests came through each replica.
    requests: [usize; 3],
    /// How often each write was applied.
    applied: HashMap<String, u32>,
}

async fn store() -> (String, Arc<Mutex<Store>>) {
    let store = Arc::<Mutex<Store>>::default();
    let shared = store.clone();
    let url = upstream(move |request: Request<Incoming>| {
        let store = &mut *shared.lock().unwrap();
        store.requests[request.uri().path()[1..2].parse::<usize>().unwrap()] += 1;
        if let Some(write) = request.headers().get("x-write") {
            *store.applied.entry(write.to_str().unwrap().into()).or_default() += 1;
        }
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        let body = Full::new(SERVING.into()).with_trailers(std::future::ready(Some(Ok(trailers))));
        async move {
            let _ = request.collect().await;
            sleep(Duration::from_millis(5)).await;
            Response::builder()
                .header("content-type", "application/grpc")
                .body(Body::new(body))
                .unwrap()
        }
    });
    (url.await, store)
}

/// Starts a replica, and gives its address.
async fn replica(address: &str, upstream: &str, config: &NamedTempFile) -> (Child, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gateway"));
    command.args(["--listen", address, "--upstream", upstream, "--upstream-http2", "--config"]);
    command.arg(config.path()).env("RUST_LOG", "off").stdout(Stdio::piped()).kill_on_drop(true);
    let mut process = command.spawn().unwrap();
    let line = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await;
    (process, line.unwrap().unwrap().replace("listening on ", ""))
}

/// Makes a read, or the write with this id, and says what went wrong.
trait Caller: Fn(Option<String>) -> BoxFuture<'static, Result<(), String>> {}

impl<F: Fn(Option<String>) -> BoxFuture<'static, Result<(), String>>> Caller for F {}

async fn survives<C: Caller>(connect: impl AsyncFnOnce(Vec<String>) -> C) {
    let ((store_url, store), config) = (store().await, NamedTempFile::new().unwrap());
    std::fs::write(&config, ONCE).unwrap();
    let start = async |number: usize, address: &str| {
        replica(address, &format!("{store_url}/{number}"), &config).await
    };
    // Outgoing connections use 127.0.0.1, so none can take a port that is free here for a moment.
    let mut replicas = Vec::new();
    for number in 0..3 {
        replicas.push(start(number, "127.0.0.2:0").await);
    }
    let call =
        connect(replicas.iter().map(|(_, address)| format!("http://{address}")).collect()).await;

    let served = async |replicas: &[usize], more| {
        let before = store.lock().unwrap().requests;
        while replicas.iter().any(|&it| store.lock().unwrap().requests[it] < before[it] + more) {
            sleep(Duration::from_millis(10)).await;
        }
    };
    let faults = async {
        served(&[0, 1, 2], 20).await;
        replicas[0].0.kill().await.unwrap();
        signal(&replicas[1].0, "STOP").await;
        served(&[2], 300).await;
        // Requests that waited in its sockets now reach the store, long after their calls moved on.
        signal(&replicas[1].0, "CONT").await;
        served(&[1], 1).await;
        replicas[1].0.kill().await.unwrap();
        for number in [0, 1] {
            replicas[number] = start(number, &replicas[number].1).await;
        }
        served(&[0, 1, 2], 20).await;
    };
    let mut calls = JoinSet::new();
    let load = async {
        for number in 0_u32.. {
            let write = number.is_multiple_of(3).then(|| number.to_string());
            let result = call(write.clone());
            calls.spawn(async move { (write, result.await) });
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        done = timeout(Duration::from_secs(120), faults) => done.expect("the replicas get traffic again"),
        () = load => unreachable!(),
    }

    let results = calls.join_all().await;
    let applied = &store.lock().unwrap().applied;
    for (write, result) in &results {
        match write {
            None => assert_eq!(*result, Ok(()), "a read failed"),
            Some(id) => assert!(result.is_err() || applied.contains_key(id), "write {id} was lost"),
        }
    }
    assert!(applied.values().all(|&times| times == 1), "a write was applied twice: {applied:?}");
    let failed = results.iter().filter(|(_, result)| result.is_err()).count();
    assert!(failed * 3 < results.len() / 4, "{failed} of {} writes failed", results.len() / 3);
    println!("{} calls, a third of them writes; {failed} writes failed", results.len());
}

fn pipeline(urls: Vec<String>) -> Pipeline {
    PipelineConfig::standard().endpoints(EndpointsConfig::balanced(urls)).build().unwrap()
}

fn request(client: &reqwest::Client, url: &str, write: Option<String>) -> reqwest::RequestBuilder {
    match write {
        Some(id) => client.post(url).header("x-write", id).body("order"),
        None => client.get(url),
    }
}

async fn read(response: reqwest::Response) -> reqwest::Result<()> {
    response.error_for_status()?.bytes().await.map(|body| assert_eq!(body, SERVING))
}

#[tokio::test]
async fn through_reqwest() {
    survives(async |urls| {
        let (client, pipeline) = (reqwest::Client::new(), pipeline(urls));
        move |write: Option<String>| -> BoxFuture<_> {
            let sending = request(&client, "http://orders/items", write).send_with(&pipeline);
            Box::pin(async {
                read(sending.await.map_err(|it| format!("{it:?}"))?)
                    .await
                    .map_err(|it| format!("{it:?}"))
            })
        }
    })
    .await;
}

#[tokio::test]
async fn through_tonic() {
    survives(async |urls| {
        let channels = Services::new(|url| Channel::builder(url).connect_lazy());
        let client = HealthClient::new(pipeline(urls).grpc(channels));
        move |write: Option<String>| -> BoxFuture<_> {
            let (mut client, mut request) =
                (client.clone(), tonic::Request::new(HealthCheckRequest::default()));
            match write {
                Some(id) => drop(request.metadata_mut().insert("x-write", id.parse().unwrap())),
                None => drop(request.extensions_mut().insert(Overrides::new().retry(true))),
            }
            Box::pin(async move {
                client.check(request).await.map(drop).map_err(|it| format!("{it:?}"))
            })
        }
    })
    .await;
}

#[tokio::test]
async fn through_the_gateway() {
    survives(async |urls| {
        let flags = ["--upstream", &urls[1], "--upstream", &urls[2]];
        let (gateway, client) =
            (Gateway::start(&urls[0], "", &flags).await, reqwest::Client::new());
        move |write: Option<String>| -> BoxFuture<_> {
            let gateway = &gateway;
            let sending =
                request(&client, &format!("http://{}/items", gateway.address), write).send();
            Box::pin(async {
                async { read(sending.await?).await }.await.map_err(|it| format!("{it:?}"))
            })
        }
    })
    .await;
}

#[tokio::test]
async fn an_ordered_list_gives_credentials_only_to_an_upstream() {
    let seen = Arc::<Mutex<Vec<_>>>::default();
    let provider = |status| {
        let seen = seen.clone();
        upstream(move |request: Request<Incoming>| {
            seen.lock().unwrap().push((status, request.headers().contains_key("authorization")));
            std::future::ready(Response::builder().status(status).body(Body::empty()).unwrap())
        })
    };
    let (first, second) = (provider(503).await, provider(200).await);
    let config = format!(
        "[pipelines.standard]\nextends = 'standard'\nendpoints = {{ urls = ['{first}', '{second}'], choose = 'ordered' }}"
    );
    let gateway = Gateway::start(&first, &config, &[]).await;
    let request = Request::builder().method(Method::GET).header("authorization", "Bearer a");
    assert_eq!(gateway.send(request, "/", Body::empty()).await.status(), 200);
    assert_eq!(*seen.lock().unwrap(), [(503, true), (200, false)]);
}
