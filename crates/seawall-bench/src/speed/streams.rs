//! Responses whose bodies arrive after their heads, as they do from a socket.

use std::{
    io, mem,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{TryFutureExt, future::MapOk};
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_RANGE, CONTENT_TYPE, ETAG, RANGE},
};
use http_body::{Body, Frame, SizeHint};
use tower::{Layer, Service, util::MapResponseLayer};

use super::{
    Request, Response,
    origin::{Answer, Failed, Origin},
};

/// Each half of a download. It is too large to be held, so a break is resumed at an offset.
static HALF: [u8; 128 << 10] = [b'x'; 128 << 10];

/// A body that is pending before each of its frames.
pub(super) struct Trickle {
    frame: Bytes,
    frames_left: u64,
    is_sized: bool,
    /// Whether an error takes the place of the last frame.
    breaks: bool,
    has_waited: bool,
}

impl Trickle {
    fn new(frame_len: usize, frames_left: u64, is_sized: bool) -> Self {
        let frame = Bytes::from_static(&HALF[..frame_len]);
        Self { frame, frames_left, is_sized, breaks: false, has_waited: false }
    }
}

impl Body for Trickle {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.frames_left == 0 {
            return Poll::Ready(None);
        }
        if !mem::replace(&mut self.has_waited, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        (self.frames_left, self.has_waited) = (self.frames_left - 1, false);
        Poll::Ready(Some(match self.breaks && self.frames_left == 0 {
            true => Err(io::ErrorKind::ConnectionReset.into()),
            false => Ok(Frame::data(self.frame.clone())),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.is_sized && self.frames_left == 0
    }

    fn size_hint(&self) -> SizeHint {
        let len = self.frame.len() as u64 * self.frames_left;
        if self.is_sized { SizeHint::with_exact(len) } else { SizeHint::new() }
    }
}

type Streaming = http::Response<Trickle>;

/// Gives a response a streaming body.
pub(super) type StreamLayer = MapResponseLayer<fn(Response) -> Streaming>;

fn typed(response: Response, content_type: &'static str, body: Trickle) -> Streaming {
    let mut response = response.map(|_| body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// 1 KiB of JSON with a length, in one frame.
pub(super) fn json() -> StreamLayer {
    MapResponseLayer::new(|it| typed(it, "application/json", Trickle::new(1 << 10, 1, true)))
}

/// 10 server-sent events.
pub(super) fn events() -> StreamLayer {
    MapResponseLayer::new(|it| typed(it, "text/event-stream", Trickle::new(100, 10, false)))
}

/// A file in two halves. If it `breaks`, only a request with a range gets the second.
pub(super) fn download(breaks: bool) -> DownloadLayer {
    DownloadLayer { breaks }
}

pub(super) struct DownloadLayer {
    breaks: bool,
}

impl Layer<Origin> for DownloadLayer {
    type Service = Download;

    fn layer(&self, origin: Origin) -> Download {
        Download { origin, breaks: self.breaks }
    }
}

#[derive(Clone)]
pub(super) struct Download {
    origin: Origin,
    breaks: bool,
}

impl Service<Request> for Download {
    type Response = Streaming;
    type Error = Failed;
    type Future = MapOk<Answer, fn(Response) -> Streaming>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failed>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let answer: fn(Response) -> Streaming = match request.headers().contains_key(RANGE) {
            true => second_half,
            false if self.breaks => |it| file(it, 2, true),
            false => |it| file(it, 2, false),
        };
        self.origin.call(request).map_ok(answer)
    }
}

fn file(response: Response, halves: u64, breaks: bool) -> Streaming {
    let body = Trickle { breaks, ..Trickle::new(HALF.len(), halves, true) };
    let mut response = typed(response, "application/octet-stream", body);
    response.headers_mut().insert(ETAG, HeaderValue::from_static("\"1\""));
    response
}

fn second_half(response: Response) -> Streaming {
    let mut response = file(response, 1, false);
    *response.status_mut() = StatusCode::PARTIAL_CONTENT;
    let range = HeaderValue::from_static("bytes 131072-262143/262144");
    response.headers_mut().insert(CONTENT_RANGE, range);
    response
}
