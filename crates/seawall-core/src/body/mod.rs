//! The one body type that every layer answers with, and what travels in it.

mod ahead;
mod stream;

use std::{
    collections::VecDeque,
    fmt, mem,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::Full;

pub use self::stream::{End, Watcher};
use self::{
    ahead::Ahead,
    stream::{Item, Stream},
};
use crate::{
    error::{BoxError, Error},
    util::cast,
};

/// The largest body in memory that counts as ended before anyone has read it.
const SETTLED: usize = 64 * 1024;

/// An HTTP body: bytes in memory, or a stream that carries permits and timers until it ends.
///
/// Wrapping a `Body` again gives the same `Body`, so the type is the same under any stack of layers.
pub struct Body(Kind);

enum Kind {
    Whole(Bytes),
    Stream(Box<Stream>),
}

impl Body {
    /// Wraps any body.
    #[inline]
    pub fn new<B>(body: B) -> Self
    where
        B: HttpBody<Error: Into<BoxError>> + Send + 'static,
    {
        match cast::<Self, _>(body).map_err(cast::<Full<Bytes>, _>) {
            Ok(body) => body,
            Err(Ok(mut full)) => {
                let polled =
                    Pin::new(&mut full).poll_frame(&mut Context::from_waker(Waker::noop()));
                match polled {
                    Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default().into(),
                    _ => Self::empty(),
                }
            }
            Err(Err(body)) if body.is_end_stream() => Self::empty(),
            Err(Err(body)) => Stream::open(body),
        }
    }

    /// As [`new`](Self::new), but reads nothing ahead from `body`.
    pub(crate) fn unread(
        body: impl HttpBody<Data = Bytes, Error = Error> + Send + 'static,
    ) -> Self {
        Self(Kind::Stream(Box::new(Stream::unread(Box::pin(body)))))
    }

    /// The bytes if they are all in memory, and otherwise none.
    #[inline]
    pub(crate) fn into_bytes(self) -> Bytes {
        match self.0 {
            Kind::Whole(bytes) => bytes,
            Kind::Stream(_) => Bytes::new(),
        }
    }

    /// A body with nothing in it.
    pub const fn empty() -> Self {
        Self(Kind::Whole(Bytes::new()))
    }

    /// A body that fails with `error` when it is read.
    pub fn failing(error: Error) -> Self {
        Self(Kind::Stream(Box::new(Stream::holding(Err(error)))))
    }

    /// The bytes, if they are all in memory and nothing travels with them.
    #[inline]
    pub fn as_bytes(&self) -> Option<&Bytes> {
        match &self.0 {
            Kind::Whole(bytes) => Some(bytes),
            Kind::Stream(_) => None,
        }
    }

    /// Whether the body is all in memory and at most 64 KiB. Such a body has ended as far as
    /// permits and verdicts go, so it needs no [`Watcher`].
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.as_bytes().is_some_and(|bytes| bytes.len() <= SETTLED)
    }

    /// Whether every frame is in memory, so that the body cannot break.
    #[inline]
    pub(crate) fn is_in_memory(&self) -> bool {
        match &self.0 {
            Kind::Whole(_) => true,
            Kind::Stream(stream) => stream.is_in_memory(),
        }
    }

    /// Undoes the reading of `items`. `is_sized` says whether the size was exact before that, and
    /// `room` is kept until they have been read again.
    pub(crate) fn put_back(
        &mut self,
        mut items: VecDeque<Item>,
        is_sized: bool,
        room: impl Send + Sync + 'static,
    ) {
        if items.is_empty() {
            return;
        }
        if let (1, Some(Ok(frame))) = (items.len(), items.front_mut())
            && let Some(data) = frame.data_mut().filter(|data| data.len() <= SETTLED)
            && self.is_end_stream()
        {
            *self = mem::take(data).into();
            return;
        }
        let mut stream = match mem::take(self).0 {
            Kind::Stream(stream) if !stream.has_read_ahead() => stream,
            other => Box::new(Stream::unread(Box::pin(Self(other)))),
        };
        stream.put_back(Ahead { items, seen_by: 0, is_sized, _room: Box::new(room) });
        self.0 = Kind::Stream(stream);
    }

    /// Says whether the reader will make up for a break. The watchers so far then hear only that the
    /// reader left, so that the break does not count against the upstream.
    #[inline]
    pub(crate) fn excuse_breaking(&mut self, is_excused: bool) {
        if let Kind::Stream(stream) = &mut self.0 {
            stream.is_excused = is_excused;
        }
    }

    /// Ends the body as if it had broken with `error`.
    pub(crate) fn abandon(self, error: &Error) {
        if let Kind::Stream(mut stream) = self.0 {
            stream.fail(error);
        }
    }

    /// Has `watcher` travel with the body until it ends, fails or is dropped.
    pub fn watch(&mut self, watcher: impl Watcher) {
        let watcher = Box::new(watcher);
        match &mut self.0 {
            Kind::Stream(stream) => stream.watch(watcher),
            Kind::Whole(bytes) if bytes.is_empty() => watcher.end(End::Complete),
            Kind::Whole(bytes) => {
                let mut stream = Stream::holding(Ok(Frame::data(mem::take(bytes))));
                stream.watch(watcher);
                self.0 = Kind::Stream(Box::new(stream));
            }
        }
    }
}

impl HttpBody for Body {
    type Data = Bytes;
    type Error = Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match &mut self.get_mut().0 {
            Kind::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Kind::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(mem::take(bytes))))),
            Kind::Stream(stream) => stream.poll_frame(cx),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole(bytes) => bytes.is_empty(),
            Kind::Stream(stream) => stream.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Kind::Stream(stream) => stream.size_hint(),
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::empty()
    }
}

macro_rules! from_bytes {
    ($($source:ty),*) => {$(
        impl From<$source> for Body {
            #[inline]
            fn from(bytes: $source) -> Self {
                Self(Kind::Whole(bytes.into()))
            }
        }
    )*};
}

from_bytes!(Bytes, Vec<u8>, String, &'static str, &'static [u8]);

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("len", &self.size_hint().exact()).finish_non_exhaustive()
    }
}

/// `hint`, with `len` more bytes in front.
pub(crate) fn hint_after(len: usize, hint: &SizeHint) -> SizeHint {
    let mut sum = SizeHint::new();
    sum.set_lower(hint.lower().saturating_add(len as u64));
    if let Some(upper) = hint.upper() {
        sum.set_upper(upper.saturating_add(len as u64));
    }
    sum
}
