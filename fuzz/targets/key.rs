//! A line for a `Key`, and then lines of `X-Forwarded-For`.

#![no_main]

use std::net::{IpAddr, SocketAddr};

use http::{HeaderValue, Request};
use seawall_core::Key;

fn text(key: &Key, peer: [u8; 4], forwarded: &[&[u8]]) -> Option<String> {
    let mut request = Request::new(());
    request.extensions_mut().insert(SocketAddr::from((peer, 1)));
    for line in forwarded.iter().flat_map(|line| HeaderValue::from_bytes(line)) {
        request.headers_mut().append("x-forwarded-for", line);
    }
    key.with_text((&request).into(), str::to_owned)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut lines = data.split(|&byte| byte == b'\n');
    let key = lines.next().and_then(|line| str::from_utf8(line).ok()?.parse::<Key>().ok());
    let mut forwarded: Vec<_> = lines.take(8).collect();
    if let Some(key) = key {
        assert_eq!(key.to_string().parse::<Key>().unwrap().to_string(), key.to_string());
        text(&key, [10, 0, 0, 1], &forwarded);
    }

    let key = "peer:10.0.0.0/8".parse().unwrap();
    assert!(text(&key, [10, 0, 0, 1], &forwarded).unwrap().parse::<IpAddr>().is_ok());
    // Whatever a client writes, it cannot choose its key: directly, or through a proxy.
    assert_eq!(text(&key, [192, 0, 2, 1], &forwarded).unwrap(), "192.0.2.1");
    forwarded.push(b"192.0.2.1");
    assert_eq!(text(&key, [10, 0, 0, 1], &forwarded).unwrap(), "192.0.2.1");
});
