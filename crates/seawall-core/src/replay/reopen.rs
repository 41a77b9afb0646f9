//! A request body that is opened afresh for each attempt.

use std::{
    fmt, io,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{
    Extensions, HeaderMap, HeaderValue, Request,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE},
    request::Builder,
};
use http_body::{Body as HttpBody, Frame, SizeHint};

use super::ReplayBody;
use crate::{
    body::Body,
    classify::Verdict,
    error::{BoxError, Error},
    util::BoxFuture,
};

/// A request body that is opened afresh for each attempt, so that it is sent again at any size and
/// is never kept in memory.
///
/// With reqwest, give it to `Sending::body`. With reqwest-middleware, give it to `with_extension`.
/// For a tower client, [`request`](Self::request) makes the request:
///
/// ```no_run
/// # use seawall_core::{BoxError, Reopen};
/// # async fn upload() -> Result<(), BoxError> {
/// let request = Reopen::file("disk.img").await?.request(http::Request::put("http://example.com/"))?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Reopen {
    open: Arc<dyn Fn() -> BoxFuture<Result<Body, Error>> + Send + Sync>,
    pub(super) length: Option<u64>,
    pub(super) content_type: Option<HeaderValue>,
}

impl Reopen {
    /// The body that `open` gives, which must have the same bytes each time.
    pub fn new<F, B>(open: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<B, BoxError>> + Send + 'static,
        B: HttpBody<Error: Into<BoxError>> + Send + 'static,
    {
        let open = move || -> BoxFuture<_> {
            let opening = open();
            Box::pin(async move { opening.await.map(Body::new).map_err(Error::new) })
        };
        Self { open: Arc::new(open), length: None, content_type: None }
    }

    /// Sends a `Content-Length`. An attempt whose body has another length fails.
    #[must_use]
    pub fn length(self, length: u64) -> Self {
        Self { length: Some(length), ..self }
    }

    /// Sends a `Content-Type`, unless the request has one.
    #[must_use]
    pub fn content_type(self, content_type: HeaderValue) -> Self {
        Self { content_type: Some(content_type), ..self }
    }

    /// The request that `builder` describes, with this body.
    pub fn request(self, builder: Builder) -> http::Result<Request<Body>> {
        let mut request = builder.body(Body::empty())?;
        self.attach(&mut request);
        Ok(request)
    }

    /// Makes this the body of `request`.
    #[doc(hidden)]
    pub fn attach<B: ReplayBody>(self, request: &mut Request<B>) {
        let headers = request.headers_mut();
        if let Some(length) = self.length {
            let _ = headers.try_insert(CONTENT_LENGTH, length.into());
        }
        if let Some(kind) =
            self.content_type.clone().filter(|_| !headers.contains_key(CONTENT_TYPE))
        {
            let _ = headers.try_insert(CONTENT_TYPE, kind);
        }
        let (framing, open) = (framing(headers), Arc::new(move |alive| self.body(alive)));
        Reopened { open, framing, alive: Weak::new() }.put_in(request);
    }

    /// The body from its start. It is opened when it is first read.
    pub(super) fn body(&self, alive: Arc<()>) -> Body {
        let (state, left) = (State::Unopened(self.clone()), self.length);
        Body::unread(Opened { state, left, last: None, _alive: alive })
    }
}

impl fmt::Debug for Reopen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reopen").field("length", &self.length).finish_non_exhaustive()
    }
}

/// The extension of a request whose body came from a [`Reopen`].
///
/// The body cannot carry this, since other crates' body types hide what they wrap.
#[derive(Clone)]
pub struct Reopened {
    open: Arc<dyn Fn(Arc<()>) -> Body + Send + Sync>,
    /// These tell whether a layer has since transformed the body or replaced it. Opening the source
    /// again would then send other bytes than the first attempt did.
    framing: [Option<HeaderValue>; 2],
    alive: Weak<()>,
}

