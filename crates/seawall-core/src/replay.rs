use std::{cell::RefCell, fmt};

use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method, Uri, Version};

use crate::{Body, Call, Error, Plain, ReplayBody, body::tape::Tape};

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

/// Spare records kept by each thread, and the most header bytes that a spare may hold.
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

// No header's name has either of these in it, and no value has a line feed.
const PLAIN: u8 = b':';
const SENSITIVE: u8 = b';';

#[derive(Default)]
struct Record {
    method: Method,
    uri: Uri,
    version: Version,
    extensions: Extensions,
    /// A line for each header: its name, [`PLAIN`] or [`SENSITIVE`], and its value.
    headers: Vec<u8>,
    bytes: Bytes,
    tape: Option<Tape>,
}

impl Record {
    /// With many calls in flight most records are new, and growing would leave them half empty.
    #[cold]
    fn sized_for(headers: &HeaderMap) -> Box<Self> {
        let len = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 2).sum();
        Box::new(Self { headers: Vec::with_capacity(len), ..Self::default() })
    }

    fn headers(&self) -> HeaderMap {
        let text = Bytes::copy_from_slice(&self.headers);
        let header = |line: &[u8]| {
            let mark = line.iter().position(|&byte| byte == PLAIN || byte == SENSITIVE)?;
            let mut value =
                HeaderValue::from_maybe_shared(text.slice_ref(&line[mark + 1..])).ok()?;
            value.set_sensitive(line[mark] == SENSITIVE);
            Some((HeaderName::from_lowercase(&line[..mark]).ok()?, value))
        };
        text.split(|&byte| byte == b'\n').filter_map(header).collect()
    }

    fn request<B: ReplayBody>(&self, body: Body) -> http::Request<B> {
        let mut request = http::Request::new(B::rebuild(body));
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.uri.clone();
        *request.version_mut() = self.version;
        *request.headers_mut() = self.headers();
        *request.extensions_mut() = self.extensions.clone();
        request
    }

    fn body(&self) -> Option<Body> {
        self.tape.as_ref().map_or_else(|| Some(self.bytes.clone().into()), Tape::play)
    }
}

impl SavedRequest {
    fn of(headers: &HeaderMap) -> Box<Record> {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
        let mut record = spare.ok().flatten().unwrap_or_else(|| Record::sized_for(headers));
        for (name, value) in headers {
            record.headers.extend_from_slice(name.as_str().as_bytes());
            record.headers.push(if value.is_sensitive() { SENSITIVE } else { PLAIN });
            record.headers.extend_from_slice(value.as_bytes());
            record.headers.push(b'\n');
        }
        record
    }

    fn record(&self) -> &Record {
        self.0.as_ref().expect("the record is taken only on drop")
    }
}

impl<B: ReplayBody> Replay for http::Request<B> {
    type Saved = SavedRequest;

    #[inline]
    fn save(&mut self, limit: usize) -> SavedRequest {
        let mut record = SavedRequest::of(self.headers());
        record.method = self.method().clone();
        record.uri = self.uri().clone();
        record.version = self.version();
        if !self.extensions().is_empty() {
            record.extensions = self.extensions().clone();
        }
        let mut body = self.body_mut().take();
        match body.as_bytes() {
            Some(bytes) if bytes.is_empty() => {}
            Some(bytes) => record.bytes = bytes.clone(),
            None => {
                let tape = record.tape.insert(Tape::new(body, limit));
                body = tape.play().unwrap_or_default();
            }
        }
        *self.body_mut() = B::rebuild(body);
        SavedRequest(Some(record))
    }

    fn restore(saved: &SavedRequest) -> Option<Self> {
        saved.record().body().map(|body| saved.record().request(body))
    }

    fn restore_head(saved: &SavedRequest) -> Self {
        let lost =
            || Body::failing(Error::new("the request body was sent and was too large to keep"));
        saved.record().request(saved.record().body().unwrap_or_else(lost))
    }

    fn is_complete(saved: &SavedRequest) -> bool {
        saved.record().tape.as_ref().is_none_or(Tape::is_complete)
    }

    fn body(saved: &SavedRequest) -> Option<Bytes> {
        saved.record().tape.is_none().then(|| saved.record().bytes.clone())
    }
}

impl Drop for SavedRequest {
    fn drop(&mut self) {
        let Some(mut record) = self.0.take() else { return };
        // These can keep a connection's buffers alive.
        record.uri = Uri::default();
        record.extensions = Extensions::new();
        if !record.bytes.is_empty() {
            record.bytes = Bytes::new();
        }
        record.tape = None;
        record.headers.clear();
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < SPARES && record.headers.capacity() <= SPARE_BYTES {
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
