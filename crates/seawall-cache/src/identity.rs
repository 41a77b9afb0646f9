//! What says who is calling, or lets a caller in.
//!
//! These go by names, so they are guesses. A wrong yes only costs a hit.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{SET_COOKIE, USER_AGENT},
};
use seawall_core::Head;

use crate::{entry::Entry, resource::original_uri, rules::fields};

const SET_COOKIE2: HeaderName = HeaderName::from_static("set-cookie2");

/// Shorter text is in too many responses by chance.
const MIN_SECRET: usize = 8;
/// A session id that cannot be guessed is at least this long, whatever its cookie is called.
const MIN_SESSION_ID: usize = 16;
/// The most secrets that a response is searched for.
const MAX_SECRETS: usize = 64;

/// A set of the letters in `text`, in either case, and perhaps of others.
#[inline]
fn letters(text: &[u8]) -> u32 {
    text.iter().fold(0, |set, byte| set | 1 << (byte % 32))
}

// Inlined, so that the words' letters are constants. They rule out most words without a search.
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

fn names_secret(name: &[u8]) -> bool {
    has_any(name, &["auth", "bearer", "cert", "cookie", "credential", "csrf", "jwt", "key"])
        || has_any(name, &["passw", "secret", "sess", "signature", "token", "xsrf"])
}

fn is_secret(name: &HeaderName, value: &HeaderValue) -> bool {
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

/// The credentials in a request's headers, userinfo and query.
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub(crate) fn of(request: Head<'_>) -> Self {
        let uri = original_uri(request);
        let headers = request.headers.iter().filter(|(name, value)| is_secret(name, value));
        let userinfo = uri.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
        let query = uri.query().into_iter().flat_map(|query| query.split('&'));
        let query = query.filter_map(|pair| pair.split_once('='));
        let query = query.filter(|&(name, _)| name == "sig" || names_secret(name.as_bytes()));
        let values = headers.flat_map(|(_, value)| text(value.as_bytes()));
        let values = values
            .chain(userinfo.into_iter().flat_map(|(userinfo, _)| userinfo.split(':')))
            .chain(query.map(|(_, value)| value));
        // Of `Bearer a` and `id=a; b=c`, a response would repeat only the values.
        let pieces = values.flat_map(|value| value.split([' ', ';', ','])).map(|piece| {
            let piece = piece.trim_end_matches('=');
            piece.split_once('=').map_or(piece, |(_, value)| value).trim_matches('"')
        });
        let secrets = pieces.filter(|piece| piece.len() >= MIN_SECRET).take(MAX_SECRETS + 1);
        Self(secrets.map(str::to_owned).collect())
    }

    /// Whether `entry` may hold a credential: it repeats one of these, or has a value so marked.
    pub(crate) fn may_be_in(&self, entry: &Entry) -> bool {
        let values = entry.headers.values().map(HeaderValue::as_bytes);
        let mut texts = values.chain([&*entry.body]).flat_map(text);
        self.0.len() > MAX_SECRETS
            || entry.headers.values().any(HeaderValue::is_sensitive)
            || (!self.0.is_empty()
                && texts.any(|text| self.0.iter().any(|secret| text.contains(secret))))
    }
}

/// The runs of `bytes` that are text, and long enough to hold a secret.
fn text(bytes: &[u8]) -> impl Iterator<Item = &str> {
    bytes.utf8_chunks().map(|chunk| chunk.valid()).filter(|run| run.len() >= MIN_SECRET)
}
