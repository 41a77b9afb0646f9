//! A stored response, and the answers that are made from it.

use std::{ops::Range, sync::LazyLock, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Version,
    header::{
        AGE, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_LOCATION, CONTENT_RANGE, DATE, ETAG, EXPIRES,
        LAST_MODIFIED, RANGE, VARY,
    },
};
use seawall_core::{Body, Head, Report, Source};
use tokio::time::Instant;

use crate::{
    rules::{
        fields,
        freshness::Terms,
        range::{self, Wanted},
        storing, validators,
    },
    status::CACHE_STATUS,
};

/// What a header costs beside its text: its place in the map, and the allocator's share.
const HEADER_OVERHEAD: usize = 160;

/// The headers that each answer sets. An entry keeps an empty place for them, since a clone of its
/// map has no room to spare and would have to grow.
const PER_ANSWER: [HeaderName; 2] = [AGE, CACHE_STATUS];

/// Whether a stored header is only such a place.
pub(crate) fn is_placeholder(name: &HeaderName, value: &HeaderValue) -> bool {
    value.is_empty() && PER_ANSWER.contains(name)
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) status: StatusCode,
    pub(crate) version: Version,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) terms: Terms,
    pub(crate) arrived: Instant,
}

/// The headers that may be stored, in memory of their own: the originals are slices of a
/// connection's buffer, and would keep all of it alive.
pub(crate) fn storable_headers(headers: &HeaderMap) -> HeaderMap {
    let kept: Vec<_> =
        headers.iter().filter(|(name, _)| !storing::is_transient(name, headers)).collect();
    let text: Vec<_> = kept.iter().map(|(_, value)| value.as_bytes()).collect();
    let mut text = Bytes::from(text.concat());
    let mut copy = HeaderMap::with_capacity(kept.len() + 3);
    for (name, original) in kept {
        if let Ok(mut value) = HeaderValue::from_maybe_shared(text.split_to(original.len())) {
            value.set_sensitive(original.is_sensitive());
            copy.append(name, value);
        }
    }
    copy
}

/// An `Age` header. Most are cut from a table, since formatting one allocates twice.
#[inline]
fn age_header(age: Duration) -> HeaderValue {
    static NUMBERS: LazyLock<String> =
        LazyLock::new(|| (0..10_000).map(|number| format!("{number:04}")).collect());
    let seconds = age.as_secs();
    if seconds >= 10_000 {
        return seconds.into();
    }
    let (end, digits) = (4 * (seconds as usize + 1), seconds.max(1).ilog10() as usize + 1);
    HeaderValue::from_static(&NUMBERS[end - digits..end])
}

impl Entry {
    #[inline]
    pub(crate) fn age(&self, now: Instant) -> Duration {
        self.terms.initial_age.saturating_add(now.saturating_duration_since(self.arrived))
    }

    /// The memory that the entry holds.
    pub(crate) fn weight(&self) -> usize {
        let text = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        let places = self.headers.capacity().max(self.headers.len());
        size_of::<Self>() + self.body.len() + text.sum::<usize>() + places * HEADER_OVERHEAD
    }

    /// The entry with its body, unless that is not as long as its headers say.
    pub(crate) fn complete(mut self, body: Bytes) -> Option<Self> {
        if self.headers.contains_key(CONTENT_LENGTH) {
            let declared = fields::single(&self.headers, &CONTENT_LENGTH).and_then(fields::number);
            declared.filter(|&declared| declared == body.len() as u64)?;
        } else if self.status != StatusCode::NO_CONTENT {
            self.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        // It is in `terms`.
        self.headers.remove(AGE);
        for name in PER_ANSWER {
            self.headers.entry(name).or_insert(HeaderValue::from_static(""));
        }
        Some(Self { body, ..self })
    }

    /// The answer to `request`: all of the entry, its head, a range of it, or a 304.
    #[inline]
    pub(crate) fn answer(
        &self,
        request: Head<'_>,
        now: Instant,
        status: HeaderValue,
    ) -> Response<Body> {
        let mut response = Response::new(Body::empty());
        if self.status.is_success() && validators::caller_has(request.headers, &self.headers) {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
            *response.headers_mut() = self.not_modified_headers();
        } else {
            *response.status_mut() = self.status;
            *response.headers_mut() = self.headers.clone();
            if request.method != Method::HEAD {
                self.add_body(request.headers, &mut response);
            }
        }
        *response.version_mut() = self.version;
        // Not by `insert`, which grows a full map even to replace a value.
        let age = age_header(self.age(now));
        match response.headers_mut().get_mut(AGE) {
            Some(place) if place.is_empty() => *place = age,
            _ => _ = response.headers_mut().try_insert(AGE, age),
        }
        match response.headers_mut().get_mut(CACHE_STATUS) {
            Some(place) if place.is_empty() => *place = status,
            _ => _ = response.headers_mut().try_append(CACHE_STATUS, status),
        }
        response.extensions_mut().insert(Report::new(0, Source::Cache));
        response
    }

    /// RFC 9110, section 15.4.5.
    fn not_modified_headers(&self) -> HeaderMap {
        let names = [CACHE_CONTROL, CONTENT_LOCATION, DATE, ETAG, EXPIRES, LAST_MODIFIED, VARY];
        let kept = self.headers.iter().filter(|(name, _)| names.contains(name));
        kept.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// The status, `Content-Range` and body that answer the `Range` in `request`, if the entry can.
    #[inline]
    pub(crate) fn part_for(&self, request: &HeaderMap) -> Option<(StatusCode, String, Bytes)> {
        let header = fields::single(request, &RANGE)?;
        let (held, total) = match self.status {
            _ if !validators::allows_range(request, &self.headers) => return None,
            StatusCode::OK => (0..self.body.len(), self.body.len()),
            StatusCode::PARTIAL_CONTENT => range::held(&self.headers, self.body.len())?,
            _ => return None,
        };
        match range::wanted(header, total) {
            Wanted::Part(Range { start, end }) if held.start <= start && end <= held.end => {
                let body = self.body.slice(start - held.start..end - held.start);
                Some((
                    StatusCode::PARTIAL_CONTENT,
                    format!("bytes {start}-{}/{total}", end - 1),
                    body,
                ))
            }
            Wanted::Unsatisfiable => {
                Some((StatusCode::RANGE_NOT_SATISFIABLE, format!("bytes */{total}"), Bytes::new()))
            }
            Wanted::Part(_) | Wanted::Whole => None,
        }
    }

    #[inline]
    fn add_body(&self, request: &HeaderMap, response: &mut Response<Body>) {
        let Some((status, range, body)) = self.part_for(request) else {
            return *response.body_mut() = self.body.clone().into();
        };
        if status == StatusCode::RANGE_NOT_SATISFIABLE {
            // The entry's headers would let a cache further out store the error.
            response.headers_mut().clear();
        }
        *response.status_mut() = status;
        if let Ok(range) = HeaderValue::try_from(range) {
            let _ = response.headers_mut().try_insert(CONTENT_RANGE, range);
        }
        let _ = response.headers_mut().try_insert(CONTENT_LENGTH, body.len().into());
        *response.body_mut() = body.into();
    }
}
