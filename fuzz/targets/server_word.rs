//! Lines of values for the headers in which a server speaks of its quota and of retries.

#![no_main]

use std::time::Duration;

use http::{HeaderValue, Response};
use seawall_core::{__private::quota_reset, Body, Outcome, Resend};

const NAMES: [&str; 8] = [
    "x-ratelimit-reset",
    "ratelimit",
    "retry-after-ms",
    "x-should-retry",
    "date",
    "x-ratelimit-reset-after",
    "ratelimit-remaining",
    "ratelimit-reset",
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut response = Response::builder().status(429).header("x-ratelimit-remaining", "0");
    for (name, line) in NAMES.into_iter().zip(data.split(|&byte| byte == b'\n')) {
        if let Ok(value) = HeaderValue::from_bytes(line) {
            response = response.header(name, value);
        }
    }
    let response = response.body(Body::empty()).unwrap();

    // No header makes a write safe to repeat by default.
    assert_ne!(Outcome::Response(&response).verdict().resend, Resend::Always);
    // No other quota can shorten the wait that a plain number asks for.
    let (headers, reset) = (response.headers(), quota_reset(response.headers()));
    let text = headers.get(NAMES[0]).and_then(|value| value.to_str().ok());
    if let Some(seconds) = text.filter(|it| !it.starts_with('+')).and_then(|it| it.parse::<u16>().ok())
        && !headers.contains_key("x-ratelimit-reset-after")
    {
        assert!(reset >= Some(Duration::from_secs(seconds.into())));
    }
});
