//! What a request is about, whoever asks: the unit of invalidation.

use std::fmt::Write;

use http::{Uri, header::HOST};
use seawall_core::Head;

use super::digest::{Digest, Digester};
use crate::tier::Invalidation;

/// How many path segments a prefix tells apart.
const DEPTH: usize = 16;

/// A host, a path and a query. The scheme and the spelling of the host belong to the variant, so a
/// write to `http://a:80/` also invalidates `https://A/`.
#[derive(Clone, Copy)]
pub(crate) struct Resource<'a> {
    host: &'a [u8],
    path: &'a str,
    query: Option<&'a str>,
}

/// The URI as the caller sent it. A nested axum router strips its prefix, which makes different
/// routes look alike.
#[inline]
pub(crate) fn original_uri(head: Head<'_>) -> &Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(original)) = head.extensions.get()
        && original.authority() == head.uri.authority()
    {
        return original;
    }
    head.uri
}

impl<'a> Resource<'a> {
    #[inline]
    pub(crate) fn of(head: Head<'a>) -> Self {
        let uri = original_uri(head);
        let host = || head.headers.get(HOST).map_or(&[][..], |host| host.as_bytes());
        Self::new(uri, uri.authority().map_or_else(host, |authority| authority.as_str().as_bytes()))
    }

    #[inline]
    fn new(uri: &'a Uri, authority: &'a [u8]) -> Self {
        let host = authority.rsplit(|&byte| byte == b'@').next().unwrap_or_default();
        let host = host.strip_suffix(b":80").or_else(|| host.strip_suffix(b":443")).unwrap_or(host);
        Self { host, path: uri.path(), query: uri.query() }
    }

    #[inline]
    pub(crate) fn digest(&self) -> Digest {
        let has_capitals = self.host.iter().any(u8::is_ascii_uppercase);
        let lowered = has_capitals.then(|| self.host.to_ascii_lowercase());
        let host = lowered.as_deref().unwrap_or(self.host);
        Digest::recall(|digester| digester.part(host).part(self.path).optional(self.query))
    }

    /// The resource's key in invalidations and in the second tier. It is a hash for each segment of
    /// the path, so that a prefix can be purged, then one of the path and query, then the digest.
    pub(crate) fn name(&self) -> String {
        self.name_on_any_host() + &self.digest().to_hex()
    }

    fn name_on_any_host(&self) -> String {
        let target = Digester::portable().part(self.path).optional(self.query).finish();
        format!("{}.{:016x}.", name_of_path(self.path), target.short())
    }

    /// The name of what `reference` points to, if that is on the same host.
    pub(crate) fn resolve(&self, reference: &[u8]) -> Option<String> {
        let reference = str::from_utf8(reference).ok()?.split('#').next()?;
        let is_absolute = reference.split(['/', '?']).next()?.ends_with(':');
        let uri: Uri = match reference.as_bytes() {
            [] => return Some(self.name()),
            _ if is_absolute => reference.parse(),
            [b'/', b'/', ..] => format!("http:{reference}").parse(),
            [b'/', ..] => reference.parse(),
            [b'?', ..] => format!("{}{reference}", self.path).parse(),
            _ => join(self.path, reference).parse(),
        }
        .ok()?;
        let other =
            Resource::new(&uri, uri.authority().map_or(self.host, |host| host.as_str().as_bytes()));
        other.host.eq_ignore_ascii_case(self.host).then(|| other.name())
    }
}

fn join(base: &str, relative: &str) -> String {
    let mut directory = base.rsplit_once('/').map_or("", |(directory, _)| directory);
    let mut rest = relative;
    while let Some((step @ ("." | ".."), after)) = rest.split_once('/') {
        if step == ".." {
            directory = directory.rsplit_once('/').map_or("", |(parent, _)| parent);
        }
        rest = after;
    }
    format!("{directory}/{rest}")
}

fn name_of_path(path: &str) -> String {
    let mut so_far = Digester::portable();
    let segments = path.split('/').filter(|segment| !segment.is_empty()).take(DEPTH);
    segments.fold(String::new(), |mut name, segment| {
        let _ = write!(name, "{:016x}/", so_far.part(segment).finish().short());
        name
    })
}

/// The digest at the end of a resource's name.
pub(crate) fn digest_in(name: &str) -> Option<Digest> {
    Digest::from_hex(name.rsplit('.').next()?)
}

/// Covers `uri`: on its host, or without one, on every host.
pub(crate) fn exactly(uri: &Uri) -> Invalidation {
    match uri.authority() {
        Some(host) => Invalidation::Key(Resource::new(uri, host.as_str().as_bytes()).name()),
        None => Invalidation::Prefix(Resource::new(uri, &[]).name_on_any_host()),
    }
}

/// Covers `path` and all below it, on every host.
pub(crate) fn below(path: &str) -> Invalidation {
    Invalidation::Prefix(name_of_path(path))
}
