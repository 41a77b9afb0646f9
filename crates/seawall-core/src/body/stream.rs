use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::{Buf, Bytes};
use http_body::{Body as HttpBody, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::{Body, Kind, ahead::Ahead, hint_after};
use crate::{
    error::{BoxError, Error},
    util::sync::Mutex,
};

/// Something that travels with a [`Body`]: a permit, a timer, a verdict not yet given.
pub trait Watcher: Send + Sync + 'static {
    /// Sees each frame before the reader does. An error takes the frame's place and ends the body.
    fn frame(&mut self, _frame: &Frame<Bytes>) -> Result<(), Error> {
        Ok(())
    }

    /// Polled while the reader waits for a frame. An error ends the body.
    fn poll_interrupt(&mut self, _cx: &mut Context<'_>) -> Poll<Error> {
        Poll::Pending
    }

    /// Called once, however the body ends.
    fn end(self: Box<Self>, end: End<'_>);
}

/// How a body ended.
#[derive(Clone, Copy, Debug)]
pub enum End<'a> {
    /// Every frame reached the reader.
    Complete,
    /// It broke, or a watcher interrupted it.
    Failed(&'a Error),
    /// The reader left early.
    Dropped,
}

type Source = Pin<Box<dyn HttpBody<Data = Bytes, Error = Error> + Send>>;
pub(super) type Item = Result<Frame<Bytes>, Error>;

pub(super) struct Stream {
    ahead: Option<Box<Ahead>>,
    first: Option<Item>,
    /// The mutex only makes the body `Sync`, as reqwest needs.
    source: Option<Mutex<Source>>,
    watchers: Vec<Box<dyn Watcher>>,
    pub(super) is_excused: bool,
}

impl Stream {
    fn new(first: Option<Item>, source: Option<Mutex<Source>>) -> Self {
        Self { ahead: None, first, source, watchers: Vec::new(), is_excused: false }
    }

    pub(super) fn open<B>(body: B) -> Body
    where
        B: HttpBody<Error: Into<BoxError>> + Send + 'static,
    {
        // These are boxes already, so they can be peeked at before they are given another.
        #[cfg(any(feature = "axum", feature = "reqwest"))]
        macro_rules! unboxed {
            ($body:ident as $known:ty) => {
                match crate::util::cast::<$known, _>($body) {
                    Ok(body) => return Self::peek(Foreign { body }, |source| Box::pin(source)),
                    Err(other) => other,
                }
            };
        }
        #[cfg(feature = "axum")]
        let body = unboxed!(body as axum::body::Body);
        #[cfg(feature = "reqwest")]
        let body = unboxed!(body as reqwest::Body);
        Self::peek(Box::pin(Foreign { body }), |source| source)
    }

    /// Most bodies of a known size are bytes in a box. Finding that out spares them the watchers.
    fn peek<S>(mut source: S, boxed: impl FnOnce(S) -> Source) -> Body
    where
        S: HttpBody<Data = Bytes, Error = Error> + Unpin,
    {
        let mut first = None;
        let mut ended = false;
        if source.size_hint().exact().is_some()
            && let Poll::Ready(item) =
                Pin::new(&mut source).poll_frame(&mut Context::from_waker(Waker::noop()))
        {
            ended = !matches!(item, Some(Ok(_))) || source.is_end_stream();
            first = item;
        }
        match first {
            None if ended => Body::empty(),
            Some(Ok(frame)) if ended && frame.is_data() => {
                frame.into_data().unwrap_or_default().into()
            }
            first => {
                let source = (!ended).then(|| Mutex::new(boxed(source)));
                Body(Kind::Stream(Box::new(Self::new(first, source))))
            }
        }
    }

    pub(super) fn unread(source: Source) -> Self {
        Self::new(None, Some(Mutex::new(source)))
    }

    pub(super) fn holding(only: Item) -> Self {
        Self::new(Some(only), None)
    }

    pub(super) fn watch(&mut self, watcher: Box<dyn Watcher>) {
        if self.ahead.is_none() && self.first.is_none() && self.has_source_ended() {
            watcher.end(End::Complete);
        } else {
            self.watchers.push(watcher);
        }
    }

    pub(super) fn has_read_ahead(&self) -> bool {
        self.ahead.is_some()
    }

    pub(super) fn put_back(&mut self, ahead: Ahead) {
        self.ahead = Some(Box::new(Ahead { seen_by: self.watchers.len(), ..ahead }));
    }

    pub(super) fn is_in_memory(&self) -> bool {
        let last = self.ahead.as_ref().and_then(|ahead| ahead.items.back());
        self.source.is_none() && self.first.iter().chain(last).all(Result::is_ok)
    }

    /// The next item that has been read already.
    fn take_read(&mut self) -> Option<Item> {
        let Some(ahead) = &mut self.ahead else { return self.first.take() };
        let next = ahead.items.pop_front();
        self.ahead.take_if(|ahead| ahead.items.is_empty());
        next
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        let seen_by = self.ahead.as_ref().map_or(0, |ahead| ahead.seen_by);
        let mut polled = match &mut self.source {
            Some(source) if self.ahead.is_none() && self.first.is_none() => {
                source.get_mut().as_mut().poll_frame(cx)
            }
            _ => Poll::Ready(self.take_read()),
        };
        for watcher in self.watchers.iter_mut().skip(seen_by) {
            let error = match &polled {
                Poll::Ready(Some(Ok(frame))) if let Err(error) = watcher.frame(frame) => error,
                Poll::Pending if let Poll::Ready(error) = watcher.poll_interrupt(cx) => error,
                _ => continue,
            };
            polled = Poll::Ready(Some(Err(error)));
        }
        let Poll::Ready(item) = &polled else { return Poll::Pending };
        match item {
            Some(Err(error)) => self.fail(error),
            Some(Ok(_)) if self.ahead.is_some() => {}
            None => self.end(End::Complete),
            // hyper reads no further than the last frame, so the end must be seen here.
            Some(Ok(_)) if self.has_source_ended() => self.end(End::Complete),
            Some(Ok(frame)) if frame.is_trailers() => self.tell(End::Complete),
            Some(Ok(_)) => {}
        }
        polled
    }

    /// This needs no lock, unlike [`is_end_stream`](Self::is_end_stream).
    fn has_source_ended(&mut self) -> bool {
        self.source.as_mut().is_none_or(|source| source.get_mut().is_end_stream())
    }

    pub(super) fn fail(&mut self, error: &Error) {
        self.end(if self.is_excused { End::Dropped } else { End::Failed(error) });
    }

    fn end(&mut self, end: End<'_>) {
        (self.ahead, self.source) = (None, None);
        self.tell(end);
    }

    fn tell(&mut self, end: End<'_>) {
        for watcher in self.watchers.drain(..) {
            watcher.end(end);
        }
    }

    pub(super) fn is_end_stream(&self) -> bool {
        self.ahead.is_none()
            && self.first.is_none()
            && self.source.as_ref().is_none_or(|source| source.lock().is_end_stream())
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        let rest = match &self.source {
            Some(source) => source.lock().size_hint(),
            None => SizeHint::with_exact(0),
        };
        match &self.first {
            Some(Ok(frame)) => hint_after(frame.data_ref().map_or(0, Bytes::len), &rest),
            // A length of zero would let a broken body pass for an empty one.
            Some(Err(_)) => SizeHint::new(),
            None => self.ahead.as_ref().map(|ahead| ahead.size_hint(&rest)).unwrap_or(rest),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.end(End::Dropped);
    }
}

pin_project! {
    /// Any body, with our types of data and error. `BodyExt::map_frame` would lose its size.
    struct Foreign<B> {
        #[pin]
        body: B,
    }
}

impl<B: HttpBody<Error: Into<BoxError> + 'static>> HttpBody for Foreign<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        let to_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
        self.project()
            .body
            .poll_frame(cx)
            .map_ok(|frame| frame.map_data(to_bytes))
            .map_err(Error::new)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
