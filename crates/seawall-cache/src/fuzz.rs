//! The parsers, as fuzz targets. Each panics if what it parses breaks a rule that must always hold.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderValue, Request, StatusCode,
    header::{AGE, CACHE_CONTROL, CONTENT_RANGE, DATE, EXPIRES, LAST_MODIFIED, VARY},
};
use tokio::time::Instant;

use crate::{
    config::CacheConfig,
    key::Resource,
    remote::codec::{self, IndexRecord},
    rules::{
        Directives, Freshness, cache_status, freshness,
        range::{self, Wanted},
        storing,
    },
};

/// Lines of `Cache-Control`, `Expires`, `Date`, `Age`, `Last-Modified` and `Vary`, in turn.
pub fn cache_control(data: &[u8]) {
    let names = [CACHE_CONTROL, EXPIRES, DATE, AGE, LAST_MODIFIED, VARY];
    let lines = names.iter().cycle().zip(data.split(|&byte| byte == b'\n').take(64));
    let mut headers: HeaderMap = lines
        .filter_map(|(name, line)| Some((name.clone(), HeaderValue::from_bytes(line).ok()?)))
        .collect();
    let (config, asked) = (CacheConfig::default(), Directives::of(&headers));
    let age = freshness::initial_age(&headers, Duration::ZERO, SystemTime::UNIX_EPOCH);
    let freshness = Freshness::of(StatusCode::OK, &headers, age, false);
    freshness.fitness(age, &asked, &config);

    headers.append(CACHE_CONTROL, HeaderValue::from_static("private"));
    let audience =
        storing::audience(&HeaderMap::new(), StatusCode::OK, &headers, &freshness, &config);
    assert!(audience.is_none(), "something hid `private`");
}

/// A byte for the length of a body, and then a `Range` or a `Content-Range`.
pub fn range(data: &[u8]) {
    let Some((&len, header)) = data.split_first() else { return };
    let len = usize::from(len);
    if let Wanted::Part(part) = range::wanted(header, len) {
        assert!(part.start < part.end && part.end <= len);
    }
    let Ok(value) = HeaderValue::from_bytes(header) else { return };
    let stored = HeaderMap::from_iter([(CONTENT_RANGE, value)]);
    if let Some((held, total)) = range::held(&stored, len) {
        assert!(held.len() == len && held.end <= total);
    }
}

/// A `Location`.
pub fn location(data: &[u8]) {
    let request = Request::new(());
    Resource::of((&request).into()).resolve(data);
}

/// A record from the second tier.
pub fn stored_entry(data: &[u8]) {
    if let Some(index) = IndexRecord::decode(data) {
        assert!(
            IndexRecord::decode(&index.encode())
                .is_some_and(|again| again.selectors == index.selectors)
        );
    }
    let (now, wall) = (Instant::now(), Duration::from_secs(1 << 30));
    if let Some(entry) = codec::decode_entry(data, false, now, wall) {
        let answer = entry.answer((&Request::new(())).into(), now, cache_status::hit());
        assert!(!answer.headers().contains_key("set-cookie"));
        let again = codec::decode_entry(&codec::encode_entry(&entry, now, wall), false, now, wall);
        assert!(again.is_none_or(|again| again.body == entry.body && again.status == entry.status));
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn record() -> Vec<u8> {
        let headers =
            HeaderMap::from_iter([(CACHE_CONTROL, HeaderValue::from_static("max-age=5"))]);
        let config = CacheConfig::default();
        let entry = crate::store::Entry::arriving(
            StatusCode::OK,
            http::Version::HTTP_2,
            headers,
            Duration::ZERO,
            &config,
        );
        codec::encode_entry(
            &entry.complete("body".into()).unwrap(),
            Instant::now(),
            codec::wall_time(),
        )
        .into()
    }

    #[test]
    fn a_record_that_is_cut_short_or_runs_on_is_a_miss() {
        let (record, now) = (record(), Instant::now());
        let decode = |record: &[u8]| codec::decode_entry(record, false, now, codec::wall_time());
        assert_eq!(decode(&record).unwrap().version, http::Version::HTTP_2);
        assert!((0..record.len()).all(|len| decode(&record[..len]).is_none()));
        assert!(decode(&[&record[..], b"x"].concat()).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_header_breaks_a_parser(
            text in r#"(max-age|s-maxage|max-stale|bytes|Thu|Aug|GMT|\.\./|[0-9]{1,22}|[-=, "\\/:?#é\n]){0,12}"#,
            ranged in "[ -~]bytes[= ][0-9]{0,3}-[0-9]{0,3}(/[0-9]{1,3})?",
        ) {
            for target in [cache_control, range, location] {
                target(text.as_bytes());
                target(ranged.as_bytes());
            }
        }

        #[test]
        fn no_damaged_record_breaks_the_decoder(at: prop::sample::Index, byte: u8) {
            let mut record = record();
            *at.get_mut(&mut record) = byte;
            stored_entry(&record);
        }
    }
}
