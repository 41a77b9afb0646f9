//! gRPC's statuses, which travel in headers or trailers under an HTTP 200.

use std::time::Duration;

use http::{HeaderMap, HeaderName, header::CONTENT_TYPE};

use crate::classify::{Resend, Verdict};

pub(crate) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(crate) const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
const PREVIOUS_ATTEMPTS: HeaderName = HeaderName::from_static("grpc-previous-rpc-attempts");

/// The status of a call that worked.
pub const OK: u8 = 0;
pub(crate) const CANCELLED: u8 = 1;
/// The status of a call that gives none, or one that is not defined.
pub const UNKNOWN: u8 = 2;
pub(crate) const DEADLINE_EXCEEDED: u8 = 4;
pub(crate) const PERMISSION_DENIED: u8 = 7;
pub(crate) const RESOURCE_EXHAUSTED: u8 = 8;
pub(crate) const INTERNAL: u8 = 13;
pub(crate) const UNAVAILABLE: u8 = 14;
const DATA_LOSS: u8 = 15;

/// The name of each status in metrics and spans, by its code.
const LABELS: [&str; 17] = [
    "grpc_ok",
    "grpc_cancelled",
    "grpc_unknown",
    "grpc_invalid_argument",
    "grpc_deadline_exceeded",
    "grpc_not_found",
    "grpc_already_exists",
    "grpc_permission_denied",
    "grpc_resource_exhausted",
    "grpc_failed_precondition",
    "grpc_aborted",
    "grpc_out_of_range",
    "grpc_unimplemented",
    "grpc_internal",
    "grpc_unavailable",
    "grpc_data_loss",
    "grpc_unauthenticated",
];

/// Whether these are the headers of a gRPC request or response.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// Writes how many attempts came before attempt `number`, unless that is the first.
pub fn note_attempt(headers: &mut HeaderMap, number: u32) {
    if number > 1 {
        let _ = headers.try_insert(PREVIOUS_ATTEMPTS, (number - 1).into());
    }
}

/// The code of the gRPC status in these headers or trailers, if they have one.
pub fn code(headers: &HeaderMap) -> Option<u8> {
    let code = headers.get(STATUS)?.to_str().ok().and_then(|code| code.parse().ok());
    Some(code.filter(|code| usize::from(*code) < LABELS.len()).unwrap_or(UNKNOWN))
}

/// A name for a status in metrics and spans, such as `grpc_not_found`.
pub fn label(code: u8) -> &'static str {
    LABELS.get(usize::from(code)).unwrap_or(&LABELS[usize::from(UNKNOWN)])
}

/// The verdict on the gRPC status in these headers or trailers, if they have one.
pub fn verdict(headers: &HeaderMap) -> Option<Verdict> {
    Some(verdict_of(code(headers)?, headers))
}

/// The verdict on a status, given the metadata that came with it.
pub(crate) fn verdict_of(code: u8, metadata: &HeaderMap) -> Verdict {
    let verdict = match code {
        // A caller that cancels reads no status, so `CANCELLED` is the server giving up. It is how
        // tonic answers for a handler that has timed out.
        UNAVAILABLE | DEADLINE_EXCEEDED | CANCELLED => Verdict::TRANSIENT,
        RESOURCE_EXHAUSTED => Verdict::THROTTLED,
        UNKNOWN | INTERNAL | DATA_LOSS => Verdict::FAILURE,
        _ => return Verdict::SUCCESS,
    };
    let Some(pushback) = metadata.get(PUSHBACK) else { return verdict };
    // By gRFC A6, a pushback that is negative or not a 32-bit integer asks for no retry at all.
    let millis = pushback.to_str().ok().and_then(|millis| millis.parse::<i32>().ok());
    match millis.and_then(|millis| millis.try_into().ok()).map(Duration::from_millis) {
        None => Verdict { resend: Resend::Never, ..verdict },
        delay => Verdict { delay, is_delay_exact: true, ..verdict },
    }
}
