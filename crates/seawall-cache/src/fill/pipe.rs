//! The buffer between the task that stores a body and the caller that reads it.

use std::{
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use seawall_core::{__private::sync::Mutex, Body, Error};
use tokio::sync::oneshot;

use crate::quota::Claim;

/// The most that the caller copies out of the buffer at a time.
const CHUNK: usize = 32 * 1024;

pub(super) type FrameResult = Result<Frame<Bytes>, Error>;

#[derive(Default)]
pub(super) struct Pipe {
    pub(super) buffer: Vec<u8>,
    /// Counts the buffer against the capacity while it grows.
    pub(super) claim: Option<Claim>,
    /// The buffer, once it is complete.
    pub(super) whole: Bytes,
    /// What follows the buffer, once the task is done: an item that it read, and the unread rest.
    pub(super) rest: Option<(Option<FrameResult>, Body)>,
    pub(super) reader: Option<Waker>,
}

/// The body that the caller gets.
pub(super) struct Reader {
    pipe: Arc<Mutex<Pipe>>,
    read: usize,
    left_to_read: Option<u64>,
    rest: Option<Body>,
    /// Dropping this tells the task that the caller has left.
    _present: oneshot::Sender<()>,
}

impl Reader {
    pub(super) fn new(
        pipe: Arc<Mutex<Pipe>>,
        len: Option<u64>,
        present: oneshot::Sender<()>,
    ) -> Self {
        Self { pipe, read: 0, left_to_read: len, rest: None, _present: present }
    }

    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Option<FrameResult>> {
        if let Some(rest) = &mut self.rest {
            return Pin::new(rest).poll_frame(cx);
        }
        let waker = cx.waker().clone();
        let mut pipe = self.pipe.lock();
        let data = match pipe.buffer.get(self.read..) {
            Some(unread @ [_, ..]) => Bytes::copy_from_slice(&unread[..unread.len().min(CHUNK)]),
            _ if pipe.rest.is_none() => {
                let earlier = pipe.reader.replace(waker);
                drop((pipe, earlier));
                return Poll::Pending;
            }
            _ => pipe.whole.slice(self.read.min(pipe.whole.len())..),
        };
        if !data.is_empty() {
            self.read += data.len();
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        let done = mem::take(&mut *pipe);
        drop(pipe);
        let (item, rest) = done.rest.unwrap_or_default();
        self.rest = Some(rest);
        Poll::Ready(item)
    }
}

impl HttpBody for Reader {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<FrameResult>> {
        let polled = self.poll_item(cx);
        if let (Poll::Ready(Some(Ok(frame))), Some(left)) = (&polled, &mut self.left_to_read) {
            *left = left.saturating_sub(frame.data_ref().map_or(0, Bytes::len) as u64);
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.rest.as_ref().map(Body::is_end_stream).unwrap_or_else(|| {
            let pipe = self.pipe.lock();
            matches!(pipe.rest, Some((None, _))) && self.read == pipe.whole.len()
        })
    }

    fn size_hint(&self) -> SizeHint {
        self.left_to_read.map(SizeHint::with_exact).unwrap_or_default()
    }
}
