use std::{any::Any, fmt, time::Duration};

use http::{HeaderMap, Response, StatusCode};

use crate::{
    body::Body,
    classify::{Health, Resend, Statuses, Verdict, grpc, quota_reset, retry_after, should_retry},
    error::Error,
    response::{Answer, NotRedirected, Redirected, Report, final_url},
};

/// What a call came back with.
#[derive(Clone, Copy)]
pub enum Outcome<'a> {
    /// An HTTP response, of any status.
    Response(&'a http::Response<Body>),
    /// The `Ok` value of a call that is not HTTP.
    Value(&'a dyn Any),
    /// An error.
    Error(&'a Error),
}

impl<'a> Outcome<'a> {
    /// The outcome of a layer's result.
    #[inline]
    pub fn of<A: Answer>(result: &'a Result<A, Error>) -> Self {
        result.as_ref().map_or_else(Self::Error, A::outcome)
    }

    /// Returns the verdict of the default rules, without asking any judge.
    #[inline]
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Response(response) => of_response(response),
            Self::Value(_) => Verdict::SUCCESS,
            Self::Error(error) if error.is_secondhand() => error.verdict().unproven(),
            Self::Error(error) => error.verdict(),
        }
    }

    /// The status, if this is an HTTP response.
    pub fn status(self) -> Option<StatusCode> {
        match self {
            Self::Response(response) => Some(response.status()),
            _ => None,
        }
    }

    /// The headers, if this is an HTTP response.
    pub fn headers(self) -> Option<&'a HeaderMap> {
        match self {
            Self::Response(response) => Some(response.headers()),
            _ => None,
        }
    }

    /// Whether `statuses` lists this outcome's gRPC code, or else its HTTP status. It is `None` if
    /// the outcome has neither, or the list says nothing of that protocol.
    pub fn is_in(self, statuses: &Statuses) -> Option<bool> {
        match self.grpc_status() {
            Some((code, _)) => statuses.lists_grpc(code),
            None => statuses.lists_http(self.status()?),
        }
    }

    /// The gRPC code that the upstream answered with, and the metadata beside it.
    pub(crate) fn grpc_status(self) -> Option<(u8, &'a HeaderMap)> {
        match self {
            Self::Response(response) if response.status() == StatusCode::OK => {
                Some((grpc::code(response.headers())?, response.headers()))
            }
            #[cfg(feature = "tonic")]
            Self::Error(error) if error.kind() == crate::error::ErrorKind::Inner => {
                let status = error.downcast_ref::<tonic::Status>()?;
                // A status with a source stands for a fault on this side.
                let is_remote = std::error::Error::source(status).is_none();
                is_remote.then(|| (status.code() as u8, status.metadata().as_ref()))
            }
            _ => None,
        }
    }

    /// The error, if this is one.
    pub fn error(self) -> Option<&'a Error> {
        match self {
            Self::Error(error) => Some(error),
            _ => None,
        }
    }

    /// The value, if this is a `T` from a call that is not HTTP.
    pub fn value<T: 'static>(self) -> Option<&'a T> {
        match self {
            Self::Value(value) => value.downcast_ref(),
            _ => None,
        }
    }

    /// Returns how many attempts led to this outcome.
    pub fn attempts(self) -> u32 {
        match self {
            Self::Response(response) => Report::of(response.extensions()).attempts,
            Self::Value(_) => 1,
            Self::Error(error) => error.attempts(),
        }
    }

    /// Whether the request was provably turned away before anything could act on it.
    pub fn was_refused(self) -> bool {
        self.error().is_some_and(|it| it.is_refusal() && it.attempts() == 0 && !it.is_secondhand())
    }

    /// Whether this, judged as `verdict`, is the upstream saying that it is called too often.
    #[doc(hidden)]
    #[inline]
    pub fn is_throttled(self, verdict: Verdict) -> bool {
        verdict.health == Health::Ignore
            && verdict.resend != Resend::Never
            && self.attempts() > 0
            && self.status() != Some(StatusCode::REQUEST_TIMEOUT)
    }

    /// Whether the upstream has said outright that this failure is, or is not, worth retrying.
    pub(crate) fn should_retry(self) -> Option<bool> {
        match self {
            Self::Response(it) if it.status().as_u16() >= 400 => should_retry(it.headers()),
            _ => None,
        }
    }

    /// Whether the upstream has said not to retry, in a header or by gRPC's pushback.
    pub(crate) fn forbids_retry(self) -> bool {
        let pushes_back = |(_, it)| grpc::verdict_of(grpc::UNAVAILABLE, it).resend == Resend::Never;
        self.should_retry() == Some(false) || self.grpc_status().is_some_and(pushes_back)
    }

    /// Whether this may be the answer to a redirect, and so says nothing of what the first request
    /// did. tower-http marks every response, whether it was redirected or not.
    pub(crate) fn may_follow_redirect(self) -> bool {
        let Self::Response(response) = self else { return false };
        let extensions = response.extensions();
        extensions.get::<Redirected>().is_some()
            || (final_url(extensions).is_some() && extensions.get::<NotRedirected>().is_none())
    }

    /// Completes a judge's `verdict` on this. One that names no wait does not mean to ignore the
    /// upstream's, and none can vouch for a request that was answered with a redirect.
    pub(crate) fn judged_as(self, verdict: Verdict) -> Verdict {
        let verdict = if self.may_follow_redirect() { verdict.unproven() } else { verdict };
        match verdict.resend {
            Resend::Never => verdict,
            _ => verdict.after(verdict.delay.or_else(|| self.retry_after())),
        }
    }

    /// How long the upstream, or the layer that refused the call, asked to wait.
    pub fn retry_after(self) -> Option<Duration> {
        match self {
            Self::Response(it) => self.verdict().delay.or_else(|| retry_after(it.headers())),
            Self::Value(_) => None,
            Self::Error(error) => error.verdict().delay.or(error.retry_after()),
        }
    }
}

