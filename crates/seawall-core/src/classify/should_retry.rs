use http::{HeaderMap, HeaderName};

/// OpenAI and Anthropic send the first, and Stripe the second.
static NAMES: [HeaderName; 2] =
    [HeaderName::from_static("x-should-retry"), HeaderName::from_static("stripe-should-retry")];

/// Whether a failed response says outright that it is worth retrying. If it says both, it is not.
pub(crate) fn should_retry(headers: &HeaderMap) -> Option<bool> {
    let values = NAMES.iter().flat_map(|name| headers.get_all(name));
    let read = |value: &[u8]| {
        let is = |word: &[u8]| value.trim_ascii().eq_ignore_ascii_case(word);
        (is(b"true") || is(b"false")).then(|| is(b"true"))
    };
    values.filter_map(|value| read(value.as_bytes())).min()
}
