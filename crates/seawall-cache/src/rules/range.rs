//! `Range` (RFC 9110, section 14).

use std::ops::Range;

use http::{HeaderMap, header::CONTENT_RANGE};

use super::fields;

/// What a `Range` header asks of a body.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Wanted {
    /// The header is invalid, in another unit or asks for several ranges, so it is ignored.
    Whole,
    Part(Range<usize>),
    Unsatisfiable,
}

pub(crate) fn wanted(header: &[u8], len: usize) -> Wanted {
    match bounds(header, len) {
        None => Wanted::Whole,
        Some(range) if range.is_empty() => Wanted::Unsatisfiable,
        Some(range) => Wanted::Part(range),
    }
}

fn bounds(header: &[u8], len: usize) -> Option<Range<usize>> {
    let (unit, set) = fields::cut(header, b'=')?;
    let mut ranges = fields::split(set).filter(|range| !range.is_empty());
    let (first, last) = fields::cut(ranges.next()?, b'-')?;
    if !unit.eq_ignore_ascii_case(b"bytes") || ranges.next().is_some() || len == 0 {
        return None;
    }
    match (first, last) {
        ([], suffix) => Some(len.saturating_sub(position(suffix)?)..len),
        (first, []) => Some(position(first)?..len),
        (first, last) => {
            let (first, last) = (position(first)?, position(last)?);
            (first <= last).then(|| first..len.min(last.saturating_add(1)))
        }
    }
}

/// Which bytes a stored 206 with a body of `len` holds, and of how many. One that ends early still
/// holds those that came (RFC 9111, section 3.3).
pub(crate) fn held(stored: &HeaderMap, len: usize) -> Option<(Range<usize>, usize)> {
    let header = fields::single(stored, &CONTENT_RANGE)?.strip_prefix(b"bytes ")?;
    let (range, total) = fields::cut(header, b'/')?;
    let (first, last) = fields::cut(range, b'-')?;
    let (first, last, total) = (position(first)?, position(last)?, position(total)?);
    let end = first.checked_add(len)?;
    (last < total && end <= last + 1).then_some((first..end, total))
}

fn position(digits: &[u8]) -> Option<usize> {
    fields::number(digits).map(|number| usize::try_from(number).unwrap_or(usize::MAX))
}
