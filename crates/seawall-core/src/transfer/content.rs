//! What a response's head says about its content, and how to ask for that content again.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{
        ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, DATE, ETAG,
        IF_RANGE, LAST_MODIFIED, RANGE,
    },
};
use http_body::Body as _;

use super::{
    content_range::{ContentRange, number},
    seen::MAX_HASHED,
};
use crate::{
    body::Body,
    classify::{Verdict, grpc},
    response::RedirectTarget,
};

/// Parts of the media types whose bodies are written as things happen.
const LIVE_TYPES: [&str; 6] =
    ["stream", "ndjson", "jsonl", "json-seq", "mixed-replace", "connect+"];
/// With no validator, a later response must repeat all of these.
const REPEATED: [HeaderName; 5] =
    [CONTENT_ENCODING, ETAG, LAST_MODIFIED, CONTENT_RANGE, CONTENT_TYPE];
/// The headers that [`Content::ask`] writes.
pub(crate) const ASKING: [HeaderName; 3] = [RANGE, IF_RANGE, ACCEPT_ENCODING];
/// How far the local clock is assumed to be from a server that sends no `Date`.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// Marks a response whose body must not be resumed: a layer further in sees to that already, or
/// the service that gave it cannot be called once the call has returned.
#[derive(Clone, Copy, Debug)]
pub struct NoResume;

/// Whether `response` is an answer whose body is still to come, and is worth fetching again.
#[inline]
pub(crate) fn may_break(response: &Response<Body>) -> bool {
    !response.body().is_in_memory()
        && Verdict::of_status(response.status()) == Verdict::SUCCESS
        && !grpc::is_grpc(response.headers())
        && (length(response).is_some() || !is_live(response.headers()))
}

fn is_live(headers: &HeaderMap) -> bool {
    let is_live_type = has_type(headers, &LIVE_TYPES) && !has_type(headers, &["octet-stream"]);
    is_live_type || headers.get("x-accel-buffering").is_some_and(|value| value == "no")
}

/// Whether the `Content-Type` contains any of `parts`.
pub(super) fn has_type(headers: &HeaderMap, parts: &[&str]) -> bool {
    let text = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let has = |part: &[u8]| text.windows(part.len()).any(|it| it.eq_ignore_ascii_case(part));
    parts.iter().any(|part| has(part.as_bytes()))
}

/// The length of an unread body. A client that decompresses leaves it unknown.
pub(super) fn length(response: &Response<Body>) -> Option<u64> {
    let declared = || number(response.headers().get(CONTENT_LENGTH)?.to_str().ok()?);
    response.body().size_hint().exact().or_else(declared)
}

/// The header that proves two responses to have the same bytes (RFC 9110, sections 8.8 and 13.1.5).
pub(super) fn strong_validator(response: &Response<Body>) -> Option<(HeaderName, &HeaderValue)> {
    let headers = response.headers();
    if let Some(etag) = headers.get(ETAG) {
        return (!etag.as_bytes().starts_with(b"W/") && !etag.is_empty()).then_some((ETAG, etag));
    }
    let date = |value: &HeaderValue| httpdate::parse_http_date(value.to_str().ok()?).ok();
    let modified = headers.get(LAST_MODIFIED)?;
    let sent = headers.get(DATE).map_or_else(|| SystemTime::now().checked_sub(CLOCK_SKEW), date)?;
    // A file can change twice in the second in which it is sent, and a date says nothing of how the
    // file was compressed on the way.
    (date(modified)? < sent && length(response).is_some()).then_some((LAST_MODIFIED, modified))
}

/// What the caller is reading.
pub(crate) struct Content {
    pub(super) status: StatusCode,
    /// The offset of the first byte, which is 0 unless the caller asked for a range.
    pub(super) start: u64,
    /// The offset after the last byte, if the head gave it.
    pub(super) end: Option<u64>,
    /// The size of the whole file, if the head gave it.
    pub(super) total: Option<u64>,
    /// Whether the body's length is known, which shows that nothing has decompressed it.
    pub(super) is_sized: bool,
    pub(super) validator: Option<(HeaderName, HeaderValue)>,
    repeated: [Option<HeaderValue>; 5],
    /// Where redirects led. The host and the query of a signed link may differ each time.
    path: Option<String>,
    /// What shows that another endpoint has this content, if there are any.
    pub(super) elsewhere: Option<Proof>,
}

