//! The text around a URL in another crate's error, and the text around a secret in that URL's
//! password, path and query. A NUL ends each piece.

#![no_main]

use std::io;

use seawall_core::Error;

/// No input may hold this, so it can only have come from a secret.
const SECRET: char = 'Z';

libfuzzer_sys::fuzz_target!(|text: &str| {
    let text = text.replace(SECRET, "");
    let mut pieces = text.split('\0');
    let mut piece = || pieces.next().unwrap_or_default();
    let (before, after) = (piece(), piece());
    let mut secret = |is_allowed: fn(char) -> bool| {
        format!("{}{SECRET}{}", piece(), piece()).replace(|c| !is_allowed(c), "")
    };
    // The http crate lets a path and a query hold more than RFC 3986 does.
    let [path, query] = [(); 2].map(|()| secret(|c| c.is_ascii_graphic()));
    let password = secret(|c| c.is_ascii_graphic() && c != '"');
    for url in [
        format!("https://ann:{password}@a.example"),
        format!("https://a.example/{path}"),
        format!("https://a.example?{query}"),
        format!("https://ann:{password}@a.example:8443/{path}?{query}"),
    ] {
        let shown = format!("{:?}", Error::new(io::Error::other([before, &url, after].concat())));
        assert!(!shown.contains(SECRET), "{before}{url}{after} is shown as {shown}");
    }
});
