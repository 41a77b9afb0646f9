use std::{any::Any, fmt, time::Duration};

use http::StatusCode;

use crate::{Answer, Body, Error, Report, grpc, retry_after};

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

/// The judgement of an [`Outcome`], which all layers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// What it says about the upstream.
    pub health: Health,
    /// Whether the request may be sent again.
    pub resend: Resend,
    /// How long the upstream asked callers to wait.
    pub delay: Option<Duration>,
}

/// What an outcome says about the upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// It works. A 404 is a success.
    Success,
    /// It does not.
    Failure,
    /// Nothing: the call was refused here, or throttled there.
    Ignore,
}

/// Whether a request may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resend {
    /// No: that would not help.
    Never,
    /// Only if it is idempotent, since the upstream may have acted on it.
    IfIdempotent,
    /// Whatever its method, since the upstream did not act on it.
    Always,
}

impl Verdict {
    /// The call worked.
    pub const SUCCESS: Self = Self::new(Health::Success, Resend::Never);
    /// The call failed, and would again.
    pub const FAILURE: Self = Self::new(Health::Failure, Resend::Never);
    /// The call failed, and might not next time.
    pub const TRANSIENT: Self = Self::new(Health::Failure, Resend::IfIdempotent);
    /// The upstream is well, but wants the call later.
    pub const THROTTLED: Self = Self::new(Health::Ignore, Resend::IfIdempotent);
    /// The call says nothing about the upstream, and is not repeated.
    pub const IGNORE: Self = Self::new(Health::Ignore, Resend::Never);

    /// A verdict with no delay.
    pub const fn new(health: Health, resend: Resend) -> Self {
        Self { health, resend, delay: None }
    }

    /// Sets how long to wait before another attempt.
    #[must_use]
    pub const fn after(self, delay: Option<Duration>) -> Self {
        Self { delay, ..self }
    }

    /// This verdict without any claim that the upstream did not act.
    #[must_use]
    pub fn unproven(self) -> Self {
        match self.resend {
            Resend::Always => Self { resend: Resend::IfIdempotent, ..self },
            _ => self,
        }
    }

    /// Whether a request may be sent again, given whether it is idempotent.
    #[inline]
    pub fn allows_resend(self, idempotent: bool) -> bool {
        self.resend == Resend::Always || (self.resend == Resend::IfIdempotent && idempotent)
    }

    pub(crate) fn of_status(status: StatusCode) -> Self {
        match status.as_u16() {
            408 | 429 => Self::THROTTLED,
            500 | 502..=504 => Self::TRANSIENT,
            // Any caller can provoke these, so they must not open a circuit.
            501 | 505 => Self::IGNORE,
            500.. => Self::FAILURE,
            _ => Self::SUCCESS,
        }
    }

    #[inline(always)]
    fn of_response(response: &http::Response<Body>) -> Self {
        // gRPC puts a status in the headers only when no data follows.
        let has_data = response.body().as_bytes().is_some_and(|bytes| !bytes.is_empty());
        if response.status().as_u16() < 400 && (has_data || response.headers().is_empty()) {
            Self::SUCCESS
        } else {
            Self::of_head(response)
        }
    }

    fn of_error(error: &Error) -> Self {
        if error.is_secondhand() { error.verdict().unproven() } else { error.verdict() }
    }

    fn of_head(response: &http::Response<Body>) -> Self {
        let (status, headers) = (response.status(), response.headers());
        let verdict = match status {
            StatusCode::OK => grpc::verdict(headers).unwrap_or(Self::SUCCESS),
            _ => Self::of_status(status),
        };
        if status.as_u16() < 400 && verdict == Self::SUCCESS {
            return verdict;
        }
        let given = response.extensions().get().copied();
        given.unwrap_or_else(|| verdict.after(verdict.delay.or_else(|| retry_after(headers))))
    }
}

impl<'a> Outcome<'a> {
    /// The outcome of a layer's result.
    #[inline]
    pub fn of<A: Answer>(result: &'a Result<A, Error>) -> Self {
        result.as_ref().map_or_else(Self::Error, A::outcome)
    }

    /// The default judgement.
    #[inline(always)]
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Response(response) => Verdict::of_response(response),
            Self::Value(_) => Verdict::SUCCESS,
            Self::Error(error) => Verdict::of_error(error),
        }
    }

    /// The status, if this is an HTTP response.
    pub fn status(self) -> Option<StatusCode> {
        match self {
            Self::Response(response) => Some(response.status()),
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

    /// How many attempts it took.
    pub fn attempts(self) -> u32 {
        match self {
            Self::Response(response) => Report::of(response.extensions()).attempts,
            Self::Value(_) => 1,
            Self::Error(error) => error.attempts().max(error.is_secondhand().into()),
        }
    }
}

/// Shows the status or the kind of error, and nothing that could be secret.
impl fmt::Display for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Response(response) => write!(f, "{}", response.status()),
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
