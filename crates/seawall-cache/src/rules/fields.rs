//! The syntax that header fields share (RFC 9110, section 5.6).

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName};

/// Splits a line at the commas outside quotes, and trims each piece.
pub(crate) fn split(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut quoted, mut escaped) = (false, false);
    let is_separator = move |&byte: &u8| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = quoted,
            b'"' => quoted = !quoted,
            b',' => return !quoted,
            _ => {}
        }
        false
    };
    line.split(is_separator).map(<[u8]>::trim_ascii)
}

/// The members of a list field, over all its lines.
pub(crate) fn list<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| split(line.as_bytes())).filter(|member| !member.is_empty())
}

/// The value of a field that has exactly one line.
pub(crate) fn single<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a [u8]> {
    let mut lines = headers.get_all(name).into_iter();
    lines.next().filter(|_| lines.next().is_none()).map(|line| line.as_bytes().trim_ascii())
}

/// `text` before and after the first `separator`.
pub(crate) fn cut(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|&byte| byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}

/// A run of digits. One that overflows is the largest number.
pub(crate) fn number(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    (!digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
        .then(|| digits.iter().fold(0, add))
}

/// A count of seconds, at most 2^31 (RFC 9111, section 1.2.2).
pub(crate) fn seconds(digits: &[u8]) -> Option<Duration> {
    number(digits).map(|seconds| Duration::from_secs(seconds.min(1 << 31)))
}

/// A field that holds one date.
pub(crate) fn date(headers: &HeaderMap, name: &HeaderName) -> Option<SystemTime> {
    let text = str::from_utf8(single(headers, name)?).ok()?;
    httpdate::parse_http_date(text).ok().or_else(|| lenient_date(text))
}

/// Caches match dates in any letter case (RFC 9111, section 4.2), and the weekday adds nothing.
fn lenient_date(text: &str) -> Option<SystemTime> {
    const DAYS: [&str; 7] =
        ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
    let (day, rest) = text.split_at(text.find([',', ' ']).filter(|_| text.len() <= 40)?);
    let mut in_word = false;
    let capitalise = |letter: char| {
        let follows = std::mem::replace(&mut in_word, letter.is_ascii_alphabetic());
        if follows { letter.to_ascii_lowercase() } else { letter.to_ascii_uppercase() }
    };
    let rest = rest.chars().map(capitalise).collect::<String>().replace("Gmt", "GMT");
    DAYS.iter().find_map(|name| {
        let name = if day.len() == 3 { &name[..3] } else { name };
        httpdate::parse_http_date(&format!("{name}{rest}")).ok()
    })
}
