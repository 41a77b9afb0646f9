//! Recognises the headers and cookies that say who is calling, or that let a caller in.
//!
//! These functions go by names, so they guess. Guessing yes wrongly only costs a hit.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{SET_COOKIE, USER_AGENT},
};

use super::fields;

const SET_COOKIE2: HeaderName = HeaderName::from_static("set-cookie2");

/// A session id that cannot be guessed is at least this long, whatever its cookie is called.
const MIN_SESSION_ID: usize = 16;

/// A bit for each letter in `text`, in either case. Other characters may set further bits.
#[inline]
fn letters(text: &[u8]) -> u32 {
    text.iter().fold(0, |set, byte| set | 1 << (byte % 32))
}

/// Whether `name` contains any of `words`. Comparing letters rules out most words without a search.
#[inline]
fn has_any(name: &[u8], words: &[&str]) -> bool {
    let held = letters(name);
    let mut words = words.iter().map(|word| word.as_bytes());
    words.any(|word| letters(word) & !held == 0 && contains(name, word))
}

#[inline(never)]
fn contains(name: &[u8], word: &[u8]) -> bool {
    name.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word))
}

pub(crate) fn names_secret(name: &[u8]) -> bool {
    has_any(name, &["auth", "bearer", "cert", "cookie", "credential", "csrf", "jwt", "key"])
        || has_any(name, &["passw", "secret", "sess", "signature", "token", "xsrf"])
}

pub(crate) fn is_secret(name: &HeaderName, value: &HeaderValue) -> bool {
    value.is_sensitive() || names_secret(name.as_ref())
}

/// Whether a request header looks like a credential, or like the user that a proxy found in one.
pub(crate) fn is_credential(name: &HeaderName, value: &HeaderValue) -> bool {
    is_secret(name, value)
        || (has_any(name.as_ref(), &["email", "identity", "oidc", "principal", "user"])
            && name != USER_AGENT
            && name != "sec-fetch-user")
}

fn cookies(response: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = response.get_all(SET_COOKIE).into_iter().chain(response.get_all(SET_COOKIE2));
    lines.map(HeaderValue::as_bytes)
}

pub(crate) fn sets_cookie(response: &HeaderMap) -> bool {
    cookies(response).next().is_some()
}

/// Whether a response sets a cookie that looks like a session's, rather than a preference.
pub(crate) fn starts_session(response: &HeaderMap) -> bool {
    cookies(response).any(|cookie| {
        let pair = fields::cut(cookie, b';').map_or(cookie, |(pair, _)| pair);
        let (name, value) = fields::cut(pair, b'=').unwrap_or((b"", pair));
        value.len() >= MIN_SESSION_ID
            || names_secret(name)
            || has_any(name, &["login", "sid", "uid", "user"])
            || has_any(cookie, &["httponly"])
    })
}

/// Whether a response header hands out a credential, as `Set-Cookie` would.
pub(crate) fn grants_credential(name: &HeaderName) -> bool {
    const ENDINGS: [&str; 9] = [
        "api-key",
        "apikey",
        "jwt",
        "password",
        "secret",
        "session",
        "session-id",
        "sessionid",
        "token",
    ];
    ENDINGS.iter().any(|ending| name.as_str().ends_with(ending))
}
