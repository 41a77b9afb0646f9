//! What became of one call is no proof about another: a handler's, a backup's, or a body's.

use std::io;

use axum::{Router, response::Redirect, routing::post};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use seawall::{
    Body, BoxError, CircuitBreakerConfig, CircuitBreakerLayer, CircuitState, Error, ErrorKind,
    FallbackLayer, Pipeline, PipelineConfig, RequestBuilderExt, RetryConfig, RetryLayer, Verdict,
};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};

use crate::support::*;

fn retry() -> RetryLayer {
    RetryConfig::default().delay(millis(1)).build().unwrap()
}

fn once() -> Pipeline {
    Pipeline::builder().build().unwrap()
}

fn order() -> Request<Body> {
    request(Method::POST, "/", "order")
}

/// A service that notes a write and then ends with `reply`.
fn writer<F>(writes: &Seen<()>, reply: impl Fn() -> F + Clone + Send + Sync + 'static) -> Boxed
where
    F: Future<Output = Result<Response<Body>, Error>> + Send + 'static,
{
    let writes = writes.clone();
    Boxed::new(service_fn(move |_| {
        writes.push(());
        reply()
    }))
}

async fn unavailable() -> Result<Response<Body>, Error> {
    Ok(Response::builder().status(503).body(Body::empty()).unwrap())
}

/// How often a POST is processed behind a retry and a backup, by a service that ends with `reply`.
async fn writes<F>(reply: impl Fn() -> F + Clone + Send + Sync + 'static) -> usize
where
    F: Future<Output = Result<Response<Body>, Error>> + Send + 'static,
{
    let writes = Seen::new();
    let layers = ServiceBuilder::new()
        .layer(FallbackLayer::new(writer(&writes, unavailable)))
        .layer(retry());
    let _ = layers.service(writer(&writes, reply)).oneshot(order()).await;
    writes.count()
}

#[tokio::test]
async fn an_axum_handler_whose_own_call_never_left_is_not_run_again() {
    let errors: [fn() -> Error; 2] = [
        || Error::new(io::Error::from(io::ErrorKind::ConnectionRefused)),
        || ErrorKind::CircuitOpen.into(),
    ];
    for error in errors {
        let app = Router::new().route("/", post(move || async move { Err::<(), _>(error()) }));
        let reply = move || {
            let reply = app.clone().oneshot(order());
            async { Ok(reply.await?.map(Body::new)) }
        };
        assert_eq!(writes(reply).await, 1);
    }
}

#[tokio::test]
async fn a_service_whose_own_call_never_left_is_not_run_again() {
    let (_socket, dead) = refusing();
    let closed =
        PipelineConfig::default().before(|_| Err(Error::from(ErrorKind::RateLimited).into()));
    for pipeline in [once(), closed.build().unwrap()] {
        let (client, dead) = (reqwest_client().build().unwrap(), dead.clone());
        let reply = move || {
            let sending = client.post(&dead).body("charge").send_with(&pipeline);
            async { Err(sending.await.unwrap_err()) }
        };
        assert_eq!(writes(reply).await, 1);
    }
    let refused = async || Err(io::Error::from(io::ErrorKind::ConnectionRefused));
    assert_eq!(writes(move || async move { once().run(refused).await }).await, 1);
    let wrapped = async || Err(Error::new(io::Error::other(Error::from(ErrorKind::CircuitOpen))));
    assert_eq!(writes(wrapped).await, 1);
}

#[tokio::test]
async fn bare_reqwest_does_not_repeat_a_post_that_was_redirected_to_a_dead_host() {
    let (_socket, dead) = refusing();
    let (url, seen) = origin(move |_, _| std::future::ready(Redirect::to(&dead))).await;
    let client = reqwest_client().build().unwrap();
    let reply = move || {
        let sent = client.post(&url).body("order").send();
        async { Err(sent.await.unwrap_err().into()) }
    };
    assert_eq!((writes(reply).await, seen.count()), (1, 1));
}

#[tokio::test]
async fn a_write_that_one_backup_processed_does_not_go_to_the_next() {
    let writes = Seen::new();
    let backup = || FallbackLayer::new(writer(&writes, unavailable));
    let open = writer(&Seen::new(), async || Err(ErrorKind::CircuitOpen.into()));
    let response = backup().layer(backup().layer(open)).oneshot(order()).await.unwrap();
    assert_eq!((response.status(), writes.count()), (StatusCode::SERVICE_UNAVAILABLE, 1));
}

#[tokio::test]
async fn an_upload_that_breaks_says_nothing_about_the_upstream() {
    let url = serve(Router::new().fallback(async |_: Bytes| ())).await;
    for http2 in [false, true] {
        let breaker = CircuitBreakerConfig::default().consecutive_failures(1);
        let breaker: CircuitBreakerLayer = breaker.build().unwrap();
        let frames = [
            Ok(Frame::data(Bytes::from("half"))),
            Err(io::Error::from(io::ErrorKind::ConnectionRefused)),
        ];
        let frames = stream::iter(frames).then(async |frame| {
            tokio::time::sleep(millis(5)).await;
            frame
        });
        let upload = request(Method::POST, &url, Body::new(StreamBody::new(frames)));
        let error = breaker.layer(hyper_client(http2)).oneshot(upload).await.unwrap_err();
        assert_eq!(error.verdict(), Verdict::IGNORE, "HTTP/2: {http2}");
        assert_eq!(breaker.handle().state(), CircuitState::Closed);
    }
}

#[tokio::test]
async fn as_middleware_a_timeout_is_one_to_reqwest_too() -> Result<(), BoxError> {
    let (url, _) = origin(|_, _| std::future::pending::<()>()).await;
    let pipeline = Pipeline::builder().timeout(millis(20)).build()?;
    let client = reqwest_middleware::ClientBuilder::new(reqwest_client().build()?);
    let error = client.with(pipeline.middleware()).build().get(url).send().await.unwrap_err();
    assert!(error.is_timeout());
    assert_eq!(Error::new(error).layer(), Some("timeout"));
    Ok(())
}