/// What another endpoint must show, beyond the same validator and length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Proof {
    /// The latest bytes that the caller has read.
    Tail,
    /// All of them.
    Whole,
}

/// How a request asks for the rest of the content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ask {
    /// For the bytes from this offset.
    From(u64),
    /// As the caller did.
    Again,
}

impl Content {
    /// The content of an unread response, if another response could be shown to have it too.
    pub(crate) fn of(response: &Response<Body>) -> Option<Self> {
        if response.extensions().get::<NoResume>().is_some() {
            return None;
        }
        let (status, headers, length) = (response.status(), response.headers(), length(response));
        let (start, end, total) = match status {
            StatusCode::OK => (0, length, length),
            StatusCode::PARTIAL_CONTENT => {
                let ContentRange { start, end, total } = ContentRange::of(headers)?;
                length.is_none_or(|it| it == end - start).then_some((start, Some(end), total))?
            }
            _ => return None,
        };
        let validator = strong_validator(response).map(|(name, value)| (name, value.clone()));
        if validator.is_none() && length.is_some_and(|length| length > MAX_HASHED) {
            return None;
        }
        let (repeated, path) = (REPEATED.map(|name| headers.get(name).cloned()), path(response));
        let (is_sized, path) = (length.is_some(), path.map(str::to_owned));
        Some(Self {
            status,
            start,
            end,
            total,
            is_sized,
            validator,
            repeated,
            path,
            elsewhere: None,
        })
    }

    /// This content, where another endpoint may be asked for the rest.
    ///
    /// Only replicas mean the same by an `ETag`. Mirrors each make their own, and any two files
    /// can have the same date.
    pub(crate) fn among_endpoints(self, are_replicas: bool) -> Self {
        let has_etag = self.validator.as_ref().is_some_and(|(name, _)| name == ETAG);
        let proof = if are_replicas && has_etag { Proof::Tail } else { Proof::Whole };
        Self { elsewhere: Some(proof), ..self }
    }

    /// Whether a resumed download can leave out the bytes that it has.
    pub(crate) fn has_validator(&self) -> bool {
        self.validator.is_some()
    }

    /// Whether the head shows that the content is finished, and is not a feed that may go quiet.
    pub(crate) fn is_document(&self) -> bool {
        let [_, etag, modified, ..] = &self.repeated;
        self.end.is_some() || etag.is_some() || modified.is_some()
    }

    /// Makes the caller's request say `ask`.
    pub(crate) fn ask(&self, ask: Ask, request: &mut HeaderMap) {
        let (Ask::From(start), Some((_, validator))) = (ask, &self.validator) else { return };
        let end = self.end.filter(|_| self.status == StatusCode::PARTIAL_CONTENT);
        let last = end.map(|end| (end - 1).to_string()).unwrap_or_default();
        if let Ok(range) = HeaderValue::try_from(format!("bytes={start}-{last}")) {
            let _ = request.try_insert(RANGE, range);
            let _ = request.try_insert(IF_RANGE, validator.clone());
        }
        // A client would otherwise ask for compression, and offsets count the bytes that were read.
        if self.encoding().is_none() && !request.contains_key(ACCEPT_ENCODING) {
            let _ = request.try_insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
    }

    fn encoding(&self) -> Option<&HeaderValue> {
        self.repeated[0].as_ref()
    }

    /// Whether the head of `later` names this content.
    pub(super) fn is_named_by(&self, later: &Response<Body>) -> bool {
        let headers = later.headers();
        let is_same = match &self.validator {
            Some((name, value)) => {
                headers.get(name) == Some(value) && headers.get(CONTENT_ENCODING) == self.encoding()
            }
            None => {
                let mut fields = REPEATED.iter().zip(&self.repeated);
                later.status() == self.status
                    && fields.all(|(name, value)| headers.get(name) == value.as_ref())
            }
        };
        is_same && path(later) == self.path.as_deref()
    }
}

fn path(response: &Response<Body>) -> Option<&str> {
    response.extensions().get().map(|RedirectTarget(target)| target.path())
}
