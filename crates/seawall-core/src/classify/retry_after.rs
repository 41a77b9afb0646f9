use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{DATE, RETRY_AFTER},
};

/// The finer forms of `Retry-After` that OpenAI, Anthropic and Azure send beside it.
static IN_MILLISECONDS: [HeaderName; 2] =
    [HeaderName::from_static("retry-after-ms"), HeaderName::from_static("x-ms-retry-after-ms")];

/// The wait that a response asks for: by `retry-after-ms`, or else by `Retry-After`, as seconds or
/// as a date in any of HTTP's three formats.
///
/// A date is measured from the response's own `Date`, so the two clocks need not agree. Of several
/// values the longest counts, and one that makes no sense is ignored.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let millis = IN_MILLISECONDS.iter().flat_map(|name| headers.get_all(name));
    let exact = millis.filter_map(|value| Some(seconds(text(value)?)? / 1000)).max();
    let wait = |value| {
        let text = text(value)?;
        seconds(text).or_else(|| Some(until(httpdate::parse_http_date(text).ok()?, headers)))
    };
    exact.or_else(|| headers.get_all(RETRY_AFTER).iter().filter_map(wait).max())
}

/// How far off `time` is by the clock of the server that sent `headers`, or by ours if it gave none.
pub(super) fn until(time: SystemTime, headers: &HeaderMap) -> Duration {
    let sent = headers.get(DATE).and_then(|date| httpdate::parse_http_date(text(date)?).ok());
    time.duration_since(sent.unwrap_or_else(SystemTime::now)).unwrap_or_default()
}

pub(super) fn text(value: &HeaderValue) -> Option<&str> {
    value.to_str().ok().map(str::trim)
}

/// HTTP allows no fraction, but servers send them.
pub(super) fn seconds(text: &str) -> Option<Duration> {
    let is_decimal = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let seconds = text.parse().ok().filter(|_| is_decimal)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(value: &[u8]) -> Option<Duration> {
        let mut headers = HeaderMap::new();
        headers.insert(DATE, HeaderValue::from_static("Sun, 06 Nov 1994 08:49:30 GMT"));
        headers.insert(RETRY_AFTER, HeaderValue::from_bytes(value).unwrap());
        retry_after(&headers)
    }

    #[test]
    fn reads_seconds_and_every_date_format() {
        for value in [
            "7",
            " 007 ",
            "Sun, 06 Nov 1994 08:49:37 GMT",
            "Sunday, 06-Nov-94 08:49:37 GMT",
            "Sun Nov  6 08:49:37 1994",
        ] {
            assert_eq!(parse(value.as_bytes()), Some(Duration::from_secs(7)), "{value}");
        }
        assert_eq!(parse(b"0.5"), Some(Duration::from_millis(500)));
        assert_eq!(parse(b"Sun, 06 Nov 1994 08:00:00 GMT"), Some(Duration::ZERO));
        assert_eq!(parse(&[b'9'; 400]), Some(Duration::MAX));
    }

    #[test]
    fn ignores_nonsense() {
        for value in [&b"1m0s"[..], b"-3", b"NaN", b"inf", b"1e3", b"", b".", b"1.2.3", b"\xff"] {
            assert_eq!(parse(value), None, "{value:?}");
        }
    }
}
