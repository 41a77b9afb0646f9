//! `Cache-Status` (RFC 9211).

use std::time::Duration;

use http::{HeaderName, HeaderValue, Response, StatusCode};
use seawall_core::Body;

pub(crate) const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

pub(crate) fn hit() -> HeaderValue {
    const { HeaderValue::from_static("seawall; hit") }
}

/// A hit on a response that is `overdue` past its lifetime.
pub(crate) fn stale_hit(overdue: Duration) -> HeaderValue {
    value(format!("seawall; hit; ttl=-{}", overdue.as_secs().max(1)))
}

/// Why a request went to the upstream.
#[derive(Clone, Copy)]
pub(crate) enum Forward {
    Bypass,
    Method,
    Miss,
    Stale,
    /// The entry was fresh, but not enough for the request.
    Request,
}

impl Forward {
    /// The field, with the upstream's status if the caller gets another, and a last parameter.
    pub(crate) fn status(self, upstream: Option<StatusCode>, last: Option<&str>) -> HeaderValue {
        let mut text = String::from(match self {
            Self::Bypass => "seawall; fwd=bypass",
            Self::Method => "seawall; fwd=method",
            Self::Miss => "seawall; fwd=miss",
            Self::Stale => "seawall; fwd=stale",
            Self::Request => "seawall; fwd=request",
        });
        text.extend(upstream.iter().flat_map(|status| ["; fwd-status=", status.as_str()]));
        text.extend(last.into_iter().flat_map(|last| ["; ", last]));
        value(text)
    }

    /// Adds the field to the upstream's own response.
    pub(crate) fn mark(self, mut response: Response<Body>, stored: bool) -> Response<Body> {
        let status = self.status(None, stored.then_some("stored"));
        let _ = response.headers_mut().try_append(CACHE_STATUS, status);
        response
    }
}

fn value(text: String) -> HeaderValue {
    HeaderValue::try_from(text).unwrap_or(HeaderValue::from_static("seawall"))
}

pub(crate) fn not_cached() -> HeaderValue {
    HeaderValue::from_static("seawall; detail=only-if-cached")
}
