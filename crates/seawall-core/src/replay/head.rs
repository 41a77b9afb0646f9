//! A request's URI and headers, copied into one buffer.
//!
//! A clone would allocate, touch a reference count for each part, and keep the connection's buffers
//! alive.

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Uri,
    uri::{Authority, Parts, PathAndQuery, Scheme},
};

/// The length that a header's value is expected to have.
const USUAL_VALUE: usize = 32;

#[derive(Default)]
pub(super) struct SavedHead {
    scheme: Option<Scheme>,
    /// The authority, the path, and then the value of each header.
    text: Vec<u8>,
    authority_len: usize,
    path_len: usize,
    /// Each header's name, the length of its value, and whether that is sensitive.
    headers: Vec<(HeaderName, usize, bool)>,
}

impl SavedHead {
    /// The bytes that it has allocated.
    pub(super) fn capacity(&self) -> usize {
        self.text.capacity() + self.headers.capacity() * size_of::<(HeaderName, usize, bool)>()
    }

    /// Replaces what it holds.
    pub(super) fn write(&mut self, uri: &Uri, headers: &HeaderMap) {
        let authority = uri.authority().map_or("", Authority::as_str);
        let path = uri.path_and_query().map_or("", PathAndQuery::as_str);
        self.scheme = uri.scheme().cloned();
        (self.authority_len, self.path_len) = (authority.len(), path.len());
        self.text.clear();
        // A fresh buffer would otherwise grow several times over.
        self.text.reserve(authority.len() + path.len() + headers.len() * USUAL_VALUE);
        self.text.extend_from_slice(authority.as_bytes());
        self.text.extend_from_slice(path.as_bytes());
        self.headers.truncate(headers.len());
        self.headers.reserve(headers.len() - self.headers.len());
        for (place, (name, value)) in headers.iter().enumerate() {
            self.text.extend_from_slice(value.as_bytes());
            let (len, is_sensitive) = (value.len(), value.is_sensitive());
            match self.headers.get_mut(place) {
                // A program's requests mostly have the same headers, so the name is there already.
                Some(known) if known.0 == name => (known.1, known.2) = (len, is_sensitive),
                _ => self.set_header(place, name, len, is_sensitive),
            }
        }
    }

    #[inline(never)]
    fn set_header(&mut self, place: usize, name: &HeaderName, len: usize, is_sensitive: bool) {
        let header = (name.clone(), len, is_sensitive);
        match self.headers.get_mut(place) {
            Some(known) => *known = header,
            None => self.headers.push(header),
        }
    }

    /// What it holds. That is `None` only if `http` refuses what it once accepted.
    pub(super) fn read(&self) -> Option<(Uri, HeaderMap)> {
        let mut text = Bytes::copy_from_slice(&self.text);
        let mut part = |len| (len > 0).then(|| text.split_to(len));
        let mut uri = Parts::default();
        uri.scheme = self.scheme.clone();
        uri.authority =
            part(self.authority_len).map(Authority::from_maybe_shared).transpose().ok()?;
        uri.path_and_query =
            part(self.path_len).map(PathAndQuery::from_maybe_shared).transpose().ok()?;

        let mut headers = HeaderMap::try_with_capacity(self.headers.len()).unwrap_or_default();
        for (name, len, is_sensitive) in &self.headers {
            let mut value = HeaderValue::from_maybe_shared(text.split_to(*len)).ok()?;
            value.set_sensitive(*is_sensitive);
            headers.try_append(name.clone(), value).ok()?;
        }
        Some((Uri::from_parts(uri).ok()?, headers))
    }
}
