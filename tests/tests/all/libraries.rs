//! The adapters for other libraries' clients, with a stand-in for such a library. The package in
//! `tests/clients` runs the real ones.

use std::{
    convert::Infallible,
    io,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body::{Frame, SizeHint};
use http_body_util::{BodyExt, Full, StreamBody};
use seawall::{Body, BoxError, Error, ErrorKind, LibraryService, Pipeline};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceBuilder, ServiceExt, util::BoxService};

use crate::support::{Seen, millis, origin, quick, reqwest_client, secs, standard, text};

/// A body that can be built from bytes and from nothing else that a stranger could know of.
struct Theirs {
    frames: Body,
    size: SizeHint,
}

impl Theirs {
    /// Gives each of `frames` after a pause.
    fn slow(frames: Vec<Frame<Bytes>>, size: SizeHint) -> Self {
        let frames = stream::iter(frames).then(async |frame| {
            sleep(secs(20)).await;
            Ok::<_, Infallible>(frame)
        });
        Self { frames: Body::new(StreamBody::new(frames)), size }
    }

    fn abc(size: SizeHint) -> Self {
        Self::slow(["a", "b", "c"].map(|text| Frame::data(text.into())).into(), size)
    }
}

impl From<Bytes> for Theirs {
    fn from(bytes: Bytes) -> Self {
        Self { size: SizeHint::with_exact(bytes.len() as u64), frames: bytes.into() }
    }
}

impl http_body::Body for Theirs {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Pin::new(&mut self.frames).poll_frame(cx)
    }

    fn size_hint(&self) -> SizeHint {
        self.size
    }
}

/// Neither `Clone` nor `Sync`.
type Stack = BoxService<Request<Theirs>, Response<Full<Bytes>>, BoxError>;

/// A client that takes a second and two calls at a time, and the URIs and bodies that it has sent.
fn library(pipeline: &Pipeline, status: u16) -> (LibraryService<Stack>, Seen<String>) {
    let seen = Seen::new();
    let log = seen.clone();
    let stack =
        ServiceBuilder::new().concurrency_limit(2).service_fn(move |request: Request<Theirs>| {
            let log = log.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await?.to_bytes();
                let number = log.push(format!("{} {}", head.uri, body.escape_ascii()));
                sleep(secs(1)).await;
                let head = Response::builder().status(status).header("cache-control", "max-age=60");
                Ok(head.body(number.to_string().into())?)
            }
        });
    (pipeline.for_library().layer(BoxService::new(stack)), seen)
}

fn get() -> Request<Theirs> {
    Request::get("/a?b").body(Bytes::new().into()).unwrap()
}

fn put(body: Theirs) -> Request<Theirs> {
    Request::put("/a?b").body(body).unwrap()
}

fn kind(error: BoxError) -> ErrorKind {
    error.downcast::<Error>().unwrap().kind()
}

#[tokio::test(start_paused = true)]
async fn a_body_in_memory_is_built_anew_for_each_attempt() {
    let (service, seen) = library(&standard(), 503);
    assert_eq!(service.oneshot(put(Bytes::from("abc").into())).await.unwrap().status(), 503);
    assert_eq!(seen.all(), ["/a?b abc"; 4]);
}

#[tokio::test(start_paused = true)]
async fn so_is_a_stream_of_known_length() {
    let (service, seen) = library(&Pipeline::builder().retry(true).build().unwrap(), 503);
    service.oneshot(put(Theirs::abc(SizeHint::with_exact(3)))).await.unwrap();
    assert_eq!(seen.all(), ["/a?b abc"; 4]);
}

#[tokio::test(start_paused = true)]
async fn any_other_stream_is_sent_once_and_may_outlast_the_presets_timeout() {
    for size in [SizeHint::new(), SizeHint::with_exact(17 << 20)] {
        let (service, seen) = library(&standard(), 503);
        assert_eq!(service.oneshot(put(Theirs::abc(size))).await.unwrap().status(), 503);
        assert_eq!(seen.all(), ["/a?b abc"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_size_limit_refuses_a_stream_by_the_length_that_it_states() {
    let (service, seen) = library(&quick().max_request_size(1 << 20).build().unwrap(), 200);
    let error = service.oneshot(put(Theirs::abc(SizeHint::with_exact(17 << 20)))).await;
    assert_eq!((kind(error.unwrap_err()), seen.count()), (ErrorKind::RequestTooLarge, 0));
}

#[tokio::test(start_paused = true)]
async fn trailers_are_not_dropped_in_silence() {
    let (service, seen) = library(&standard(), 200);
    let frames = vec![Frame::data("a".into()), Frame::trailers(HeaderMap::new())];
    let error = service.oneshot(put(Theirs::slow(frames, SizeHint::with_exact(1)))).await;
    assert!(error.unwrap_err().to_string().contains("trailers"));
    assert_eq!(seen.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn calls_overlap_as_far_as_the_services_readiness_allows() {
    let ((service, _), began) = (library(&standard(), 200), Instant::now());
    for result in join_all((0..6).map(|_| service.clone().oneshot(get()))).await {
        assert_eq!(result.unwrap().status(), 200);
    }
    assert_eq!(began.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn clients_that_share_a_pipeline_share_no_cache_entries() {
    let pipeline = quick().cache(true).build().unwrap();
    for uri in ["http://api.test/me", "http://api.test/me", "/me", "/me"] {
        let (service, seen) = library(&pipeline, 200);
        for _ in 0..2 {
            let request = Request::get(uri).body(Bytes::new().into()).unwrap();
            assert_eq!(text(service.clone().oneshot(request).await.unwrap()).await, "1");
        }
        assert_eq!(seen.count(), 1, "{uri}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_services_error_comes_back_as_it_was_and_a_timeout_as_ours() {
    let reset = || io::Error::from(io::ErrorKind::ConnectionReset);
    let failing = tower::service_fn(move |_| async move { Err::<Response<Body>, _>(reset()) });
    let error = standard().for_library().layer(failing).oneshot(get()).await.unwrap_err();
    assert_eq!(error.downcast::<io::Error>().unwrap().kind(), reset().kind());

    let (service, _) = library(&Pipeline::builder().timeout(millis(10)).build().unwrap(), 200);
    assert_eq!(kind(service.oneshot(get()).await.unwrap_err()), ErrorKind::Timeout);
}

#[tokio::test]
async fn a_client_takes_both_kinds_of_request() {
    let status = |n| if n % 2 == 1 { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
    let (url, seen) = origin(move |n, received| async move { (status(n), received.body) }).await;
    let client = reqwest_client().build().unwrap();
    let service = standard().client(client.clone());

    let request = Request::put(&url).body(Theirs::from(Bytes::from("a"))).unwrap();
    assert_eq!(text(service.clone().oneshot(request).await.unwrap()).await, "a");
    let request = client.request(Method::PUT, &url).body("b").build().unwrap();
    assert_eq!(service.oneshot(request).await.unwrap().text().await.unwrap(), "b");
    assert_eq!(seen.count(), 4);
}
