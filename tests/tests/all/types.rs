//! The ways to put layers together, none of which needs an annotation.
//!
//! Most calls are awaited inside a spawned `async` block, where rustc is at its strictest about
//! the lifetime in `BoxError`.

use std::{
    io,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use axum::{Router, routing};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, header::USER_AGENT};
use http_body_util::{BodyExt, Full};
use seawall::{
    Body, BoxError, BulkheadLayer, CacheLayer, CircuitBreakerLayer, FallbackLayer, HttpService,
    Pipeline, Protected, RateLimitLayer, RequestBuilderExt, RespondLayer, RetryLayer, TimeoutLayer,
};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn, util::BoxCloneService};
use tower_http::{set_header::SetRequestHeaderLayer, trace::TraceLayer};

use crate::support::{
    HyperClient, get, hyper_client, origin, reqwest_client, secs, serve, standard, text,
};

/// Runs a block in a task of its own.
macro_rules! spawned {
    ($($body:tt)*) => {
        tokio::spawn(async move { $($body)* }).await.unwrap()
    };
}

/// The URL of a server whose first answer is a 503.
async fn flaky() -> String {
    let status =
        |n| if n == 1 { http::StatusCode::SERVICE_UNAVAILABLE } else { http::StatusCode::OK };
    origin(move |n, _| async move { (status(n), "ok") }).await.0
}

fn spare() -> Response<&'static str> {
    Response::new("spare")
}

macro_rules! six_layers {
    ($builder:expr) => {
        $builder
            .layer(FallbackLayer::from_fn(async |_, _| Ok(spare().map(Body::from))))
            .layer(CacheLayer::default())
            .layer(TimeoutLayer::new(secs(30)))
            .layer(RetryLayer::default())
            .layer(CircuitBreakerLayer::default())
            .layer(BulkheadLayer::new(64))
            .layer(TimeoutLayer::abandoning(secs(10)))
    };
}

#[tokio::test]
async fn six_layers_wrap_a_hyper_client() {
    let url = flaky().await;
    let client = six_layers!(ServiceBuilder::new()).service(hyper_client(false));
    assert_eq!(spawned! { text(client.oneshot(get(&url)).await.unwrap()).await }, "ok");
}

#[tokio::test]
async fn six_layers_wrap_reqwest() {
    let (url, client) = (flaky().await, reqwest_client().build().unwrap());
    let layers = six_layers!(ServiceBuilder::new());
    let text = spawned! { client.get(url).send_with(&layers).await.unwrap().text().await.unwrap() };
    assert_eq!(text, "ok");
}

#[tokio::test]
async fn six_layers_wrap_an_axum_route() {
    let layers = six_layers!(
        ServiceBuilder::new().layer(RespondLayer::new()).layer(TraceLayer::new_for_http())
    );
    let url = serve(Router::new().route("/", routing::get("ok").layer(layers))).await;
    let response = hyper_client(false).request(get(&url)).await.unwrap();
    assert_eq!(text(response.map(Body::new)).await, "ok");
}

#[tokio::test]
async fn the_layers_work_inside_out_with_others_between() {
    let url = flaky().await;
    let client = ServiceBuilder::new()
        .layer(BulkheadLayer::new(64))
        .concurrency_limit(8)
        .layer(CircuitBreakerLayer::default())
        .layer(FallbackLayer::new(hyper_client(false)))
        .layer(TraceLayer::new_for_http())
        .layer(RetryLayer::default())
        .buffer(8)
        .layer(TimeoutLayer::new(secs(10)))
        .timeout(secs(10))
        .layer(CacheLayer::default())
        .layer(SetRequestHeaderLayer::overriding(USER_AGENT, HeaderValue::from_static("test")))
        .service(hyper_client(false));
    assert_eq!(spawned! { text(client.oneshot(get(&url)).await.unwrap()).await }, "ok");
}

#[tokio::test]
async fn a_pipeline_is_one_layer_of_a_builder() {
    let url = flaky().await;
    let client = ServiceBuilder::new()
        .layer(FallbackLayer::value(spare().map(String::from)))
        .concurrency_limit(8)
        .layer(standard())
        .service(hyper_client(false));
    assert_eq!(spawned! { text(client.oneshot(get(&url)).await.unwrap()).await }, "ok");
}

#[tokio::test]
async fn a_library_keeps_the_service_in_a_field() {
    struct Library {
        http: Protected<HyperClient>,
    }

    impl Library {
        async fn fetch(&self, url: &str) -> Result<String, seawall::Error> {
            Ok(text(self.http.clone().oneshot(get(url)).await?).await)
        }
    }

    let (url, library) = (flaky().await, Library { http: standard().layer(hyper_client(false)) });
    assert_eq!(spawned! { library.fetch(&url).await.unwrap() }, "ok");
}

type Whole = Full<Bytes>;

async fn echo(request: Request<Whole>) -> Result<Response<Whole>, BoxError> {
    Ok(Response::new(request.into_body()))
}

fn hello() -> Request<Whole> {
    Request::new("hello".into())
}

fn boxed() -> BoxCloneService<Request<Whole>, Response<Whole>, BoxError> {
    service_fn(echo).boxed_clone()
}

