//! Carries a call's deadline between services.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use seawall_core::{
    __private::{Moment, grpc},
    ConfigError,
    config::require,
    context::{self, Deadline},
};

const GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// The units of `grpc-timeout` in nanoseconds, of which a value holds at most eight digits' worth.
const GRPC_UNITS: [(char, u64); 6] = [
    ('n', 1),
    ('u', 1_000),
    ('m', 1_000_000),
    ('S', 1_000_000_000),
    ('M', 60_000_000_000),
    ('H', 3_600_000_000_000),
];
const GRPC_MAX: u128 = 99_999_999;

seawall_core::settings! {
    serde if feature = "serde";
    /// How a pipeline shares deadlines with other services.
    pub struct DeadlineConfig {
        /// Tells the upstream how long each attempt has left. A gRPC server is told only of a time
        /// that bounds the response stream too.
        send: bool = true,
        /// Ends a call when the time that its caller gave is up. Only for callers that are trusted:
        /// the breaker counts these timeouts as it does any other.
        accept: bool = false,
        /// The header that holds the time left, in milliseconds. gRPC always uses `grpc-timeout`.
        header: String = "x-timeout-ms".into(),
    }
}

impl DeadlineConfig {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        require(self.wire().is_some(), "header", "must be a header name")
    }

    pub(super) fn wire(&self) -> Option<DeadlineHeader> {
        self.header.parse().ok().map(DeadlineHeader)
    }
}

#[derive(Debug)]
pub(super) struct DeadlineHeader(HeaderName);

impl DeadlineHeader {
    /// The time that the caller gave. The header is removed, so that it is in no cache key.
    pub(super) fn take(&self, headers: &mut HeaderMap) -> Option<Duration> {
        let given = self.read(headers);
        headers.remove(&self.0);
        given
    }

    /// Writes the time left, unless the request already gives less.
    pub(super) fn write(&self, headers: &mut HeaderMap) {
        if grpc::is_grpc(headers) {
            return write_grpc_timeout(headers);
        }
        let Some(left) = context::time_left() else { return };
        let left = self.read(headers).map_or(left, |given| given.min(left));
        // Rounded up, so that the upstream does not give up while this side still waits.
        let millis = u64::try_from(left.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
        let _ = headers.try_insert(&self.0, millis.into());
    }

    fn read(&self, headers: &HeaderMap) -> Option<Duration> {
        if grpc::is_grpc(headers) {
            return grpc_timeout(headers);
        }
        headers.get(&self.0)?.to_str().ok()?.parse().ok().map(Duration::from_millis)
    }
}

/// The time that these headers give to a gRPC call.
pub(super) fn grpc_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(GRPC_TIMEOUT)?.to_str().ok()?;
    GRPC_UNITS.iter().find_map(|&(unit, nanos)| {
        Duration::from_nanos(nanos).checked_mul(text.strip_suffix(unit)?.parse().ok()?)
    })
}

/// Writes the time left for the whole call, rounded up, unless the request already gives less.
///
/// A server ends the response stream when this time is up, so a deadline for the head will not do.
pub(super) fn write_grpc_timeout(headers: &mut HeaderMap) {
    let end = Deadline::current().body_at;
    if end == Moment::NEVER {
        return;
    }
    let left = end.since(Moment::now());
    let left = grpc_timeout(headers).map_or(left, |given| given.min(left)).as_nanos();
    let mut counts =
        GRPC_UNITS[2..].iter().map(|&(unit, nanos)| (left.div_ceil(nanos.into()), unit));
    let (count, unit) = counts.find(|(count, _)| *count <= GRPC_MAX).unwrap_or((GRPC_MAX, 'H'));
    if let Ok(value) = HeaderValue::try_from(format!("{count}{unit}")) {
        let _ = headers.try_insert(GRPC_TIMEOUT, value);
    }
}

#[cfg(fuzzing)]
impl DeadlineConfig {
    /// A fuzz target: whatever time a caller gives, an attempt is told no more, rounding aside.
    pub fn fuzz(data: &[u8]) {
        let Ok(value) = HeaderValue::from_bytes(data) else { return };
        let wire = Self::default().wire().unwrap();
        for (name, kind) in [(wire.0.clone(), "text/plain"), (GRPC_TIMEOUT, "application/grpc")] {
            let kind = (http::header::CONTENT_TYPE, HeaderValue::from_static(kind));
            let mut headers = HeaderMap::from_iter([(name, value.clone()), kind]);
            let given = wire.read(&headers).unwrap_or(Duration::MAX);
            let mut scope = context::DeadlineScope::after(given);
            scope.cover_body();
            scope.enter(|| wire.write(&mut headers));
            let told = wire.take(&mut headers).unwrap_or(given);
            assert!(told.saturating_sub(given) <= Duration::from_millis(1).max(given / 10_000));
        }
    }
}
