//! Conditional requests, ours and the caller's (RFC 9110, section 13; RFC 9111, section 4.3).

use http::{
    HeaderMap,
    header::{
        CONTENT_LENGTH, DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED,
    },
};

use super::fields;

pub(crate) fn exist(response: &HeaderMap) -> bool {
    response.contains_key(ETAG) || response.contains_key(LAST_MODIFIED)
}

pub(crate) fn has_strong_etag(response: &HeaderMap) -> bool {
    fields::single(response, &ETAG).is_some_and(|etag| !etag.starts_with(b"W/"))
}

#[inline]
pub(crate) fn is_conditional(request: &HeaderMap) -> bool {
    request.contains_key(IF_NONE_MATCH) || request.contains_key(IF_MODIFIED_SINCE)
}

/// Makes `request` ask whether `stored` is current, in place of the caller's own question.
pub(crate) fn ask_about(stored: &HeaderMap, request: &mut HeaderMap) {
    for (validator, condition) in [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)] {
        match stored.get(validator) {
            Some(value) => _ = request.try_insert(condition, value.clone()),
            None => _ = request.remove(condition),
        }
    }
}

fn weakly_equal(a: &[u8], b: &[u8]) -> bool {
    a.strip_prefix(b"W/").unwrap_or(a) == b.strip_prefix(b"W/").unwrap_or(b)
}

/// Whether a 304 with these headers is about `stored`.
pub(crate) fn confirms(not_modified: &HeaderMap, stored: &HeaderMap) -> bool {
    let modified = |headers| fields::date(headers, &LAST_MODIFIED);
    match (fields::single(not_modified, &ETAG), fields::single(stored, &ETAG)) {
        (Some(new), Some(old)) => weakly_equal(new, old),
        _ => modified(not_modified).zip(modified(stored)).is_none_or(|(new, old)| new == old),
    }
}

/// Whether a 200 to `HEAD` shows that `stored` is current (RFC 9111, section 4.3.5).
pub(crate) fn head_confirms(head: &HeaderMap, stored: &HeaderMap) -> bool {
    let agrees = |name| head.get(name).is_none_or(|value| stored.get(name) == Some(value));
    exist(head) && [ETAG, LAST_MODIFIED, CONTENT_LENGTH].iter().all(agrees)
}

/// Whether the caller already has `stored`.
#[inline]
pub(crate) fn caller_has(request: &HeaderMap, stored: &HeaderMap) -> bool {
    if request.contains_key(IF_NONE_MATCH) {
        let etag = fields::single(stored, &ETAG);
        return fields::list(request, &IF_NONE_MATCH)
            .any(|tag| tag == b"*" || etag.is_some_and(|etag| weakly_equal(tag, etag)));
    }
    fields::date(request, &IF_MODIFIED_SINCE).is_some_and(|since| {
        let modified = fields::date(stored, &LAST_MODIFIED).or_else(|| fields::date(stored, &DATE));
        modified.is_some_and(|modified| modified <= since)
    })
}

/// Whether `If-Range` allows a part of `stored`, which takes a strong validator.
pub(crate) fn allows_range(request: &HeaderMap, stored: &HeaderMap) -> bool {
    match request.get(IF_RANGE).map(|condition| condition.as_bytes()) {
        None => true,
        Some(tag @ [b'"', ..]) => fields::single(stored, &ETAG) == Some(tag),
        Some(_) => fields::date(stored, &LAST_MODIFIED).is_some_and(|modified| {
            fields::date(request, &IF_RANGE) == Some(modified)
                && fields::date(stored, &DATE).is_some_and(|date| date > modified)
        }),
    }
}
