use std::{
    error::Error as StdError,
    io, iter,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::stream;
use seawall::{Pipeline, PipelineConfig};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::mpsc,
};

pub(crate) type Received = http::Request<Bytes>;

/// A server on loopback, and the requests that it has had.
pub(crate) struct Mock {
    pub(crate) url: String,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Mock {
    /// Answers as `reply` says, given the request and its number from 1.
    pub(crate) async fn start<R: IntoResponse>(
        reply: impl FnMut(usize, &Received) -> R + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (received, reply) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(reply)));
        let log = received.clone();
        let handler = move |request: Request| async move {
            let (head, body) = request.into_parts();
            let request = Received::from_parts(head, to_bytes(body, usize::MAX).await.unwrap());
            let mut log = log.lock().unwrap();
            log.push(request.clone());
            reply.lock().unwrap()(log.len(), &request).into_response()
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
        Self { url, received }
    }

    pub(crate) fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    pub(crate) fn count(&self) -> usize {
        self.received().len()
    }
}

/// A port that refuses connections. The socket keeps anyone else from taking it.
pub(crate) fn refusing() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

pub(crate) fn json(status: u16, body: serde_json::Value) -> Response {
    let head = Response::builder().status(status).header("content-type", "application/json");
    head.body(body.to_string().into()).unwrap()
}

/// A body that gives what the test sends it, and ends when the sender is dropped.
pub(crate) fn feed() -> (mpsc::UnboundedSender<io::Result<String>>, Body) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    (sender, Body::from_stream(stream::poll_fn(move |cx| receiver.poll_recv(cx))))
}

/// Lets two minutes pass at once, which is four times the standard timeout.
pub(crate) async fn be_quiet() {
    tokio::time::sleep(Duration::from_millis(20)).await;
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(120)).await;
    tokio::time::resume();
}

/// `preset`, with short waits between attempts.
pub(crate) fn quick(preset: PipelineConfig) -> Pipeline {
    preset.edit_retry(|retry| retry.delay(Duration::from_millis(2))).build().unwrap()
}

/// Makes at most four attempts.
pub(crate) fn standard() -> Pipeline {
    quick(PipelineConfig::standard())
}

/// Lets one call through, and refuses the next.
pub(crate) fn one_call_only() -> Pipeline {
    let limit = seawall::RateLimitConfig::default().rate(1).per(Duration::from_secs(3600));
    Pipeline::builder().rate_limit(limit).build().unwrap()
}

pub(crate) fn http_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().user_agent("tests").build().unwrap()
}

/// The first `E` among `error` and its sources.
pub(crate) fn find<'a, E: StdError + 'static>(
    error: &'a (dyn StdError + 'static),
) -> Option<&'a E> {
    iter::successors(Some(error), |&error| error.source()).find_map(<dyn StdError>::downcast_ref)
}
