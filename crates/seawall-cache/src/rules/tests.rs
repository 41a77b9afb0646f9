//! The edges of the rules, which are awkward to reach through the layer.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::*;
use crate::config::CacheConfig;

const EARLY: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
const LATE: &str = "Sun, 06 Nov 1994 08:49:38 GMT";

fn headers(lines: &[(&str, &str)]) -> HeaderMap {
    lines.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn audience(
    request: &HeaderMap,
    status: u16,
    response: &HeaderMap,
    config: &CacheConfig,
) -> Option<Selector> {
    let status = StatusCode::from_u16(status).unwrap();
    let freshness = Freshness::of(status, response, Duration::ZERO, config.private);
    storing::audience(request, status, response, &freshness, config)
}

fn is_stored(request: &HeaderMap, status: u16, response: &HeaderMap, config: &CacheConfig) -> bool {
    audience(request, status, response, config).is_some()
}

#[test]
fn only_commas_outside_quotes_split_a_list() {
    let line = br#"a="1,\",2" , b\,c,, d"#;
    let expected = [&br#"a="1,\",2""#[..], br"b\", b"c", b"", b"d"];
    assert_eq!(fields::split(line).collect::<Vec<_>>(), expected);
}

#[test]
fn a_ban_counts_beside_a_quoted_value_and_with_a_list_of_fields() {
    let said = Directives::of(&headers(&[("cache-control", r#"no-cache="a", no-store"#)]));
    assert!(said.no_cache && said.no_store);
}

#[test]
fn a_ttl_of_zero_gives_no_lifetime_whatever_the_age() {
    let freshness = Freshness::of(StatusCode::OK, &HeaderMap::new(), Duration::from_secs(9), false);
    assert_eq!(freshness.lifetime(&CacheConfig::default().ttl(Duration::ZERO)), Duration::ZERO);
}

#[test]
fn a_part_must_end_inside_the_whole() {
    let held = |value| range::held(&headers(&[("content-range", value)]), 2);
    assert_eq!(["bytes 2-3/4", "bytes 2-3/3"].map(held), [Some((2..4, 4)), None]);
}

#[test]
fn public_or_private_lets_any_status_be_stored() {
    let config = CacheConfig::default().private(true);
    for (directive, expected) in [("public", true), ("private", true), ("no-transform", false)] {
        let response = headers(&[("cache-control", directive), ("etag", "\"a\"")]);
        assert_eq!(is_stored(&HeaderMap::new(), 500, &response, &config), expected);
    }
}

#[test]
fn a_response_with_too_many_headers_is_not_stored() {
    let mut response = headers(&[("cache-control", "max-age=60")]);
    while response.len() <= storing::MAX_HEADERS {
        assert!(is_stored(&HeaderMap::new(), 200, &response, &CacheConfig::default()));
        response.append(HeaderName::from_static("x"), HeaderValue::from(1));
    }
    assert!(!is_stored(&HeaderMap::new(), 200, &response, &CacheConfig::default()));
}

#[test]
fn a_ttl_covers_an_authorized_response_only_if_that_states_no_lifetime() {
    let request = headers(&[("authorization", "a")]);
    let minute = Some(Duration::from_secs(60));
    for (ttl, line, expected) in [
        (minute, ("etag", "\"a\""), true),
        (minute, ("cache-control", "max-age=60"), false),
        (None, ("etag", "\"a\""), false),
    ] {
        let config = CacheConfig::default().ttl(ttl);
        assert_eq!(is_stored(&request, 200, &headers(&[line]), &config), expected);
    }
}

#[test]
fn a_response_that_lets_its_caller_in_is_stored_only_on_someones_word() {
    let config = CacheConfig::default().ignore_headers(vec!["X-Page-Token".to_owned()]);
    for (directives, line, expected) in [
        ("max-age=60", ("set-cookie", "session=1"), false),
        ("max-age=60, public", ("set-cookie", "session=1"), true),
        ("max-age=60, public", ("x-access-token", "1"), false),
        ("max-age=60", ("x-page-token", "1"), true),
    ] {
        let response = headers(&[("cache-control", directives), line]);
        assert_eq!(is_stored(&HeaderMap::new(), 200, &response, &config), expected, "{line:?}");
    }
}

#[test]
fn a_response_that_is_never_fresh_is_shared_only_if_public_or_anonymous_and_strongly_tagged() {
    for (request, directives, etag, is_personal) in [
        ("accept", "max-age=0", r#""a""#, false),
        ("accept", "max-age=0", r#"W/"a""#, true),
        ("accept", "max-age=0, public", r#"W/"a""#, false),
        ("authorization", "max-age=0, must-revalidate", r#""a""#, true),
        ("authorization", "max-age=9, must-revalidate", r#""a""#, false),
    ] {
        let response = headers(&[("cache-control", directives), ("etag", etag)]);
        let selector =
            audience(&headers(&[(request, "a")]), 200, &response, &CacheConfig::default());
        assert_eq!(selector.unwrap().personal, is_personal, "{request} {directives} {etag}");
    }
}

#[test]
fn either_validator_makes_a_request_conditional() {
    let is_conditional = |name| validators::is_conditional(&headers(&[(name, "a")]));
    let names = ["if-none-match", "if-modified-since", "accept"];
    assert_eq!(names.map(is_conditional), [true, true, false]);
}

#[test]
fn a_date_allows_a_range_only_if_it_was_already_past_when_the_response_was_made() {
    let allows = |date| {
        let stored = headers(&[("last-modified", EARLY), ("date", date)]);
        validators::allows_range(&headers(&[("if-range", EARLY)]), &stored)
    };
    assert_eq!([EARLY, LATE].map(allows), [false, true]);
}

#[test]
fn the_preferred_language_is_the_one_heaviest() {
    for (line, expected) in [
        ("de;q=0.5, en ; Q=0.8", Some("en")),
        ("de;q=0.5, en", Some("en")),
        ("de, en", None),
        ("de;q=0, en;q=high", None),
    ] {
        let request = headers(&[("accept-language", line)]);
        assert_eq!(language::preferred(&request), expected.map(str::as_bytes), "{line}");
    }
}

#[test]
fn a_confirmation_drops_the_old_date_and_age_even_if_it_has_none() {
    let stored = headers(&[("date", EARLY), ("age", "9"), ("x-a", "1")]);
    assert_eq!(storing::updated(&stored, &HeaderMap::new()), Some(headers(&[("x-a", "1")])));
}
