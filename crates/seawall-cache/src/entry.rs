//! A stored response, and the answers that are made from it.

use std::{ops::Range, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode, Version,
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
    let mut copy = HeaderMap::with_capacity(kept.len() + 2);
    for (name, original) in kept {
        if let Ok(mut value) = HeaderValue::from_maybe_shared(text.split_to(original.len())) {
            value.set_sensitive(original.is_sensitive());
            copy.append(name, value);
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

    /// The entry with its body, unless that is not as long as its headers say.
    pub(crate) fn complete(mut self, body: Bytes) -> Option<Self> {
        if self.headers.contains_key(CONTENT_LENGTH) {
            let declared = fields::single(&self.headers, &CONTENT_LENGTH).and_then(fields::number);
            declared.filter(|&declared| declared == body.len() as u64)?;
        } else if self.status != StatusCode::NO_CONTENT {
            self.headers.insert(CONTENT_LENGTH, body.len().into());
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
        let _ = response.headers_mut().try_insert(AGE, self.age(now).as_secs().into());
        let _ = response.headers_mut().try_append(CACHE_STATUS, status);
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
