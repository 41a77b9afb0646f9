//! Carries a request body of a library's own type through the layers.
//!
//! Such a type can be built from bytes, but not from a stream. So a body either goes through the
//! layers as its content and is built anew for each attempt, or goes round them and is sent once.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Extensions, Request};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::{BodyExt, Limited};
use seawall_core::{
    __private::{TransportTimeout, sync::Mutex},
    Body, BoxError, Error, Overrides, Verdict,
};

/// The longest body that is gathered in memory to be built anew.
const MOST_GATHERED: usize = 16 << 20;

/// Makes the library's body for each attempt of one call.
pub(super) enum Rebuilder<B> {
    FromContent,
    /// The body itself, until the first attempt takes it.
    Original(Arc<Mutex<Option<B>>>),
}

impl<B: From<Bytes>> Rebuilder<B> {
    /// Gives the request that the layers see, and the way back from it.
    pub(super) fn take_from(request: Request<B>) -> (Request<Body>, Self)
    where
        B: HttpBody<Error: Into<BoxError>> + Send + 'static,
    {
        let size = request.body().size_hint();
        let is_short = size.upper().is_some_and(|upper| upper <= MOST_GATHERED as u64);
        if is_short || request.body().is_end_stream() {
            return (request.map(Body::new), Self::FromContent);
        }
        let (mut head, body) = request.into_parts();
        head.extensions.get_or_insert_default::<Overrides>().retry = Some(false);
        allow_for_unseen_upload(&mut head.extensions, &size);
        let withheld = Body::new(Withheld { least: size.lower() });
        (Request::from_parts(head, withheld), Self::Original(Arc::new(Mutex::new(Some(body)))))
    }

    /// The body for an attempt that the layers have given `content`.
    pub(super) async fn rebuild(self, content: Body) -> Result<B, Error> {
        if let Self::Original(original) = self {
            return original.lock().take().ok_or_else(sent_once);
        }
        let gathered =
            Limited::new(content, MOST_GATHERED).collect().await.map_err(callers_fault)?;
        match gathered.trailers() {
            Some(_) => Err(callers_fault("a request's trailers cannot pass through `for_library`")),
            None => Ok(gathered.to_bytes().into()),
        }
    }
}

impl<B> Clone for Rebuilder<B> {
    fn clone(&self) -> Self {
        match self {
            Self::FromContent => Self::FromContent,
            Self::Original(original) => Self::Original(original.clone()),
        }
    }
}

/// Keeps a preset's timeout from taking an upload that goes round the layers for silence. It gets
/// what `standard` gives a body in memory: 30 s, and that again for each MiB.
pub(super) fn allow_for_unseen_upload(extensions: &mut Extensions, size: &SizeHint) {
    const UNKNOWN_LENGTH_SECS: u64 = 60 * 60;
    let seconds = size.upper().map_or(UNKNOWN_LENGTH_SECS, |bytes| 30 * (1 + (bytes >> 20)));
    extensions.get_or_insert(TransportTimeout(Duration::from_secs(seconds)));
}

fn callers_fault(error: impl Into<BoxError> + 'static) -> Error {
    Error::new(error).with_verdict(Verdict::IGNORE)
}

fn sent_once() -> Error {
    callers_fault("the request body is a stream of the library's own type, and is sent only once")
}

/// What the layers have in place of a body that goes round them. A fallback that reads it fails,
/// where an empty body would have it send a request without its content.
struct Withheld {
    least: u64,
}

impl HttpBody for Withheld {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Poll::Ready(Some(Err(sent_once())))
    }

    /// Lets `max_request_size` refuse it.
    fn size_hint(&self) -> SizeHint {
        let mut size = SizeHint::new();
        size.set_lower(self.least);
        size
    }
}
