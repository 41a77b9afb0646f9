//! An axum server on loopback, and a client for it.

use std::{convert::Infallible, io};

use axum::{
    Router,
    body::Body,
    routing::{get, put},
    serve::ListenerExt,
};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, future, stream};
use seawall::{BoxError, Pipeline, RequestBuilderExt};
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
};
use tonic::transport::{Server, server::TcpIncoming};

pub(crate) const GIB: usize = 1 << 30;

pub(crate) fn gibibyte() -> impl Stream<Item = Result<Bytes, Infallible>> {
    const CHUNK: usize = 64 << 10;
    stream::iter(std::iter::repeat_n(Ok(Bytes::from(vec![b'x'; CHUNK])), GIB / CHUNK))
}

async fn count(body: Body) -> String {
    let counted = body.into_data_stream().try_fold(0, |sum, chunk| future::ok(sum + chunk.len()));
    counted.await.map_or_else(|error| error.to_string(), |len| len.to_string())
}

/// The routes, with `pipeline` around them.
pub(crate) fn routes(pipeline: Option<&Pipeline>) -> Router {
    let router = Router::new()
        .route("/", get(async || "Hello, world!"))
        .route("/large", put(count).get(async || Body::from_stream(gibibyte())));
    pipeline.into_iter().fold(router, |router, pipeline| router.layer(pipeline.respond()))
}

/// Serves until `runtime` is dropped. Gives the server's URL.
pub(crate) fn start(runtime: &Runtime, router: Router) -> io::Result<String> {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    // As a service, the router is built once and not again for each connection.
    runtime.spawn(axum::serve(listener, router.into_make_service()).into_future());
    Ok(url)
}

/// As [`start`], for tonic's health service.
pub(crate) fn start_grpc(runtime: &Runtime) -> io::Result<String> {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let (_, health) = tonic_health::server::health_reporter();
    runtime.spawn(Server::builder().serve_with_incoming(health, incoming));
    Ok(url)
}

/// A runtime with one thread of its own, which leaves a core for the client.
pub(crate) fn background() -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(1).enable_all().build()
}

pub(crate) fn foreground() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

pub(crate) fn client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().no_proxy().build()
}

pub(crate) async fn send(
    request: reqwest::RequestBuilder,
    pipeline: Option<&Pipeline>,
) -> Result<reqwest::Response, BoxError> {
    let response = match pipeline {
        Some(pipeline) => request.send_with(pipeline).await?,
        None => request.send().await?,
    };
    Ok(response.error_for_status()?)
}
