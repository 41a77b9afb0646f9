//! Bodies that take time.

use std::{
    future::poll_fn,
    mem,
    pin::{Pin, pin},
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use seawall::{Error, ReplayBody};
use tokio::time::{Sleep, sleep};

use crate::lock;

const CHUNK: &[u8] = &[b'.'; 1024];

/// A body of unknown length whose chunks each come a gap after they are asked for.
#[derive(Debug, Default)]
pub(crate) struct Paced {
    chunks: u32,
    gap: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Paced {
    pub(crate) fn new(chunks: u32, gap: Duration) -> Self {
        Self { chunks, gap, timer: None }
    }
}

impl Clone for Paced {
    fn clone(&self) -> Self {
        Self::new(self.chunks, self.gap)
    }
}

impl Body for Paced {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        if this.chunks == 0 {
            return Poll::Ready(None);
        }
        ready!(this.timer.get_or_insert_with(|| Box::pin(sleep(this.gap))).as_mut().poll(cx));
        *this = Self::new(this.chunks - 1, this.gap);
        Poll::Ready(Some(Ok(Frame::data(Bytes::from_static(CHUNK)))))
    }

    fn is_end_stream(&self) -> bool {
        self.chunks == 0
    }
}

/// The body of a [`Request`](crate::Request): empty by default, or an
/// [upload](crate::Traffic::uploading).
///
/// A clone sends what is left of it again, so that other libraries' retries work. The exception is
/// a body that one of Seawall's layers has wrapped, whose clones share one stream.
#[derive(Clone, Debug, Default)]
pub struct RequestBody(Kind);

#[derive(Clone, Debug, Default)]
enum Kind {
    #[default]
    Empty,
    Paced(Paced),
    Wrapped(Arc<Mutex<seawall::Body>>),
}

impl RequestBody {
    pub(crate) fn paced(body: Paced) -> Self {
        Self(Kind::Paced(body))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match &mut self.get_mut().0 {
            Kind::Empty => Poll::Ready(None),
            Kind::Paced(body) => Pin::new(body).poll_frame(cx),
            Kind::Wrapped(body) => Pin::new(&mut *lock(body)).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Empty => true,
            Kind::Paced(body) => body.is_end_stream(),
            Kind::Wrapped(body) => lock(body).is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Empty => SizeHint::with_exact(0),
            Kind::Paced(body) => body.size_hint(),
            Kind::Wrapped(body) => lock(body).size_hint(),
        }
    }
}

impl ReplayBody for RequestBody {
    fn is_empty(&self) -> bool {
        matches!(self.0, Kind::Empty)
    }

    fn take(&mut self) -> seawall::Body {
        seawall::Body::new(mem::take(self))
    }

    fn rebuild(content: seawall::Body) -> Self {
        if content.as_bytes().is_some_and(Bytes::is_empty) {
            return Self::default();
        }
        Self(Kind::Wrapped(Arc::new(Mutex::new(content))))
    }
}

/// Reads `body` to its end.
pub(crate) async fn drain<B: Body>(body: B) -> Result<(), B::Error> {
    let mut body = pin!(body);
    while let Some(frame) = poll_fn(|cx| body.as_mut().poll_frame(cx)).await {
        frame?;
    }
    Ok(())
}
