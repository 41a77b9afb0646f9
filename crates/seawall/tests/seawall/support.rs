use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use seawall::{Body, BoxError, Error, Pipeline, Registry, RegistryBuilder};
use tokio::time::sleep;
use tower::{Layer, service_fn};
use tracing::{Level, subscriber::DefaultGuard};
use tracing_subscriber::fmt::format::FmtSpan;

pub(crate) type Answer = Result<Response<Body>, Error>;

pub(crate) fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A builder that the test's own environment cannot disturb.
pub(crate) fn builder() -> RegistryBuilder {
    Registry::builder().env([("", ""); 0])
}

pub(crate) fn registry(text: &str) -> Registry {
    builder().build(&text.parse().unwrap()).unwrap()
}

/// The pipeline that has these settings.
pub(crate) fn pipeline(settings: &str) -> Pipeline {
    registry(&format!("[pipelines.p]\n{settings}")).get("p").unwrap()
}

pub(crate) fn get(uri: &str) -> Request<Body> {
    Request::get(uri).body(Body::empty()).unwrap()
}

pub(crate) fn status(code: u16) -> Result<Response<Body>, BoxError> {
    Ok(Response::builder().status(code).body(Body::empty())?)
}

/// The first half of a download that can be resumed, whose connection is then cut.
pub(crate) fn cut_download() -> Result<Response<Body>, BoxError> {
    let first = Ok(Frame::data(Bytes::from(vec![0; 1 << 20])));
    let frames = [first, Err(io::Error::new(io::ErrorKind::ConnectionReset, "the line was cut"))];
    let head = Response::builder().header("etag", "\"1\"").header("content-length", 2 << 20);
    Ok(head.body(Body::new(StreamBody::new(futures_util::stream::iter(frames))))?)
}

/// Boxed, since rustc cannot prove a future `Send` that holds a service whose error is `BoxError`.
pub(crate) fn send<F>(
    pipeline: &Pipeline,
    request: Request<Body>,
    upstream: impl FnMut(Request<Body>) -> F + Clone + Send + 'static,
) -> BoxFuture<'static, Answer>
where
    F: Future<Output = Result<Response<Body>, BoxError>> + Send + 'static,
{
    Box::pin(pipeline.layer(service_fn(upstream)).oneshot(request))
}

/// A call to an upstream that answers with `code` after `delay`.
pub(crate) async fn call(pipeline: &Pipeline, code: u16, delay: Duration) -> Answer {
    let upstream = move |_| async move {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        status(code)
    };
    send(pipeline, get("/"), upstream).await
}

/// A list that closures add to.
pub(crate) struct Seen<T>(Arc<Mutex<Vec<T>>>);

impl<T> Seen<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Adds `item`, and gives how many there are.
    pub(crate) fn push(&self, item: T) -> usize {
        let mut items = self.0.lock().unwrap();
        items.push(item);
        items.len()
    }

    pub(crate) fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<T> Clone for Seen<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl io::Write for Seen<String> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(String::from_utf8_lossy(line).into_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Collects this thread's log lines, with one for each span that closes.
pub(crate) fn logs() -> (Seen<String>, DefaultGuard) {
    // With one subscriber in the process, tracing lets whichever thread comes first turn a callsite off.
    static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
    SECOND.get_or_init(|| tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));
    let lines = Seen::new();
    let writer = lines.clone();
    let format = tracing_subscriber::fmt().with_ansi(false).with_span_events(FmtSpan::CLOSE);
    let subscriber =
        format.with_max_level(Level::TRACE).with_writer(move || writer.clone()).finish();
    (lines, tracing::subscriber::set_default(subscriber))
}
