//! Servers and clients on loopback.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, extract::ConnectInfo, response::IntoResponse};
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use seawall::{Body, Error, Pipeline, PipelineConfig, Report};
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpSocket, TcpStream},
};
use tower::util::BoxCloneSyncService;

/// One type for every stack, which keeps the tests quick to compile.
pub(crate) type Boxed = BoxCloneSyncService<Request<Body>, Response<Body>, Error>;

pub(crate) const fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

pub(crate) const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The standard settings, with short waits between attempts.
pub(crate) fn quick() -> PipelineConfig {
    PipelineConfig::standard().edit_retry(|retry| retry.delay(millis(2)))
}

pub(crate) fn standard() -> Pipeline {
    quick().build().unwrap()
}

pub(crate) async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// Serves `app` over HTTP/1.1 and HTTP/2 until the test ends, and gives its URL.
pub(crate) async fn serve(app: Router) -> String {
    let (listener, url) = listen().await;
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

/// A port that refuses connections. The socket keeps anyone else from taking it.
pub(crate) fn refusing() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

/// A list that a test shares with its servers and hooks.
#[derive(Debug)]
pub(crate) struct Seen<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Seen<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Adds `item`, and gives its number from 1.
    pub(crate) fn push(&self, item: T) -> usize {
        let mut items = self.0.lock().unwrap();
        items.push(item);
        items.len()
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

impl<T> Clone for Seen<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A request as a server received it.
#[derive(Clone, Debug)]
pub(crate) struct Received {
    pub(crate) peer: SocketAddr,
    pub(crate) head: http::request::Parts,
    pub(crate) body: Bytes,
}

/// A server that reads each request whole and answers as `reply` says, given its number from 1.
pub(crate) async fn origin<F>(
    reply: impl Fn(usize, Received) -> F + Clone + Send + Sync + 'static,
) -> (String, Seen<Received>)
where
    F: Future<Output: IntoResponse> + Send,
{
    let seen = Seen::new();
    let log = seen.clone();
    let handler = move |ConnectInfo(peer), request: axum::extract::Request| async move {
        let (head, body) = request.into_parts();
        let received = Received { peer, head, body: body.collect().await.unwrap().to_bytes() };
        reply(log.push(received.clone()), received).await.into_response()
    };
    (serve(Router::new().fallback(handler)).await, seen)
}

/// A server that reads the head of each request, and then leaves the connection to `then`.
pub(crate) async fn raw_origin<F>(
    then: impl Fn(TcpStream) -> F + Send + 'static,
) -> (String, Seen<()>)
where
    F: Future<Output = ()> + Send + 'static,
{
    let ((listener, url), seen) = (listen().await, Seen::new());
    let log = seen.clone();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n")
                && let Ok(byte) = stream.read_u8().await
            {
                head.push(byte);
            }
            log.push(());
            tokio::spawn(then(stream));
        }
    });
    (url, seen)
}

pub(crate) type HyperClient = Client<HttpConnector, Body>;

pub(crate) fn hyper_client(http2: bool) -> HyperClient {
    Client::builder(TokioExecutor::new()).http2_only(http2).build_http()
}

pub(crate) fn reqwest_client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}

pub(crate) fn request(method: Method, url: &str, body: impl Into<Body>) -> Request<Body> {
    Request::builder().method(method).uri(url).body(body.into()).unwrap()
}

pub(crate) fn get(url: &str) -> Request<Body> {
    request(Method::GET, url, "")
}

pub(crate) async fn text(response: Response<Body>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

pub(crate) fn attempts(result: &Result<Response<Body>, Error>) -> u32 {
    match result {
        Ok(response) => Report::of(response.extensions()).attempts,
        Err(error) => error.attempts(),
    }
}

/// Waits until `holds`. The bound only turns a hang into a failure.
pub(crate) async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(millis(2)).await;
        }
    };
    tokio::time::timeout(secs(30), wait).await.expect("the condition comes to hold");
}
