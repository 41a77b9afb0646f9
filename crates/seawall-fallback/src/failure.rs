use std::{fmt, mem};

use http::{HeaderMap, StatusCode};
use seawall_core::{Answer, Error};

/// What a fallback function stands in for.
///
/// A failed response's body has been dropped, so the permits that travelled with it are free.
pub struct Failure {
    cause: Cause,
    can_resend: bool,
}

enum Cause {
    Response(StatusCode, HeaderMap),
    Error(Error),
    Value,
}

impl Failure {
    pub(crate) fn new(result: Result<impl Answer, Error>, can_resend: bool) -> Self {
        let cause = result.map_or_else(Cause::Error, |mut answer| {
            answer.http_mut().map_or(Cause::Value, |response| {
                Cause::Response(response.status(), mem::take(response.headers_mut()))
            })
        });
        Self { cause, can_resend }
    }

    /// The failure as a second service gets it, which has no use for the cause.
    pub(crate) fn unseen(can_resend: bool) -> Self {
        Self { cause: Cause::Value, can_resend }
    }

    /// The status, if the failure is a response.
    pub fn status(&self) -> Option<StatusCode> {
        match self.cause {
            Cause::Response(status, _) => Some(status),
            _ => None,
        }
    }

    /// The headers, if the failure is a response.
    pub fn headers(&self) -> Option<&HeaderMap> {
        match &self.cause {
            Cause::Response(_, headers) => Some(headers),
            _ => None,
        }
    }

    /// The error, if the failure is one.
    pub fn error(&self) -> Option<&Error> {
        match &self.cause {
            Cause::Error(error) => Some(error),
            _ => None,
        }
    }

    /// Takes the error, if the failure is one, so that the function can pass it on.
    pub fn into_error(self) -> Option<Error> {
        match self.cause {
            Cause::Error(error) => Some(error),
            _ => None,
        }
    }

    /// Whether sending the request elsewhere cannot duplicate a write.
    pub fn can_resend(&self) -> bool {
        self.can_resend
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut failure = f.debug_struct("Failure");
        failure.field("status", &self.status()).field("error", &self.error());
        failure.finish_non_exhaustive()
    }
}
