//! A stored response.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Version,
    header::{AGE, CONTENT_LENGTH},
};
use tokio::time::Instant;

use crate::{
    config::CacheConfig,
    rules::{CACHE_STATUS, Freshness, fields, freshness, storing},
};

/// What a header costs beside its text: its place in the map, and the allocator's share.
const HEADER_OVERHEAD: usize = 160;

/// The headers that each answer sets. An entry keeps an empty placeholder for each, since a clone of its
/// map has no room to spare and would have to grow.
const PER_ANSWER: [HeaderName; 2] = [AGE, CACHE_STATUS];

/// Whether a stored header is only such a placeholder.
pub(crate) fn is_placeholder(name: &HeaderName, value: &HeaderValue) -> bool {
    value.is_empty() && PER_ANSWER.contains(name)
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) status: StatusCode,
    pub(crate) version: Version,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) freshness: Freshness,
    pub(crate) arrived: Instant,
}

/// The headers that may be stored, in memory of their own: the originals are slices of a
/// connection's buffer, and would keep all of it alive.
pub(crate) fn storable_headers(headers: &HeaderMap) -> HeaderMap {
    let kept: Vec<_> =
        headers.iter().filter(|(name, _)| !storing::is_transient(name, headers)).collect();
    let text: Vec<_> = kept.iter().map(|(_, value)| value.as_bytes()).collect();
    let mut text = Bytes::from(text.concat());
    // `Entry::complete` adds `Content-Length` and the placeholders.
    let mut copy = HeaderMap::with_capacity(kept.len() + 1 + PER_ANSWER.len());
    for (name, original) in kept {
        if let Ok(mut value) = HeaderValue::from_maybe_shared(text.split_to(original.len())) {
            value.set_sensitive(original.is_sensitive());
            copy.append(name, value);
        }
    }
    copy
}

impl Entry {
    /// An entry with no body yet, for a response that has just arrived, `delay` after it was asked for.
    pub(crate) fn arriving(
        status: StatusCode,
        version: Version,
        mut headers: HeaderMap,
        delay: Duration,
        config: &CacheConfig,
    ) -> Self {
        let wall = SystemTime::now();
        storing::date_stamp(&mut headers, wall);
        let age = freshness::initial_age(&headers, delay, wall);
        let freshness = Freshness::of(status, &headers, age, config.private);
        Self { status, version, headers, body: Bytes::new(), freshness, arrived: Instant::now() }
    }

    /// As [`arriving`](Self::arriving), with the head of `response`.
    pub(crate) fn head_of<B>(
        response: &Response<B>,
        delay: Duration,
        config: &CacheConfig,
    ) -> Self {
        Self::arriving(
            response.status(),
            response.version(),
            response.headers().clone(),
            delay,
            config,
        )
    }

    #[inline]
    pub(crate) fn age(&self, now: Instant) -> Duration {
        self.freshness.initial_age.saturating_add(now.saturating_duration_since(self.arrived))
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
        // The age on arrival is in `freshness`, and each answer gets the current one.
        self.headers.remove(AGE);
        for name in PER_ANSWER {
            self.headers.entry(name).or_insert(HeaderValue::from_static(""));
        }
        Some(Self { body, ..self })
    }
}