#[tokio::test]
async fn the_standard_pipeline_wraps_a_function_that_fails_with_box_error() {
    let mut service = Pipeline::standard().layer(service_fn(echo));
    let clone = service.clone();
    assert_eq!(spawned! { text(clone.oneshot(hello()).await.unwrap()).await }, "hello");
    let response = spawned! { service.ready().await.unwrap().call(hello()).await.unwrap() };
    assert_eq!(text(response).await, "hello");
}

/// With `BoxError` written in a service's type, rustc cannot show that a block which awaits it is
/// `Send`. tower's own layers fail alike, and `boxed_clone` is the way out.
#[tokio::test]
async fn the_standard_pipeline_wraps_a_boxed_service() {
    let service = Pipeline::standard().layer(boxed());
    let clone = service.clone();
    let mut service = service.boxed_clone();
    assert_eq!(spawned! { text(clone.oneshot(hello()).await.unwrap()).await }, "hello");
    let response = spawned! { service.ready().await.unwrap().call(hello()).await.unwrap() };
    assert_eq!(text(response).await, "hello");
}

#[tokio::test]
async fn a_stack_wraps_a_boxed_service() {
    let service = ServiceBuilder::new()
        .layer(RetryLayer::default())
        .layer(TimeoutLayer::new(secs(1)))
        .service(boxed())
        .boxed_clone();
    assert_eq!(spawned! { text(service.oneshot(hello()).await.unwrap()).await }, "hello");
}

#[tokio::test]
async fn generic_code_wraps_any_service() {
    async fn with_towers_bounds<S>(inner: S) -> Bytes
    where
        S: Service<Request<Whole>, Response = Response<Whole>, Error = BoxError>
            + Clone
            + Send
            + 'static,
        S::Future: Send,
    {
        let service = Pipeline::standard().layer(inner);
        spawned! { service.oneshot(hello()).await.unwrap().collect().await.unwrap().to_bytes() }
    }

    async fn with_our_bound(inner: impl HttpService<Whole>) -> String {
        let service = Pipeline::standard().layer(inner);
        spawned! { text(service.oneshot(hello()).await.unwrap()).await }
    }

    assert_eq!(with_towers_bounds(boxed()).await, "hello");
    assert_eq!(with_our_bound(boxed()).await, "hello");
}

/// Fails until it has been called twice before.
async fn third_time(calls: &AtomicU32) -> io::Result<u32> {
    match calls.fetch_add(1, Relaxed) + 1 {
        ..3 => Err(io::Error::other("not yet")),
        count => Ok(count),
    }
}

#[tokio::test(start_paused = true)]
async fn run_repeats_work_that_borrows() {
    let (pipeline, calls) = (Pipeline::standard(), AtomicU32::new(0));
    assert_eq!(spawned! { pipeline.run(|| third_time(&calls)).await.unwrap() }, 3);
}

#[tokio::test(start_paused = true)]
async fn run_takes_work_that_fails_with_box_error() {
    let (pipeline, calls) = (Pipeline::standard(), AtomicU32::new(0));
    let count = spawned! { pipeline.run(|| async { Ok::<_, BoxError>(third_time(&calls).await?) }).await.unwrap() };
    assert_eq!(count, 3);
}

#[tokio::test(start_paused = true)]
async fn run_once_does_not_repeat() {
    let (pipeline, calls) = (Pipeline::standard(), AtomicU32::new(0));
    let error = spawned! { pipeline.run_once(third_time(&calls)).await.unwrap_err() };
    assert_eq!(error.attempts(), 1);
    assert_eq!(error.downcast_ref::<io::Error>().unwrap().to_string(), "not yet");
}

#[tokio::test(start_paused = true)]
async fn a_plain_service_is_retried_only_for_idempotent_requests() {
    let database = service_fn(async |query: String| match seawall::attempt() {
        1 => Err(BoxError::from("busy")),
        _ => Ok(query.len()),
    });
    let layer =
        Pipeline::standard().plain().idempotent_if(|query: &String| query.starts_with("SELECT"));
    let reader = layer.layer(database).boxed_clone();
    let writer = reader.clone();
    assert_eq!(spawned! { reader.oneshot("SELECT 1".into()).await.unwrap() }, 8);
    assert_eq!(spawned! { writer.oneshot("INSERT".into()).await.unwrap_err().attempts() }, 1);
}

#[tokio::test]
async fn one_layer_around_a_service_that_fails_with_box_error_is_called_in_a_task() {
    macro_rules! each {
        ($($layer:expr),*) => {$(
            let inner = service_fn(async |_: Request<Body>| Ok::<_, BoxError>(spare().map(Body::from)));
            let (mut plain, mut boxed) = ($layer.layer(inner), $layer.layer(BoxCloneService::new(inner)));
            assert!(spawned!(plain.call(Request::default()).await.is_ok()));
            assert!(spawned!(boxed.call(Request::default()).await.is_ok()));
        )*};
    }
    each!(
        TimeoutLayer::new(secs(1)),
        RetryLayer::default(),
        CircuitBreakerLayer::default(),
        BulkheadLayer::default(),
        RateLimitLayer::default()
    );
}
