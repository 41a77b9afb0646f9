//! Header text that many responses share, kept once for the life of the process.
//!
//! A hit clones every stored name and value. Static text needs no reference count for that, and the
//! counts are most of what a hit costs, above all when threads fight over them.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{LazyLock, OnceLock},
};

use http::{
    HeaderName, HeaderValue,
    header::{
        ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH,
        CONTENT_TYPE, REFERRER_POLICY, SERVER, STRICT_TRANSPORT_SECURITY, VARY,
        X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
    },
};

use crate::rules::fields;

const PLACES: usize = 1024;
const MAX_LEN: usize = 64;
/// How many places a text may take.
const CHOICES: usize = 4;
const NUMBERS_END: u64 = 10_000;

/// The headers whose values come from a small vocabulary, and say nothing of a caller.
static STOCK: [HeaderName; 11] = [
    ACCEPT_RANGES,
    CACHE_CONTROL,
    CONTENT_ENCODING,
    CONTENT_LANGUAGE,
    CONTENT_TYPE,
    REFERRER_POLICY,
    SERVER,
    STRICT_TRANSPORT_SECURITY,
    VARY,
    X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
];

/// A text that finds no place is only slower to clone.
struct Table([OnceLock<Box<str>>; PLACES]);

impl Table {
    const fn new() -> Self {
        Self([const { OnceLock::new() }; PLACES])
    }

    fn keep(&self, text: &str) -> Option<&str> {
        let text = Some(text).filter(|text| text.len() <= MAX_LEN)?;
        let first = BuildHasherDefault::<DefaultHasher>::new().hash_one(text) as usize % PLACES;
        let places = (first..first + CHOICES).map(|place| &self.0[place % PLACES]);
        places.map(|place| &**place.get_or_init(|| text.into())).find(|&kept| kept == text)
    }
}

pub(crate) fn name(name: &HeaderName) -> HeaderName {
    static NAMES: Table = Table::new();
    // `from_static` panics on what it does not take.
    let is_plain = |text: &&str| text.bytes().all(|b| b == b'-' || b.is_ascii_alphanumeric());
    let kept = Some(name.as_str()).filter(is_plain).and_then(|text| NAMES.keep(text));
    kept.map_or_else(|| name.clone(), HeaderName::from_static)
}

/// `value` as static text, if it is of the kind that recurs.
pub(crate) fn value(name: &HeaderName, value: &HeaderValue) -> Option<HeaderValue> {
    static VALUES: Table = Table::new();
    if name == CONTENT_LENGTH {
        let length = fields::number(value.as_bytes()).filter(|&length| length < NUMBERS_END);
        return length.map(number).filter(|kept| kept == value);
    }
    let stock = Some(value).filter(|value| STOCK.contains(name) && !value.is_sensitive())?;
    VALUES.keep(stock.to_str().ok()?).map(HeaderValue::from_static)
}

/// Small numbers are cut from a table, since formatting one allocates twice.
#[inline]
pub(crate) fn number(number: u64) -> HeaderValue {
    static NUMBERS: LazyLock<String> =
        LazyLock::new(|| (0..NUMBERS_END).map(|number| format!("{number:04}")).collect());
    if number >= NUMBERS_END {
        return number.into();
    }
    let (end, digits) = (4 * (number as usize + 1), number.max(1).ilog10() as usize + 1);
    HeaderValue::from_static(&NUMBERS[end - digits..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_gives_back_the_same_text_or_none_and_keeps_what_it_has_when_full() {
        let table = Table::new();
        assert_eq!(table.keep(&"x".repeat(MAX_LEN + 1)), None);
        let longest = "x".repeat(MAX_LEN);
        assert_eq!(table.keep(&longest), Some(&*longest));
        let texts = (0..20 * PLACES).map(|number| number.to_string());
        let kept = texts.filter(|text| table.keep(text).inspect(|k| assert_eq!(k, text)).is_some());
        assert_eq!(kept.count(), PLACES - 1);
        assert_eq!(table.keep(&longest), Some(&*longest));
    }

    #[test]
    fn every_valid_name_and_value_comes_back_the_same() {
        for byte in 0..=u8::MAX {
            if let Ok(given) = HeaderName::from_bytes(&[b'x', byte]) {
                assert_eq!(name(&given), given);
            }
            if let Ok(given) = HeaderValue::from_bytes(&[b'x', byte]) {
                assert!(value(&SERVER, &given).is_none_or(|kept| kept == given));
            }
        }
    }

    #[test]
    fn a_value_that_may_be_a_callers_own_is_not_kept() {
        let mut given = HeaderValue::from_static("text");
        assert_eq!(value(&http::header::ETAG, &given), None);
        given.set_sensitive(true);
        assert_eq!(value(&SERVER, &given), None);
    }
}
