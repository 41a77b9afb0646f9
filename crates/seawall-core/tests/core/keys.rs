use std::net::SocketAddr;

use http::{HeaderValue, Request};
use seawall_core::{Inbound, Key, KeyHash};

fn key(text: &str) -> Key {
    text.parse().unwrap()
}

fn client(key: &Key, peer: &str, forwarded: &[&str]) -> String {
    let mut request = Request::builder().extension(peer.parse::<SocketAddr>().unwrap());
    for line in forwarded {
        request = request.header("x-forwarded-for", *line);
    }
    key.with_text((&request.body(()).unwrap()).into(), str::to_owned).unwrap()
}

#[test]
fn keys_are_read_in_any_case_and_written_in_one() {
    for (text, written) in [
        ("None", "none"),
        (" ORIGIN ", "origin"),
        ("header: X-Tenant", "header:x-tenant"),
        ("peer", "peer"),
        ("peer:10.0.0.0/8, ::1", "peer:10.0.0.0/8,::1/128"),
    ] {
        assert_eq!(key(text).to_string(), written);
    }
    for text in ["", "host", "custom", "origin:a", "header", "header:a b", "peer:a", "peer:::1,"] {
        assert!(text.parse::<Key>().is_err(), "{text}");
    }
}

#[test]
fn an_origin_is_scheme_host_and_port_unless_a_client_chose_it() {
    let hash = |uri| Key::origin().hash(&Request::get(uri).body(()).unwrap());
    assert_eq!(hash("https://a.test:1/path?query"), KeyHash::of("https://a.test:1"));
    for other in ["http://a.test:1/", "https://a.test:2/", "https://b.test:1/"] {
        assert_ne!(hash(other), hash("https://a.test:1/"));
    }
    assert_eq!(hash("/path"), KeyHash::NONE);
    let inbound = Request::get("http://a.test/").extension(Inbound("a.test".parse().unwrap()));
    assert_eq!(Key::origin().hash(&inbound.body(()).unwrap()), KeyHash::NONE);
}

#[test]
fn header_values_that_are_not_text_are_still_told_apart() {
    let hash = |value: &[u8]| {
        let request = Request::builder().header("t", HeaderValue::from_bytes(value).unwrap());
        key("header:t").hash(&request.body(()).unwrap())
    };
    assert_eq!(hash(b"a"), KeyHash::of("a"));
    assert_ne!(hash(b"\xfe"), hash(b"\xff"));
    assert_eq!(key("header:t").hash(&Request::new(())), KeyHash::NONE);
}

#[test]
fn a_peer_is_an_ipv4_address_or_an_ipv6_network_whatever_it_claims() {
    for (peer, expected) in [
        ("192.0.2.1:1", "192.0.2.1"),
        ("[::ffff:192.0.2.1]:1", "192.0.2.1"),
        ("[2001:db8:0:1:2:3:4:5]:1", "2001:db8:0:1::"),
    ] {
        for key in [key("peer"), key("peer:10.0.0.0/8")] {
            assert_eq!(client(&key, peer, &["198.51.100.1"]), expected);
        }
    }
}

#[test]
fn behind_proxies_the_client_is_the_last_address_that_is_not_theirs() {
    for (lines, expected) in [
        (&["198.51.100.1, 192.0.2.1, 10.0.0.2"][..], "192.0.2.1"),
        (&["198.51.100.1", "192.0.2.1:443", "::ffff:10.0.0.2"], "192.0.2.1"),
        (&["[2001:db8::1]:443"], "2001:db8::"),
        (&["198.51.100.1, unknown, 10.0.0.2"], "10.0.0.2"),
        (&[], "10.0.0.1"),
    ] {
        assert_eq!(client(&key("peer:10.0.0.0/8"), "10.0.0.1:1", lines), expected);
    }
}

#[test]
fn an_origin_has_one_spelling_in_requests_and_in_text() {
    for (url, usual) in [
        ("HTTP://A.test:80/Path", "http://a.test"),
        ("http://user:P@a.test.:/", "http://a.test"),
        ("https://a.test:0443", "https://a.test"),
        ("http://a.test:00", "http://a.test:0"),
        ("https://a.test:80", "https://a.test:80"),
        ("https://a.test.:08443?q", "https://a.test:8443"),
        ("WSS://10.0.0.1:443", "wss://10.0.0.1"),
        ("http://[0:0::A]:80", "http://[::a]"),
        ("http://[::1]:8080", "http://[::1]:8080"),
    ] {
        let (key, request) = (Key::origin(), Request::get(url).body(()).unwrap());
        assert_eq!(key.with_text((&request).into(), str::to_owned).unwrap(), usual);
        assert_eq!([Ok(key.hash(&request)), key.hash_text(url)], [Ok(KeyHash::of(usual)); 2]);
    }
    assert_eq!(key("peer").hash_text("[2001:DB8::7]:1"), Ok(KeyHash::of("2001:db8::")));
}