impl Reopened {
    /// That of a request whose body is still the one that was opened.
    #[inline]
    pub fn of<'a>(extensions: &'a Extensions, headers: &HeaderMap) -> Option<&'a Self> {
        extensions
            .get()
            .filter(|it: &&Self| it.alive.strong_count() > 0 && it.framing == framing(headers))
    }

    /// Has later attempts' bodies pass through `wrap`, for a layer that has wrapped the first so.
    pub fn wrap(extensions: &mut Extensions, wrap: impl Fn(Body) -> Body + Send + Sync + 'static) {
        if let Some(Self { open, .. }) = extensions.get_mut() {
            let inner = open.clone();
            *open = Arc::new(move |alive| wrap(inner(alive)));
        }
    }

    /// Gives `request` a fresh body.
    pub(super) fn put_in<B: ReplayBody>(&self, request: &mut Request<B>) {
        let alive = Arc::new(());
        request.extensions_mut().insert(Self { alive: Arc::downgrade(&alive), ..self.clone() });
        *request.body_mut() = B::rebuild((self.open)(alive));
    }
}

impl fmt::Debug for Reopened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reopened").finish_non_exhaustive()
    }
}

fn framing(headers: &HeaderMap) -> [Option<HeaderValue>; 2] {
    [CONTENT_LENGTH, CONTENT_ENCODING].map(|name| headers.get(name).cloned())
}

struct Opened {
    state: State,
    /// How many more bytes there must be.
    left: Option<u64>,
    /// The bytes that complete the length wait here until the source has ended well. Once they are
    /// sent, the upstream takes the request as whole, whatever follows.
    last: Option<Bytes>,
    _alive: Arc<()>,
}

enum State {
    Unopened(Reopen),
    Opening(BoxFuture<Result<Body, Error>>),
    Open(Body),
    /// With the trailers, until they are read.
    Ended(Option<Frame<Bytes>>),
}

impl Opened {
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        loop {
            self.state = match &mut self.state {
                State::Unopened(source) => State::Opening((source.open)()),
                State::Opening(opening) => State::Open(ready!(opening.as_mut().poll(cx))?),
                State::Open(body) => return Pin::new(body).poll_frame(cx).map(Option::transpose),
                State::Ended(trailers) => return Poll::Ready(Ok(trailers.take())),
            };
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        let wrong =
            || Error::new(io::Error::other("the request body does not have its stated length"));
        loop {
            let frame = ready!(self.poll_source(cx))?;
            let Some(left) = &mut self.left else { return Poll::Ready(Ok(frame)) };
            match frame.as_ref().and_then(Frame::data_ref) {
                Some(data) => {
                    *left = left.checked_sub(data.len() as u64).ok_or_else(wrong)?;
                    if *left > 0 {
                        return Poll::Ready(Ok(frame));
                    }
                    self.last.get_or_insert_with(|| data.clone());
                }
                None if *left > 0 => return Poll::Ready(Err(wrong())),
                None => {
                    let Some(last) = self.last.take() else { return Poll::Ready(Ok(frame)) };
                    self.state = State::Ended(frame);
                    return Poll::Ready(Ok(Some(Frame::data(last))));
                }
            }
        }
    }
}

impl HttpBody for Opened {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        // A source that fails says nothing about the upstream.
        let polled = self.get_mut().poll_next(cx).map_err(|it| it.with_verdict(Verdict::IGNORE));
        polled.map(Result::transpose)
    }

    fn is_end_stream(&self) -> bool {
        match &self.state {
            State::Open(body) => body.is_end_stream() && self.size_hint().lower() == 0,
            state => matches!(state, State::Ended(None)),
        }
    }

    fn size_hint(&self) -> SizeHint {
        let held = self.last.as_ref().map_or(0, Bytes::len) as u64;
        self.left.map(|left| SizeHint::with_exact(left + held)).unwrap_or_default()
    }
}
