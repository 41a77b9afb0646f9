//! Tells a request that never left from one that was processed and redirected to a dead host.
//!
//! reqwest gives the same error for both, and resending the second would repeat a write. But it keeps
//! a request's body and `Content-Length` until its future is dropped, unless a 301, 302 or 303 makes
//! it let go of them. So a connection failure is proof only if one of those was kept to the end.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    thread::{self, ThreadId},
};

use bytes::Bytes;
use http::{HeaderValue, header::CONTENT_LENGTH};
use http_body::{Body, Frame, SizeHint};
use seawall_core::{__private::sync::Mutex, BoxError, Error, Resend};

/// What was planted in a request. By default, nothing, which proves nothing.
#[derive(Default)]
pub(super) struct Evidence {
    signs: Option<Arc<Mutex<Signs>>>,
    is_direct: bool,
}

#[derive(Default)]
struct Signs {
    /// The thread that is polling the request's future. A drop elsewhere is hyper's, after sending.
    poller: Option<ThreadId>,
    /// The future is being dropped in this poll.
    is_ending: bool,
    is_unsent: bool,
}

impl Evidence {
    /// With `is_direct`, the future is reqwest's own, and no middleware can change the body's length.
    pub(super) fn plant(request: &mut reqwest::Request, is_direct: bool) -> Self {
        if request.method().is_idempotent() {
            return Self::default();
        }
        let signs = Arc::<Mutex<Signs>>::default();
        let kept = |signs: &mut Signs| signs.is_unsent = signs.is_ending;
        match request.body().map_or(Some(0), |body| body.as_bytes().map(<[u8]>::len)) {
            None => {
                signs.lock().is_unsent = true;
                let body = request.body_mut().take().unwrap_or_default();
                *request.body_mut() =
                    Some(reqwest::Body::wrap(Watched { body, signs: signs.clone() }));
            }
            Some(length) if is_direct => {
                mark(
                    request.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into()),
                    &signs,
                    kept,
                );
            }
            Some(0) => return Self::default(),
            // Middleware drops reqwest's future out of sight. That drops the headers and then the
            // body, whereas a redirect drops the body first.
            Some(_) => {
                let Some(header) = request.headers_mut().values_mut().next() else {
                    return Self::default();
                };
                mark(header, &signs, |signs| signs.is_ending = true);
                let body =
                    request.body_mut().take().map(seawall_core::Body::new).unwrap_or_default();
                let bytes = body.as_bytes().cloned().unwrap_or_default();
                *request.body_mut() =
                    Some(Bytes::from_owner(Marked(bytes, signs.clone(), kept)).into());
            }
        }
        Self { signs: Some(signs), is_direct }
    }

    /// Polls `reply`, and withdraws its error's claim that the request was not processed unless
    /// the evidence bears it out.
    #[inline]
    pub(super) fn weigh<T, E: Into<BoxError> + 'static>(
        &self,
        mut reply: Pin<&mut Option<impl Future<Output = Result<T, E>>>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, Error>> {
        self.note(|signs| (signs.poller, signs.is_ending) = (Some(thread::current().id()), false));
        let polled = reply.as_mut().as_pin_mut().map_or(Poll::Pending, |reply| reply.poll(cx));
        if polled.is_ready() {
            self.note(|signs| signs.is_ending = self.is_direct);
            reply.set(None);
        }
        self.note(|signs| signs.poller = None);
        polled.map_err(Error::new).map_err(|error| match error.verdict() {
            verdict if verdict.resend != Resend::Always => error,
            _ if self.note(|signs| signs.is_unsent) == Some(true) => error.secondhand(false),
            verdict => error.with_verdict(verdict.unproven()),
        })
    }

    fn note<T>(&self, work: impl FnOnce(&mut Signs) -> T) -> Option<T> {
        self.signs.as_ref().map(|signs| work(&mut signs.lock()))
    }
}

fn mark(header: &mut HeaderValue, signs: &Arc<Mutex<Signs>>, on_drop: fn(&mut Signs)) {
    let bytes = Bytes::from_owner(Marked(header.clone(), signs.clone(), on_drop));
    if let Ok(mut marked) = HeaderValue::from_maybe_shared(bytes) {
        marked.set_sensitive(header.is_sensitive());
        *header = marked;
    }
}

/// Bytes that leave a sign if their last clone is dropped during a poll of the request's future.
struct Marked<T>(T, Arc<Mutex<Signs>>, fn(&mut Signs));

impl<T: AsRef<[u8]>> AsRef<[u8]> for Marked<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl<T> Drop for Marked<T> {
    fn drop(&mut self) {
        let mut signs = self.1.lock();
        if signs.poller == Some(thread::current().id()) {
            (self.2)(&mut signs);
        }
    }
}

/// A stream. hyper asks a body whether it has ended only when it has a connection to write it to.
struct Watched {
    body: reqwest::Body,
    signs: Arc<Mutex<Signs>>,
}

impl Body for Watched {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        self.signs.lock().is_unsent = false;
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.signs.lock().is_unsent = false;
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
