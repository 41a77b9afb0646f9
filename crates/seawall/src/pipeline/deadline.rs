//! Carries a call's deadline between services.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use seawall_core::{__private::grpc, ConfigError, config::require, context};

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
        /// Tells the upstream how long each attempt has left.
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
        let Some(left) = context::time_left() else { return };
        let left = self.read(headers).map_or(left, |given| given.min(left)).as_nanos();
        // Rounded up, so that the upstream does not give up while this side still waits.
        let (name, text) = if grpc::is_grpc(headers) {
            let counts =
                GRPC_UNITS[2..].iter().map(|&(unit, nanos)| (left.div_ceil(nanos.into()), unit));
            let (count, unit) =
                { counts }.find(|(count, _)| *count <= GRPC_MAX).unwrap_or((GRPC_MAX, 'H'));
            (GRPC_TIMEOUT, format!("{count}{unit}"))
        } else {
            (self.0.clone(), left.div_ceil(1_000_000).to_string())
        };
        if let Ok(value) = HeaderValue::try_from(text) {
            let _ = headers.try_insert(name, value);
        }
    }

    fn read(&self, headers: &HeaderMap) -> Option<Duration> {
        if !grpc::is_grpc(headers) {
            return headers.get(&self.0)?.to_str().ok()?.parse().ok().map(Duration::from_millis);
        }
        let text = headers.get(GRPC_TIMEOUT)?.to_str().ok()?;
        GRPC_UNITS.iter().find_map(|&(unit, nanos)| {
            Duration::from_nanos(nanos).checked_mul(text.strip_suffix(unit)?.parse().ok()?)
        })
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
            context::DeadlineScope::after(given).enter(|| wire.write(&mut headers));
            let told = wire.take(&mut headers).unwrap();
            assert!(told.saturating_sub(given) <= Duration::from_millis(1).max(given / 10_000));
        }
    }
}
