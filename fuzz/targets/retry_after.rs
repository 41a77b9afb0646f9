//! A line for `Date`, and then lines of `Retry-After`.

#![no_main]

use std::time::Duration;

use http::{
    HeaderMap, HeaderValue,
    header::{DATE, RETRY_AFTER},
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let names = [DATE].into_iter().chain(std::iter::repeat_n(RETRY_AFTER, 8));
    let headers: HeaderMap = names
        .zip(data.split(|&byte| byte == b'\n'))
        .filter_map(|(name, line)| Some((name, HeaderValue::from_bytes(line).ok()?)))
        .collect();
    let wait = seawall_core::retry_after(&headers);

    // No other line can shorten the wait that a plain number asks for.
    let lines = headers.get_all(RETRY_AFTER).iter().filter_map(|line| line.to_str().ok());
    for seconds in lines.filter(|line| !line.starts_with('+')).flat_map(str::parse::<u32>) {
        assert!(wait >= Some(Duration::from_secs(seconds.into())));
    }
});
