//! Keeps a response that repeats its request's credentials out of the second tier.

use http::HeaderValue;
use seawall_core::{
    __private::secrets::{is_secret, names_secret},
    Head,
};

use crate::{key::resource::original_uri, store::Entry};

/// Shorter text is not searched for, since it is in too many responses by chance.
const MIN_SECRET: usize = 8;
/// The most secrets that a response is searched for.
const MAX_SECRETS: usize = 64;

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