/// Shows the status or the kind of error, and nothing that could be secret.
impl fmt::Display for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Response(response) => match response.status() {
                status if status.canonical_reason().is_some() => write!(f, "{status}"),
                status => f.write_str(status.as_str()),
            },
            Self::Value(_) => f.write_str("a value"),
            Self::Error(error) => write!(f, "{error}"),
        }
    }
}

impl fmt::Debug for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Outcome({self})")
    }
}

#[inline]
fn of_response(response: &Response<Body>) -> Verdict {
    // A layer that made the response, or a judge that read its body, has left its verdict on it.
    if let Some(given) = response.extensions().get() {
        return *given;
    }
    // gRPC puts a status in the headers only when no data follows.
    let has_data = response.body().as_bytes().is_some_and(|bytes| !bytes.is_empty());
    if response.status().as_u16() < 400 && (has_data || response.headers().is_empty()) {
        Verdict::SUCCESS
    } else {
        of_head(response)
    }
}

fn of_head(response: &Response<Body>) -> Verdict {
    let (status, headers) = (response.status(), response.headers());
    if status.as_u16() < 400 {
        let verdict = grpc::verdict(headers).filter(|_| status == StatusCode::OK);
        return match verdict.unwrap_or(Verdict::SUCCESS) {
            Verdict::SUCCESS => Verdict::SUCCESS,
            failure => failure.after(failure.delay.or_else(|| retry_after(headers))),
        };
    }
    let delay = retry_after(headers).or_else(|| quota_reset(headers));
    let mut verdict = match status {
        // GitHub and others throttle with this status, and only the wait tells that from a ban.
        StatusCode::FORBIDDEN if delay.is_some() => Verdict::THROTTLED,
        _ => Verdict::of_status(status),
    };
    match should_retry(headers) {
        Some(true) => verdict.resend = Resend::IfIdempotent,
        Some(false) => verdict.resend = Resend::Never,
        None => {}
    }
    verdict.after(delay)
}
