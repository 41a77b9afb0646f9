//! The records of the second tier. Each starts with a tag that names its kind and its version.
//!
//! Numbers are big-endian, and byte strings have a 32-bit length in front. Times are milliseconds
//! of wall time, since no other clock means the same in another process.

use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use tokio::time::Instant;

use crate::{
    rules::{
        Freshness, Selector,
        storing::{MAX_HEADERS, MAX_VARY},
    },
    store::{Entry, MAX_SELECTORS, is_placeholder, storable_headers},
};

const INDEX: &[u8] = b"SWi1";
const ENTRY: &[u8] = b"SWe1";
const VERSIONS: [Version; 4] =
    [Version::HTTP_11, Version::HTTP_10, Version::HTTP_2, Version::HTTP_3];

/// How a resource's responses are chosen.
pub(crate) struct IndexRecord {
    /// Part of the responses' keys, so that none outlives the index.
    pub(crate) generation: u64,
    pub(crate) expires: Duration,
    pub(crate) selectors: Vec<Selector>,
}

/// The time since the Unix epoch.
pub(crate) fn wall_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl IndexRecord {
    pub(crate) fn encode(&self) -> Bytes {
        let mut out = INDEX.to_vec();
        out.put_u64(self.generation);
        put_time(&mut out, self.expires);
        put_len(&mut out, self.selectors.len());
        for selector in &self.selectors {
            out.put_u8(selector.personal.into());
            put_len(&mut out, selector.vary.len());
            selector.vary.iter().for_each(|name| put_bytes(&mut out, name.as_ref()));
        }
        out.into()
    }

    pub(crate) fn decode(record: &[u8]) -> Option<Self> {
        let input = &mut record.strip_prefix(INDEX)?;
        let (generation, expires) = (input.try_get_u64().ok()?, get_time(input)?);
        let mut selectors = Vec::new();
        for _ in 0..get_len(input, MAX_SELECTORS)? {
            let personal = input.try_get_u8().ok()? != 0;
            let vary = (0..get_len(input, MAX_VARY)?).map(|_| get_name(input));
            selectors.push(Selector { vary: vary.collect::<Option<_>>()?, personal });
        }
        Some(Self { generation, expires, selectors })
    }
}

pub(crate) fn encode_entry(entry: &Entry, now: Instant, wall: Duration) -> Bytes {
    let mut out = Vec::with_capacity(entry.weight());
    out.put_slice(ENTRY);
    out.put_u16(entry.status.as_u16());
    put_len(&mut out, VERSIONS.iter().position(|&version| version == entry.version).unwrap_or(0));
    put_time(&mut out, wall.saturating_sub(now.saturating_duration_since(entry.arrived)));
    put_time(&mut out, entry.freshness.initial_age);
    let headers = entry.headers.iter().filter(|(name, value)| !is_placeholder(name, value));
    let headers: Vec<_> = headers.collect();
    put_len(&mut out, headers.len());
    for (name, value) in headers {
        put_bytes(&mut out, name.as_ref());
        put_bytes(&mut out, value.as_bytes());
    }
    out.put_u64(entry.body.len() as u64);
    out.put_slice(&entry.body);
    out.into()
}

pub(crate) fn decode_entry(
    record: &[u8],
    private: bool,
    now: Instant,
    wall: Duration,
) -> Option<Entry> {
    let input = &mut record.strip_prefix(ENTRY)?;
    let status = StatusCode::from_u16(input.try_get_u16().ok()?).ok()?;
    let version = VERSIONS[get_len(input, VERSIONS.len() - 1)?];
    let (resident, initial_age) = (wall.saturating_sub(get_time(input)?), get_time(input)?);
    let mut headers = HeaderMap::new();
    // The cache adds `Content-Length` after it has counted the headers.
    for _ in 0..get_len(input, MAX_HEADERS + 1)? {
        headers
            .try_append(get_name(input)?, HeaderValue::from_bytes(get_bytes(input)?).ok()?)
            .ok()?;
    }
    if input.try_get_u64().ok()? != input.len() as u64 {
        return None;
    }
    let freshness = Freshness::of(status, &headers, initial_age, private);
    let (headers, arrived) = (storable_headers(&headers), now.checked_sub(resident)?);
    Entry { status, version, headers, body: Bytes::new(), freshness, arrived }
        .complete(Bytes::copy_from_slice(input))
}

fn put_time(out: &mut Vec<u8>, time: Duration) {
    out.put_u64(time.as_millis().try_into().unwrap_or(u64::MAX));
}

fn put_len(out: &mut Vec<u8>, len: usize) {
    out.put_u32(len.try_into().unwrap_or(u32::MAX));
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_len(out, bytes.len());
    out.put_slice(bytes);
}

fn get_time(input: &mut &[u8]) -> Option<Duration> {
    input.try_get_u64().ok().map(Duration::from_millis)
}

fn get_len(input: &mut &[u8], most: usize) -> Option<usize> {
    usize::try_from(input.try_get_u32().ok()?).ok().filter(|&len| len <= most)
}

fn get_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = get_len(input, usize::MAX)?;
    input.split_off(..len)
}

fn get_name(input: &mut &[u8]) -> Option<HeaderName> {
    HeaderName::from_bytes(get_bytes(input)?).ok()
}
