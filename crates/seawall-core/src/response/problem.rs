//! Shows an error to an HTTP or gRPC caller.

use http::{
    HeaderValue, Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER},
};

use crate::{
    body::Body,
    classify::grpc,
    error::{Error, ErrorKind},
    response::{Outcome, Report, Source},
};

impl Error {
    /// The HTTP status that stands for this error.
    pub fn status(&self) -> StatusCode {
        match self.kind() {
            ErrorKind::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            _ if self.is_timeout() => StatusCode::GATEWAY_TIMEOUT,
            ErrorKind::CircuitOpen
            | ErrorKind::BulkheadFull
            | ErrorKind::TooManyAbandoned
            | ErrorKind::ShuttingDown => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Rejected => StatusCode::FORBIDDEN,
            ErrorKind::MissingPeer => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::Inner | ErrorKind::Timeout | ErrorKind::ResponseTooLarge => {
                StatusCode::BAD_GATEWAY
            }
        }
    }

    /// This error as an `application/problem+json` response with `status`. It names no layer and
    /// quotes no inner error. Layers further out judge it as they would the error.
    pub fn to_response(&self, status: StatusCode) -> Response<Body> {
        let body = format!(
            r#"{{"type":"about:blank","title":"{}","status":{},"detail":"{}","kind":"{}"}}"#,
            status.canonical_reason().unwrap_or_default(),
            status.as_u16(),
            self.kind().describe(),
            self.kind().as_str(),
        );
        let mut response = self.carried_by(body.into(), "application/problem+json");
        *response.status_mut() = status;
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if matches!(self.status(), StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS)
        {
            let wait = self.retry_after().unwrap_or_default();
            let seconds = wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into());
            response.headers_mut().insert(RETRY_AFTER, seconds.max(1).into());
        }
        response
    }

    /// This error as a gRPC response that is all headers.
    pub fn to_grpc_response(&self) -> Response<Body> {
        let mut response = self.carried_by(Body::empty(), "application/grpc");
        let headers = response.headers_mut();
        headers.insert(grpc::STATUS, u16::from(grpc_code(self)).into());
        headers.insert("grpc-message", HeaderValue::from_static(self.kind().describe()));
        if let Some(wait) = self.retry_after() {
            // Rounded up, since a client waits exactly this long.
            let millis = i32::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(i32::MAX);
            headers.insert(grpc::PUSHBACK, millis.into());
        }
        response
    }

    fn carried_by(&self, body: Body, content_type: &'static str) -> Response<Body> {
        let mut response = Response::new(body);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        let extensions = response.extensions_mut();
        // Nothing tells which services a response has passed through, so it proves nothing.
        extensions.insert(self.verdict().unproven());
        extensions.insert(self.kind());
        extensions.insert(Report::new(Outcome::Error(self).attempts(), Source::Upstream));
        response
    }
}

/// The gRPC status code that stands for `error`.
pub(crate) fn grpc_code(error: &Error) -> u8 {
    match error.kind() {
        ErrorKind::Timeout | ErrorKind::RequestTimeout => grpc::DEADLINE_EXCEEDED,
        ErrorKind::RateLimited | ErrorKind::RequestTooLarge | ErrorKind::ResponseTooLarge => {
            grpc::RESOURCE_EXHAUSTED
        }
        ErrorKind::Rejected => grpc::PERMISSION_DENIED,
        ErrorKind::MissingPeer => grpc::INTERNAL,
        _ => error.cause().map_or(grpc::UNAVAILABLE, |cause| cause.grpc_code),
    }
}
