//! `Content-Range` (RFC 9110, section 14.4).

use http::{HeaderMap, header::CONTENT_RANGE};

/// The bytes that a 206 holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ContentRange {
    pub(super) start: u64,
    /// The offset after the last byte.
    pub(super) end: u64,
    pub(super) total: Option<u64>,
}

impl ContentRange {
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        let mut values = headers.get_all(CONTENT_RANGE).iter();
        Self::parse(values.next().filter(|_| values.next().is_none())?.to_str().ok()?)
    }

    fn parse(text: &str) -> Option<Self> {
        let (unit, rest) = text.split_once(' ')?;
        let (range, total) = rest.split_once('/')?;
        let (first, last) = range.split_once('-')?;
        let (start, end) = (number(first)?, number(last)?.checked_add(1)?);
        let total = if total == "*" { None } else { Some(number(total)?) };
        let is_valid = start < end && total.is_none_or(|total| end <= total);
        (is_valid && unit.eq_ignore_ascii_case("bytes")).then_some(Self { start, end, total })
    }
}

/// Digits only: `parse` alone would also take a sign.
pub(super) fn number(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

/// A fuzz target: a range that is accepted is not empty, is within its total, and reads back the same.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    let Some(range) = str::from_utf8(data).ok().and_then(ContentRange::parse) else { return };
    assert!(range.start < range.end && range.total.is_none_or(|total| range.end <= total));
    let total = range.total.map_or("*".into(), |total| total.to_string());
    let text = format!("bytes {}-{}/{total}", range.start, range.end - 1);
    assert_eq!(ContentRange::parse(&text), Some(range));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_range_of_bytes_within_its_total_is_accepted() {
        let range = |start, end, total| Some(ContentRange { start, end, total });
        assert_eq!(ContentRange::parse("bytes 5-9/10"), range(5, 10, Some(10)));
        assert_eq!(ContentRange::parse("Bytes 0-0/*"), range(0, 1, None));
        for text in [
            "bytes 5-10/10",
            "bytes 9-5/10",
            "bytes 5-4/10",
            "bytes */10",
            "bytes +5-9/10",
            "items 5-9/10",
            "bytes 0-18446744073709551615/*",
            "",
        ] {
            assert_eq!(ContentRange::parse(text), None, "{text}");
        }
    }
}
