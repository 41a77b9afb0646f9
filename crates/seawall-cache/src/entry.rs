//! A stored response, and the answers that are made from it.

use std::{
    mem,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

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
    intern,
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
    /// Tells a complete entry, and its copies, from one that has taken its place.
    pub(crate) serial: u64,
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
    copy_of(headers.iter().filter(|(name, _)| !storing::is_transient(name, headers)), 3)
}

/// A map of `headers` that shares no reference count with them, with room for `spare` more.
fn copy_of<'a>(
    headers: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
    spare: usize,
) -> HeaderMap {
    let kept: Vec<_> = headers.collect();
    let text: Vec<_> = kept.iter().map(|(_, value)| value.as_bytes()).collect();
    let mut text = Bytes::from(text.concat());
    let mut copy = HeaderMap::with_capacity(kept.len() + spare);
    for (name, original) in kept {
        let own = text.split_to(original.len());
        let value = intern::value(name, original);
        if let Some(mut value) = value.or_else(|| HeaderValue::from_maybe_shared(own).ok()) {
            value.set_sensitive(original.is_sensitive());
            copy.append(intern::name(name), value);
        }
    }
    copy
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

    /// The same entry, in memory of its own.
    pub(crate) fn copy(&self) -> Self {
        let body = Bytes::copy_from_slice(&self.body);
        Self { headers: copy_of(self.headers.iter(), 0), body, ..*self }
    }

    /// The entry with its body, unless that is not as long as its headers say.
    pub(crate) fn complete(mut self, body: Bytes) -> Option<Self> {
        if self.headers.contains_key(CONTENT_LENGTH) {
            let declared = fields::single(&self.headers, &CONTENT_LENGTH).and_then(fields::number);
            declared.filter(|&declared| declared == body.len() as u64)?;
        } else if self.status != StatusCode::NO_CONTENT {
            self.headers.insert(CONTENT_LENGTH, intern::number(body.len() as u64));
        }
        // It is in `terms`.
        self.headers.remove(AGE);
        for name in PER_ANSWER {
            self.headers.entry(name).or_insert(HeaderValue::from_static(""));
        }
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        Some(Self { serial: SERIALS.fetch_add(1, Relaxed), body, ..self })
    }

    /// The answer to `request`: all of the entry, its head, a range of it, or a 304.
    pub(crate) fn answer(
        &self,
        request: Head<'_>,
        now: Instant,
        status: HeaderValue,
    ) -> Response<Body> {
        let mut response;
        if self.status.is_success() && validators::caller_has(request.headers, &self.headers) {
            response = Response::new(Body::empty());
            *response.status_mut() = StatusCode::NOT_MODIFIED;
            *response.headers_mut() = self.not_modified_headers();
        } else {
            response = self.whole(request.method);
            if request.method != Method::HEAD {
                self.cut(request.headers, &mut response);
            }
        }
        self.stamp(&mut response, now, status);
        response
    }

    /// The answer to a request with no range and no validator, before it is stamped.
    #[inline]
    pub(crate) fn whole(&self, method: &Method) -> Response<Body> {
        let body = if method == Method::HEAD { Bytes::new() } else { self.body.clone() };
        let mut response = Response::new(body.into());
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers.clone();
        response
    }

    /// Says on `response` that it came from the cache, and how old it is.
    #[inline]
    pub(crate) fn stamp(
        &self,
        response: &mut Response<Body>,
        now: Instant,
        mut status: HeaderValue,
    ) {
        *response.version_mut() = self.version;
        let mut age = intern::number(self.age(now).as_secs());
        let headers = response.headers_mut();
        for (name, place) in headers.iter_mut().filter(|(_, place)| place.is_empty()) {
            if name == AGE {
                mem::swap(place, &mut age);
            } else if name == CACHE_STATUS {
                mem::swap(place, &mut status);
            }
        }
        // What is left had no place.
        if !age.is_empty() {
            let _ = headers.try_insert(AGE, age);
        }
        if !status.is_empty() {
            let _ = headers.try_append(CACHE_STATUS, status);
        }
        response.extensions_mut().insert(Report::new(0, Source::Cache));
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

    /// Cuts `response` down to the range that `request` asks for, if it can.
    fn cut(&self, request: &HeaderMap, response: &mut Response<Body>) {
        let Some((status, range, body)) = self.part_for(request) else { return };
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
