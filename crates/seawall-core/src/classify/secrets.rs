//! Recognises credentials. These functions go by names, so they guess.

use http::{HeaderMap, HeaderName, HeaderValue};

/// A bit for each letter in `text`, in either case. Other characters may set further bits.
#[inline]
fn letters(text: &[u8]) -> u32 {
    text.iter().fold(0, |set, byte| set | 1 << (byte % 32))
}

/// Whether `name` contains any of `words`. Comparing letters rules out most words without a search.
#[inline]
pub fn has_any(name: &[u8], words: &[&str]) -> bool {
    let held = letters(name);
    let mut words = words.iter().map(|word| word.as_bytes());
    words.any(|word| letters(word) & !held == 0 && contains(name, word))
}

#[inline(never)]
fn contains(name: &[u8], word: &[u8]) -> bool {
    name.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word))
}

/// Whether a header, a cookie or a parameter with this name is likely to hold a secret.
pub fn names_secret(name: &[u8]) -> bool {
    has_any(name, &["auth", "bearer", "cert", "cookie", "credential", "csrf", "jwt", "key"])
        || has_any(name, &["passw", "secret", "sess", "signature", "token", "xsrf"])
}

/// Whether a header is marked as a secret, or is named like one.
pub fn is_secret(name: &HeaderName, value: &HeaderValue) -> bool {
    value.is_sensitive() || names_secret(name.as_ref())
}

/// The values of the headers by which an upstream usually tells whose quota a call uses.
#[inline]
pub fn callers(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let names = headers.keys().filter(|name| {
        matches!(
            name.as_str(),
            "authorization"
                | "x-api-key"
                | "api-key"
                | "x-goog-api-key"
                | "cookie"
                | "x-forwarded-for"
        )
    });
    names.flat_map(|name| headers.get_all(name)).map(HeaderValue::as_bytes)
}
