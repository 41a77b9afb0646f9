//! Whether a response may be stored, for whom, and which parts (RFC 9111, section 3).

use std::time::SystemTime;

use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{
        AGE, AUTHORIZATION, CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE,
        CONTENT_TYPE, DATE, IF_RANGE, RANGE, VARY,
    },
};

use super::{
    credentials::{self, is_credential},
    directives::Directives,
    fields,
    freshness::Freshness,
    validators,
};
use crate::config::CacheConfig;

/// The most headers that `Vary` may name, and that a stored response may have.
pub(crate) const MAX_VARY: usize = 32;
pub(crate) const MAX_HEADERS: usize = 1024;

/// The request headers that a stored response is chosen by.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Selector {
    /// Those that `Vary` names, sorted.
    pub(crate) vary: Vec<HeaderName>,
    /// Also every header that could say who is calling.
    pub(crate) personal: bool,
}

/// Who may be given this response from the cache. `None` if it must not be stored, or would be of
/// no use.
pub(crate) fn audience(
    request: &HeaderMap,
    status: StatusCode,
    headers: &HeaderMap,
    freshness: &Freshness,
    config: &CacheConfig,
) -> Option<Selector> {
    let said = Directives::of(headers);
    let is_allowed =
        if said.must_understand { status.canonical_reason().is_some() } else { !said.no_store };
    let is_useful =
        freshness.initial_age < freshness.useful_until(config) || validators::exist(headers);
    if !is_allowed
        || !is_useful
        || (said.private && !config.private)
        || !is_storable_status(status, freshness.is_stated() || said.public || said.private)
        || headers.len() > MAX_HEADERS
        || is_event_stream(headers)
    {
        return None;
    }

    let is_for_all = !said.private && (said.public || said.s_maxage.is_some());
    // A page that starts a session is likely to be about that session.
    if (credentials::sets_cookie(headers) && (said.private || !freshness.is_stated()))
        || (credentials::starts_session(headers) && !is_for_all)
        || grants_credential(headers, config)
    {
        return None;
    }
    // Section 3.5. A `ttl` is the user's own word that the response may be kept for its caller.
    let may_keep_authorized = is_for_all || said.must_revalidate;
    let by_ttl = config.ttl.is_some() && !freshness.is_stated();
    if request.contains_key(AUTHORIZATION) && !(may_keep_authorized || config.private || by_ttl) {
        return None;
    }
    // A response that is never fresh has not said that it is for others. Sharing it would rest on
    // its validator alone, and two callers' pages can well have the same date or version number.
    let is_never_fresh = freshness.lifetime(config).is_zero();
    let rests_on_weak_validator = is_never_fresh
        && !is_for_all
        && said.stale_while_revalidate.is_none()
        && !validators::has_strong_etag(headers);
    let is_identified = request.iter().any(|(name, value)| match *name {
        AUTHORIZATION => !is_for_all && (is_never_fresh || !said.must_revalidate),
        _ => !is_for_all && is_credential(name, value),
    });
    let personal =
        is_identified || rests_on_weak_validator || said.private || !freshness.is_stated();
    Some(Selector { vary: varied(status, headers)?, personal })
}

fn grants_credential(headers: &HeaderMap, config: &CacheConfig) -> bool {
    let is_ignored = |name: &HeaderName| {
        config.ignore_headers.iter().any(|ignored| ignored.eq_ignore_ascii_case(name.as_str()))
    };
    headers.keys().any(|name| credentials::grants_credential(name) && !is_ignored(name))
}

fn is_storable_status(status: StatusCode, is_marked: bool) -> bool {
    match status.as_u16() {
        // These answer a part of the request that is not in the key, or must not be stored
        // (RFC 6585).
        ..200 | 304 | 407 | 412 | 416 | 417 | 428 | 429 | 431 | 511 => false,
        200 | 203 | 204 | 206 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501 => true,
        _ => is_marked,
    }
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind = fields::single(headers, &CONTENT_TYPE).and_then(|kind| kind.get(..17));
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case(b"text/event-stream"))
}

fn varied(status: StatusCode, headers: &HeaderMap) -> Option<Vec<HeaderName>> {
    let name = |member| HeaderName::from_bytes(member).ok().filter(|name| name != "*");
    let mut names = fields::list(headers, &VARY).map(name).collect::<Option<Vec<_>>>()?;
    if status == StatusCode::PARTIAL_CONTENT {
        names.extend([IF_RANGE, RANGE]);
    }
    names.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
    names.dedup();
    (names.len() <= MAX_VARY).then_some(names)
}

/// Whether a header is for this connection or this caller alone (section 3.1).
pub(crate) fn is_transient(name: &HeaderName, headers: &HeaderMap) -> bool {
    matches!(
        name.as_str(),
        "authentication-info"
            | "authorization"
            | "connection"
            | "cookie"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authentication-info"
            | "proxy-authorization"
            | "proxy-connection"
            | "set-cookie"
            | "set-cookie2"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    ) || fields::list(headers, &CONNECTION).any(|listed| listed.eq_ignore_ascii_case(name.as_ref()))
}

/// Gives a response without a valid `Date` the time of its arrival (RFC 9110, section 6.6.1).
pub(crate) fn date_stamp(headers: &mut HeaderMap, arrival: SystemTime) {
    if fields::date(headers, &DATE).is_none()
        && arrival >= SystemTime::UNIX_EPOCH
        && let Ok(date) = HeaderValue::try_from(httpdate::fmt_http_date(arrival))
    {
        let _ = headers.try_insert(DATE, date);
    }
}

/// `stored`, with the `newer` headers of a 304 or of a response to `HEAD` (section 3.2).
pub(crate) fn updated(stored: &HeaderMap, newer: &HeaderMap) -> Option<HeaderMap> {
    let describes_body =
        |name| matches!(name, &CONTENT_LENGTH | &CONTENT_ENCODING | &CONTENT_RANGE);
    let is_replaced = |name| name == AGE || name == DATE || newer.contains_key(name);
    let kept = stored.iter().filter(|(name, _)| describes_body(name) || !is_replaced(*name));
    let mut headers = HeaderMap::new();
    for (name, value) in kept.chain(newer.iter().filter(|(name, _)| !describes_body(name))) {
        headers.try_append(name, value.clone()).ok()?;
    }
    Some(headers)
}
