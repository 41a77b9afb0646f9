//! gRPC's statuses, which travel in headers or trailers under an HTTP 200.

use std::time::Duration;

use http::{HeaderMap, HeaderName, header::CONTENT_TYPE};

use crate::classify::{Resend, Verdict};

pub(crate) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(crate) const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

const UNKNOWN: u8 = 2;
pub(crate) const DEADLINE_EXCEEDED: u8 = 4;
pub(crate) const PERMISSION_DENIED: u8 = 7;
pub(crate) const RESOURCE_EXHAUSTED: u8 = 8;
pub(crate) const INTERNAL: u8 = 13;
pub(crate) const UNAVAILABLE: u8 = 14;
const DATA_LOSS: u8 = 15;

/// Whether these are the headers of a gRPC request or response.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// The verdict on the gRPC status in these headers or trailers, if they have one.
pub fn verdict(headers: &HeaderMap) -> Option<Verdict> {
    let code = headers.get(STATUS)?.to_str().ok().and_then(|code| code.parse().ok());
    let verdict = verdict_of_code(code.unwrap_or(UNKNOWN));
    // A pushback that is not a count of milliseconds asks for no retry at all.
    Some(match headers.get(PUSHBACK).map(|millis| millis.to_str().ok()?.parse().ok()) {
        None => verdict,
        Some(None) => Verdict { resend: Resend::Never, ..verdict },
        Some(Some(millis)) => verdict.after(Some(Duration::from_millis(millis))),
    })
}

pub(crate) fn verdict_of_code(code: u8) -> Verdict {
    match code {
        UNAVAILABLE | DEADLINE_EXCEEDED => Verdict::TRANSIENT,
        RESOURCE_EXHAUSTED => Verdict::THROTTLED,
        UNKNOWN | INTERNAL | DATA_LOSS => Verdict::FAILURE,
        _ => Verdict::SUCCESS,
    }
}
