//! A request's URI and headers, copied into one buffer.
//!
//! A clone would touch a reference count for each part, and keep the connection's buffers alive.

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Uri,
    uri::{Authority, Parts, PathAndQuery, Scheme},
};

/// The size of what leads each pair. From its lowest bit: the length of the first text in 24 bits,
/// whether the second is sensitive, and the length of the second.
const PREFIX: usize = size_of::<u64>();

#[derive(Default)]
pub(crate) struct Transcript {
    scheme: Option<Scheme>,
    /// Pairs of texts: the authority and the path, and then each header's name and value.
    buffer: Box<[u8]>,
    len: usize,
}

impl Transcript {
    pub(crate) fn capacity(&self) -> usize {
        self.buffer.len()
    }

    /// Replaces what it holds.
    pub(crate) fn write(&mut self, uri: &Uri, headers: &HeaderMap) {
        let authority = uri.authority().map_or("", Authority::as_str);
        let path = uri.path_and_query().map_or("", PathAndQuery::as_str);
        self.scheme = uri.scheme().cloned();
        while self.try_write(authority, path, headers).is_none() {
            let sizes = headers.iter().map(|(name, value)| name.as_str().len() + value.len());
            let texts = authority.len() + path.len() + sizes.sum::<usize>();
            // With many calls in flight most buffers are new, and doubling would leave them half empty.
            self.buffer = vec![0; texts + PREFIX * (1 + headers.len())].into();
        }
    }

    #[inline(always)]
    fn try_write(&mut self, authority: &str, path: &str, headers: &HeaderMap) -> Option<()> {
        let mut rest = put(&mut self.buffer, authority, path.as_bytes(), false)?;
        for (name, value) in headers {
            rest = put(rest, name.as_str(), value.as_bytes(), value.is_sensitive())?;
        }
        let unused = rest.len();
        self.len = self.buffer.len() - unused;
        Some(())
    }

    /// What it holds. That is `None` only if `http` refuses what it once accepted.
    pub(crate) fn read(&self) -> Option<(Uri, HeaderMap)> {
        let text = Bytes::copy_from_slice(&self.buffer[..self.len]);
        let mut rest = &*text;
        let mut pairs = std::iter::from_fn(move || take(&mut rest));

        let (authority, path, _) = pairs.next()?;
        let part = |part: &[u8]| (!part.is_empty()).then(|| text.slice_ref(part));
        let mut uri = Parts::default();
        uri.scheme = self.scheme.clone();
        uri.authority = part(authority).map(Authority::from_maybe_shared).transpose().ok()?;
        uri.path_and_query = part(path).map(PathAndQuery::from_maybe_shared).transpose().ok()?;

        let mut headers = HeaderMap::try_with_capacity(pairs.clone().count()).unwrap_or_default();
        for (name, value, is_sensitive) in pairs {
            let mut value = HeaderValue::from_maybe_shared(text.slice_ref(value)).ok()?;
            value.set_sensitive(is_sensitive);
            headers.try_append(HeaderName::from_lowercase(name).ok()?, value).ok()?;
        }
        Some((Uri::from_parts(uri).ok()?, headers))
    }
}

/// Writes a pair at the start of `buffer`, if it fits, and gives what is left.
#[inline(always)]
fn put<'a>(buffer: &'a mut [u8], first: &str, second: &[u8], mark: bool) -> Option<&'a mut [u8]> {
    let (prefix, rest) = buffer.split_first_chunk_mut::<PREFIX>()?;
    let (first_place, rest) = rest.split_at_mut_checked(first.len())?;
    let (second_place, rest) = rest.split_at_mut_checked(second.len())?;
    *prefix =
        ((second.len() as u64) << 25 | u64::from(mark) << 24 | first.len() as u64).to_le_bytes();
    copy(first_place, first.as_bytes());
    copy(second_place, second);
    Some(rest)
}

/// Most texts are so short that calling `memcpy` would cost more than the copy.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn by_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        if let (Some(to), Some(from)) = (to.first_chunk_mut::<N>(), from.first_chunk()) {
            *to = *from;
        }
        if let (Some(to), Some(from)) = (to.last_chunk_mut::<N>(), from.last_chunk()) {
            *to = *from;
        }
    }
    match from.len() {
        len if len > 64 => to.copy_from_slice(from),
        len if len > 32 => by_ends::<32>(to, from),
        len if len >= 16 => by_ends::<16>(to, from),
        len if len >= 8 => by_ends::<8>(to, from),
        len if len >= 4 => by_ends::<4>(to, from),
        _ => to.copy_from_slice(from),
    }
}

fn take<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8], bool)> {
    let prefix = u64::from_le_bytes(*rest.split_off(..PREFIX)?.first_chunk()?);
    let first = rest.split_off(..(prefix & 0xff_ffff) as usize)?;
    Some((first, rest.split_off(..(prefix >> 25) as usize)?, prefix >> 24 & 1 == 1))
}
