//! Recognises the headers and cookies that say who is calling, or that let a caller in.
//!
//! These functions go by names, so they guess. Guessing yes wrongly only costs a hit.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{SET_COOKIE, USER_AGENT},
};
use seawall_core::__private::secrets::{has_any, is_secret, names_secret};

use super::fields;

const SET_COOKIE2: HeaderName = HeaderName::from_static("set-cookie2");

/// A session id that cannot be guessed is at least this long, whatever its cookie is called.
const MIN_SESSION_ID: usize = 16;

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
