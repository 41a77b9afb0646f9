//! Records a request body while it streams, so that another attempt can start from the beginning.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as HttpBody, Frame, SizeHint};

use super::Reservation;
use crate::{
    body::{Body, hint_after},
    error::Error,
    util::sync::Mutex,
};

/// A replay is copied out in pieces of this size, so that it needs little memory of its own.
const PIECE: usize = 64 * 1024;

#[derive(Clone)]
pub(crate) struct ReplayBuffer(Arc<Mutex<Recording>>);

struct Recording {
    source: Body,
    /// A copy, since a slice of the source's buffer could keep far more than `limit` alive.
    data: Vec<u8>,
    reservation: Reservation,
    trailers: Option<HeaderMap>,
    limit: usize,
    /// The body outgrew the limit, found no room or broke, so the recording is gone.
    lost: bool,
    /// The only reader that may take frames from the source.
    reader: u64,
    waker: Option<Waker>,
}

impl ReplayBuffer {
    pub(crate) fn new(source: Body, limit: usize) -> Self {
        let (data, reservation, trailers, waker) = Default::default();
        let recording =
            Recording { source, data, reservation, trailers, limit, lost: false, reader: 0, waker };
        Self(Arc::new(Mutex::new(recording)))
    }

    /// Whether the whole body is recorded, so that a new reader disturbs no earlier one.
    pub(crate) fn is_complete(&self) -> bool {
        let recording = self.0.lock();
        !recording.lost && recording.source.is_end_stream()
    }

    /// The body from its start. An earlier reader that still needs the source fails.
    pub(crate) fn play(&self) -> Option<Body> {
        let mut recording = self.0.lock();
        if recording.lost {
            return None;
        }
        recording.reader += 1;
        let (id, waker) = (recording.reader, recording.waker.take());
        drop(recording);
        if let Some(waker) = waker {
            waker.wake();
        }
        let reader = Reader { buffer: self.clone(), id, position: 0, gave_trailers: false };
        // Unread, a body above the limit can still be sent after a refused connection.
        Some(Body::unread(reader))
    }
}

impl Recording {
    fn record(&mut self, item: &Result<Frame<Bytes>, Error>) {
        let data = item.as_ref().ok().and_then(Frame::data_ref).map_or(&[][..], |data| data);
        let least = (self.data.len() + data.len()) as u64;
        let least = least.saturating_add(self.source.size_hint().lower());
        if self.lost || item.is_err() || least > self.limit as u64 || !self.reserve(least as usize)
        {
            self.lost = true;
            (self.data, self.reservation) = Default::default();
        } else {
            self.data.extend_from_slice(data);
            self.trailers = item.as_ref().ok().and_then(Frame::trailers_ref).cloned();
        }
    }

    /// Makes room for `least` bytes in all, if the total for all calls allows.
    fn reserve(&mut self, least: usize) -> bool {
        if least > self.data.capacity() {
            let capacity = least.max(self.data.capacity() * 2).min(self.limit);
            if !self.reservation.grow_to(capacity, self.limit) {
                return false;
            }
            self.data.reserve_exact(capacity - self.data.len());
        }
        true
    }
}

struct Reader {
    buffer: ReplayBuffer,
    id: u64,
    position: usize,
    gave_trailers: bool,
}

impl Reader {
    fn unread<'a>(&self, recording: &'a Recording) -> &'a [u8] {
        recording.data.get(self.position..).unwrap_or_default()
    }

    fn is_cut_off(&self, recording: &Recording) -> bool {
        self.id != recording.reader && (recording.lost || !recording.source.is_end_stream())
    }
}

impl HttpBody for Reader {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        let mut recording = this.buffer.0.lock();
        if this.is_cut_off(&recording) {
            let error = io::Error::other("a later attempt took over the request body");
            return Poll::Ready(Some(Err(Error::new(error))));
        }
        let unread = this.unread(&recording);
        if let Some(piece) = unread.chunks(PIECE).next() {
            this.position += piece.len();
            return Poll::Ready(Some(Ok(Frame::data(Bytes::copy_from_slice(piece)))));
        }
        let item =
            if let Some(trailers) = recording.trailers.as_ref().filter(|_| !this.gave_trailers) {
                Some(Ok(Frame::trailers(trailers.clone())))
            } else {
                let polled = Pin::new(&mut recording.source).poll_frame(cx);
                if polled.is_pending() {
                    recording.waker = Some(cx.waker().clone());
                }
                ready!(polled).inspect(|item| recording.record(item))
            };
        this.position = recording.data.len();
        this.gave_trailers |= matches!(&item, Some(Ok(frame)) if frame.is_trailers());
        Poll::Ready(item)
    }

    fn is_end_stream(&self) -> bool {
        let recording = self.buffer.0.lock();
        !self.is_cut_off(&recording)
            && self.unread(&recording).is_empty()
            && (self.gave_trailers || recording.trailers.is_none())
            && recording.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let recording = self.buffer.0.lock();
        if self.is_cut_off(&recording) {
            return SizeHint::new();
        }
        hint_after(self.unread(&recording).len(), &recording.source.size_hint())
    }
}
