//! A file server whose connections break.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Response};
use tokio::time::sleep;

pub(crate) fn file() -> Bytes {
    (0..250_000_u32).flat_map(u32::to_be_bytes).collect()
}

/// Answers with `file` from where the request asks, and breaks after 100 kB.
pub(crate) fn cut_short(headers: &HeaderMap, file: &Bytes) -> Response<Body> {
    let range = headers.get("range").map(|range| range.to_str().unwrap());
    let start =
        range.map_or(0, |range| range["bytes=".len()..].trim_end_matches('-').parse().unwrap());
    let (len, end) = (file.len(), file.len().min(start + 100_000));
    let mut response =
        Response::builder().header("etag", "\"1\"").header("content-length", len - start);
    if range.is_some() {
        response = response
            .status(206)
            .header("content-range", format!("bytes {start}-{}/{len}", len - 1));
    }
    // The pause lets the server send what it has before it closes the connection.
    let cut = stream::once(sleep(Duration::from_millis(5))).map(|()| Err("cut"));
    response.body(Body::from_stream(stream::iter([Ok(file.slice(start..end))]).chain(cut))).unwrap()
}
