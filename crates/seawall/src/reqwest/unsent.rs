//! Tells a request that never left from one that was processed and redirected to a dead host.
//!
//! reqwest gives the same error for both, and resending the second would repeat a write. So a
//! connection failure proves nothing unless the request's body shows that no server has had it.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderValue, header::CONTENT_LENGTH};
use http_body::{Body, Frame, SizeHint};
use seawall_core::{Error, Resend, Verdict};

/// `None` where nothing could be planted.
pub(super) struct Evidence(Option<Arc<Signs>>);

#[derive(Default)]
struct Signs {
    may_be_sent: AtomicBool,
    header_dropped: AtomicBool,
}

impl Evidence {
    /// With `is_direct`, no middleware follows that could want the body as bytes or change its length.
    pub(super) fn plant(request: &mut reqwest::Request, is_direct: bool) -> Self {
        if request.method().is_idempotent() {
            return Self(None);
        }
        let signs = Arc::new(Signs::default());
        let length = request.body().map_or(Some(0), |body| body.as_bytes().map(<[u8]>::len));
        match length {
            Some(0) if !is_direct => return Self(None),
            Some(0) | None => {
                let body = request.body_mut().take().unwrap_or_default();
                *request.body_mut() =
                    Some(reqwest::Body::wrap(Watched { body, signs: signs.clone() }));
            }
            // Bytes must stay bytes, or reqwest would not follow a 307. reqwest keeps them, and the
            // headers, to the end, and then drops the headers first. A 301, 302 or 303 drops the body early.
            Some(length) => {
                if is_direct && request.headers().is_empty() {
                    request.headers_mut().insert(CONTENT_LENGTH, length.into());
                }
                let Some(header) = request.headers_mut().values_mut().next() else {
                    return Self(None);
                };
                let owner = Bytes::from_owner(Header(header.clone(), signs.clone()));
                let Ok(mut planted) = HeaderValue::from_maybe_shared(owner) else {
                    return Self(None);
                };
                planted.set_sensitive(header.is_sensitive());
                *header = planted;
                let body =
                    request.body_mut().take().map(seawall_core::Body::new).unwrap_or_default();
                let bytes = body.as_bytes().cloned().unwrap_or_default();
                *request.body_mut() = Some(Bytes::from_owner(Payload(bytes, signs.clone())).into());
            }
        }
        Self(Some(signs))
    }

    /// Withdraws `error`'s claim that the request was not processed, unless the evidence bears it out.
    pub(super) fn weigh(self, error: Error) -> Error {
        let is_unsent = self.0.is_some_and(|signs| !signs.may_be_sent.load(SeqCst));
        match error.verdict() {
            verdict if verdict.resend == Resend::Always && !is_unsent => {
                error.with_verdict(Verdict::new(verdict.health, Resend::IfIdempotent))
            }
            _ => error,
        }
    }
}

struct Header(HeaderValue, Arc<Signs>);
struct Payload(Bytes, Arc<Signs>);

impl AsRef<[u8]> for Header {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl AsRef<[u8]> for Payload {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Header {
    fn drop(&mut self) {
        self.1.header_dropped.store(true, SeqCst);
    }
}

impl Drop for Payload {
    fn drop(&mut self) {
        self.1.may_be_sent.store(!self.1.header_dropped.load(SeqCst), SeqCst);
    }
}

/// hyper asks a body whether it has ended only when it has a connection to write it to.
struct Watched {
    body: reqwest::Body,
    signs: Arc<Signs>,
}

impl Body for Watched {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        self.signs.may_be_sent.store(true, SeqCst);
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.signs.may_be_sent.store(true, SeqCst);
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
