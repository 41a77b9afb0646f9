//! Keeps a request, so that it can be sent again.

mod body;
mod buffer;
mod file;
mod head;
mod multipart;
mod quota;
mod reopen;
mod upload;

use std::{cell::RefCell, fmt};

use bytes::Bytes;
use http::{Extensions, Method, Version};

pub(crate) use self::quota::Reservation;
pub use self::{body::ReplayBody, upload::Upload};
use self::{buffer::ReplayBuffer, head::SavedHead};
pub use self::{
    multipart::Multipart,
    reopen::{Reopen, Reopened},
};
use crate::{
    body::Body,
    error::Error,
    request::{Call, Plain},
    util::OriginId,
};

/// A request that can be made again after the inner service has consumed it.
pub trait Replay: Call {
    /// What is kept while the first attempt runs.
    type Saved: Send + Sync + 'static;

    /// Keeps what is needed to make the request again, with up to `limit` bytes of a streaming body.
    fn save(&mut self, limit: usize) -> Self::Saved;

    /// The request again, or `None` if its body outgrew the limit or broke. An earlier attempt that
    /// is still uploading a stream is cut off.
    fn restore(saved: &Self::Saved) -> Option<Self>;

    /// The request again in any case. A body that is lost fails when it is read.
    fn restore_head(saved: &Self::Saved) -> Self;

    /// Whether [`restore`](Self::restore) would succeed and disturb no attempt in progress.
    fn is_complete(_saved: &Self::Saved) -> bool {
        true
    }

    /// The body, if the request came with it in memory.
    fn body(_saved: &Self::Saved) -> Option<Bytes> {
        None
    }

    /// The method, if this is an HTTP request.
    fn method(_saved: &Self::Saved) -> Option<&Method> {
        None
    }

    /// The origin that the request is for, which events name.
    fn origin(_saved: &Self::Saved) -> OriginId {
        OriginId::NONE
    }
}

impl<T: Clone + Send + Sync + 'static> Replay for Plain<T> {
    type Saved = Self;

    fn save(&mut self, _limit: usize) -> Self {
        self.clone()
    }

    fn restore(saved: &Self) -> Option<Self> {
        Some(saved.clone())
    }

    fn restore_head(saved: &Self) -> Self {
        saved.clone()
    }
}

/// Spare records kept by each thread, and the most text that a spare may hold.
const SPARES: usize = 256;
const SPARE_BYTES: usize = 16 * 1024;

thread_local! {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    static SPARE: RefCell<Vec<Box<Record>>> = const { RefCell::new(Vec::new()) };
}

/// An HTTP request, kept for another attempt.
///
/// Few calls need one, so this is a copy into reused buffers, which costs less than a clone.
pub struct SavedRequest(Option<Box<Record>>);

#[derive(Default)]
struct Record {
    method: Method,
    version: Version,
    extensions: Extensions,
    head: SavedHead,
    bytes: Bytes,
    buffer: Option<ReplayBuffer>,
    /// Whether each attempt opens the body afresh, so that none of it is kept.
    is_reopened: bool,
}

impl Record {
    fn request<B: ReplayBody>(&self, body: Body) -> Option<http::Request<B>> {
        let (uri, headers) = self.head.read()?;
        let mut request = http::Request::new(B::rebuild(body));
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = uri;
        *request.version_mut() = self.version;
        *request.headers_mut() = headers;
        *request.extensions_mut() = self.extensions.clone();
        if let Some(source) = self.extensions.get::<Reopened>().filter(|_| self.is_reopened) {
            source.put_in(&mut request);
        }
        Some(request)
    }

    fn keep<B: ReplayBody>(&mut self, original: &mut B, limit: usize) {
        let mut body = original.take();
        match body.as_bytes() {
            Some(bytes) => self.bytes = bytes.clone(),
            None => {
                body = self.buffer.insert(ReplayBuffer::new(body, limit)).play().unwrap_or_default()
            }
        }
        *original = B::rebuild(body);
    }

    fn body(&self) -> Option<Body> {
        self.buffer.as_ref().map_or_else(|| Some(self.bytes.clone().into()), ReplayBuffer::play)
    }
}

impl SavedRequest {
    fn record(&self) -> &Record {
        self.0.as_ref().expect("the record is taken only on drop")
    }
}

impl<B: ReplayBody> Replay for http::Request<B> {
    type Saved = SavedRequest;

    #[inline]
    fn save(&mut self, limit: usize) -> SavedRequest {
        let mut record =
            SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        record.head.write(self.uri(), self.headers());
        record.method = self.method().clone();
        record.version = self.version();
        if !self.extensions().is_empty() {
            record.extensions = self.extensions().clone();
            record.is_reopened = Reopened::of(self.extensions(), self.headers()).is_some();
        }
        if !record.is_reopened && !self.body().is_empty() {
            record.keep(self.body_mut(), limit);
        }
        SavedRequest(Some(record))
    }

    fn restore(saved: &SavedRequest) -> Option<Self> {
        saved.record().request(saved.record().body()?)
    }

    fn restore_head(saved: &SavedRequest) -> Self {
        let lost =
            || Body::failing(Error::new("the request body was sent and was too large to keep"));
        let request = saved.record().request(saved.record().body().unwrap_or_else(lost));
        request.unwrap_or_else(|| Self::new(B::rebuild(lost())))
    }

    fn is_complete(saved: &SavedRequest) -> bool {
        saved.record().buffer.as_ref().is_none_or(ReplayBuffer::is_complete)
    }

    fn body(saved: &SavedRequest) -> Option<Bytes> {
        let record = saved.record();
        (record.buffer.is_none() && !record.is_reopened).then(|| record.bytes.clone())
    }

    fn method(saved: &SavedRequest) -> Option<&Method> {
        Some(&saved.record().method)
    }

    fn origin(saved: &SavedRequest) -> OriginId {
        let Record { head, extensions, .. } = saved.record();
        let mut request = http::Request::new(());
        *request.uri_mut() = head.read().map(|(uri, _)| uri).unwrap_or_default();
        request.extensions_mut().clone_from(extensions);
        OriginId::of(&request)
    }
}

impl Drop for SavedRequest {
    fn drop(&mut self) {
        let Some(mut record) = self.0.take() else { return };
        // These can keep a connection's buffers alive.
        record.extensions = Extensions::new();
        record.bytes = Bytes::new();
        (record.buffer, record.is_reopened) = (None, false);
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < SPARES && record.head.capacity() <= SPARE_BYTES {
                spare.push(record);
            }
        });
    }
}

impl fmt::Debug for SavedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedRequest").finish_non_exhaustive()
    }
}
