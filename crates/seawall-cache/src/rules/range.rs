//! `Range` (RFC 9110, section 14).

use std::ops::Range;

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
    let position =
        |digits| fields::number(digits).map(|n| usize::try_from(n).unwrap_or(usize::MAX));
    match (first, last) {
        ([], suffix) => Some(len.saturating_sub(position(suffix)?)..len),
        (first, []) => Some(position(first)?..len),
        (first, last) => {
            let (first, last) = (position(first)?, position(last)?);
            (first <= last).then(|| first..len.min(last.saturating_add(1)))
        }
    }
}
