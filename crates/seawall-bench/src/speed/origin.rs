//! The service inside every contender.

use std::{
    fmt, mem,
    pin::Pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderValue, StatusCode, Version, header::CACHE_CONTROL};
use tower::Service;

use super::{Request, Response, load};

/// What the inner service does. It holds nothing, so cloning it costs no contender anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// Is pending once, then answers 200.
    Healthy,
    /// Answers 200 at once: the baseline for a cache hit.
    Instant,
    /// Fails at once: the baseline for a refusal.
    Refusing,
    /// Answers 503.
    Down,
    /// Never answers.
    Silent,
    /// Answers 503 to the first attempt of each call.
    FailsFirst,
    /// Never answers the first attempt of each call.
    HangsFirst,
    /// Answers with 8 headers and this many bytes, fresh for an hour.
    Cacheable(usize),
}

/// An error that costs nothing to make, clone or box.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failed;

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("failed")
    }
}

impl std::error::Error for Failed {}

/// What every peer is told an HTTP failure is.
pub(super) fn is_failure(response: &Response) -> bool {
    response.status().is_server_error()
}

pub(super) fn has_failed<E>(outcome: &Result<Response, E>) -> bool {
    outcome.as_ref().map_or(true, is_failure)
}

pub(super) fn ok() -> Response {
    Response::new(Bytes::from_static(b"ok").into())
}

/// Tells one call of a caller from its next, at no cost: by turns they are HTTP/2 and HTTP/1.1.
#[inline]
pub(super) fn mark(request: &mut Request, call: usize) {
    *request.version_mut() =
        if call.is_multiple_of(2) { Version::HTTP_2 } else { Version::HTTP_11 };
}

/// A caller must make an even number of calls in a batch, for its next batch to start with a change.
fn is_first_attempt(request: &Request) -> bool {
    static LAST_MARK: [AtomicBool; 1 << 15] = [const { AtomicBool::new(false) }; 1 << 15];
    let mark = request.version() == Version::HTTP_2;
    LAST_MARK[load::caller_of(request)].swap(mark, Relaxed) != mark
}

impl Service<Request> for Origin {
    type Response = Response;
    type Error = Failed;
    type Future = Answer;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failed>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request) -> Answer {
        let request = std::hint::black_box(request);
        let origin = match *self {
            Self::FailsFirst if is_first_attempt(&request) => Self::Down,
            Self::HangsFirst if is_first_attempt(&request) => Self::Silent,
            origin => origin,
        };
        Answer { origin, must_yield: !matches!(origin, Self::Instant | Self::Refusing) }
    }
}

pub(super) struct Answer {
    origin: Origin,
    must_yield: bool,
}

impl Future for Answer {
    type Output = Result<Response, Failed>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if mem::take(&mut self.must_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut response = ok();
        match self.origin {
            Origin::Silent => return Poll::Pending,
            Origin::Refusing => return Poll::Ready(std::hint::black_box(Err(Failed))),
            Origin::Down => *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE,
            Origin::Cacheable(len) => response = cacheable(len),
            _ => {}
        }
        Poll::Ready(Ok(std::hint::black_box(response)))
    }
}

#[cold]
fn cacheable(len: usize) -> Response {
    let mut response = Response::new(vec![b'x'; len].into());
    let headers = response.headers_mut();
    headers.extend(load::filler_headers().take(7));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("public, max-age=3600"));
    response
}
