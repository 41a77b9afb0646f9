//! The responses that are made from an entry.

use std::{mem, ops::Range, sync::LazyLock};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode,
    header::{
        AGE, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_LOCATION, CONTENT_RANGE, DATE, ETAG, EXPIRES,
        LAST_MODIFIED, RANGE, VARY,
    },
};
use seawall_core::{Body, Head, Report, Source};
use tokio::time::Instant;

use super::entry::Entry;
use crate::rules::{
    CACHE_STATUS, fields,
    range::{self, Wanted},
    validators,
};

impl Entry {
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
        let mut age = age_value(self.age(now).as_secs());
        let headers = response.headers_mut();
        for (name, place) in headers.iter_mut().filter(|(_, place)| place.is_empty()) {
            if name == AGE {
                mem::swap(place, &mut age);
            } else if name == CACHE_STATUS {
                mem::swap(place, &mut status);
            }
        }
        // A 304 has no placeholders, nor has an entry whose upstream sent a `Cache-Status`.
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
                let range = format!("bytes {start}-{}/{total}", end - 1);
                Some((StatusCode::PARTIAL_CONTENT, range, body))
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

/// An age as a header's value. Most are cut from a fixed text, which spares a hit one allocation.
#[inline]
fn age_value(seconds: u64) -> HeaderValue {
    static NUMBERS: LazyLock<String> =
        LazyLock::new(|| (0..10_000).map(|number| format!("{number:04}")).collect());
    let digits = seconds.max(1).ilog10() as usize + 1;
    if digits > 4 {
        return seconds.into();
    }
    let end = 4 * (seconds as usize + 1);
    HeaderValue::from_static(&NUMBERS[end - digits..end])
}

#[test]
fn every_age_is_spelled_as_its_number() {
    for seconds in (0..=10_000).chain([u64::MAX]) {
        assert_eq!(age_value(seconds), seconds.to_string());
    }
}
