//! The one error type of all layers.

mod provenance;
pub(crate) mod redact;

use std::{
    any::type_name,
    error::Error as StdError,
    fmt, io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use self::provenance::Provenance;
use crate::{
    classify::{
        Health, Resend, Verdict,
        transport::{self, Cause, chain},
    },
    util::{OriginId, Shared, cast},
};

/// A boxed error of any type, as tower uses.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// The error of every layer, in any order: a refusal, a timeout, or the inner service's own error.
///
/// `Display` never quotes the inner error, whose text may hold a URL or a credential. `Debug`, which
/// `unwrap` prints, adds the inner error and its sources without the parts that look secret: all of a
/// URL but its origin, quoted strings, tokens and the like. The inner error is intact behind
/// [`source`](StdError::source), [`downcast_ref`](Self::downcast_ref) and
/// [`into_inner`](Self::into_inner).
///
/// ```
/// use std::io;
///
/// use seawall_core::{Error, ErrorKind};
///
/// let error = Error::new(io::Error::from(io::ErrorKind::TimedOut));
/// assert_eq!(error.kind(), ErrorKind::Inner);
/// assert!(error.is_timeout() && error.downcast_ref::<io::Error>().is_some());
/// assert_eq!(error.status(), 504);
/// ```
pub struct Error {
    kind: ErrorKind,
    provenance: Provenance,
    attempts: u32,
    /// Whether this failure has been logged, so that it is not logged twice.
    is_logged: AtomicBool,
    retry_after: Option<Duration>,
    label: Option<Shared<Label>>,
    // A refusal has none, and so allocates nothing.
    details: Option<Box<Details>>,
}

struct Details {
    source: BoxError,
    /// What to say in place of the source's own text.
    summary: Summary,
    verdict: Option<Verdict>,
    /// The upstream that failed, if a layer sent the request elsewhere than its caller asked.
    origin: OriginId,
}

enum Summary {
    TypeName(&'static str),
    Elapsed(Duration),
}

/// The names of a layer and of its pipeline.
pub(crate) struct Label {
    pub(crate) pipeline: Option<Box<str>>,
    pub(crate) layer: Box<str>,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "layer {:?}", self.layer)?;
        self.pipeline.iter().try_for_each(|pipeline| write!(f, " of pipeline {pipeline:?}"))
    }
}

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The inner service or its transport failed.
    Inner,
    /// A timeout ended the call or its body.
    Timeout,
    /// The circuit is open.
    CircuitOpen,
    /// The bulkhead had no room, or tower's load shedding declined the call.
    BulkheadFull,
    /// The rate limit was reached.
    RateLimited,
    /// An abandoning timeout has as much abandoned work as it may.
    TooManyAbandoned,
    /// A hook refused the call.
    Rejected,
    /// The request body is above the size limit.
    RequestTooLarge,
    /// The response body is above the size limit.
    ResponseTooLarge,
    /// A layer is keyed by the caller's address, and the server did not put that in the request.
    MissingPeer,
    /// A timeout ended the call while the caller's own request body had stalled.
    RequestTimeout,
    /// The call would have had to wait, and its pipeline is shutting down.
    ShuttingDown,
}

impl ErrorKind {
    /// A name for logs and metric labels, such as `circuit_open`.
    pub fn as_str(self) -> &'static str {
        self.words().0
    }

    pub(crate) fn describe(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Inner => ("inner", "the service failed"),
            Self::Timeout => ("timeout", "the call timed out"),
            Self::RequestTimeout => ("request_timeout", "the request body stalled"),
            Self::CircuitOpen => ("circuit_open", "the circuit is open"),
            Self::BulkheadFull => ("bulkhead_full", "too many calls are in progress"),
            Self::RateLimited => ("rate_limited", "the rate limit was reached"),
            Self::TooManyAbandoned => {
                ("too_many_abandoned", "too many abandoned calls are still running")
            }
            Self::ShuttingDown => ("shutting_down", "the service is shutting down"),
            Self::Rejected => ("rejected", "the call was rejected"),
            Self::RequestTooLarge => ("request_too_large", "the request body is too large"),
            Self::ResponseTooLarge => ("response_too_large", "the response body is too large"),
            Self::MissingPeer => (
                "missing_peer",
                "a layer is keyed by peer, but the request has no peer address; serve an axum app \
                 with `into_make_service_with_connect_info::<SocketAddr>()`, or put a `SocketAddr` \
                 in the request's extensions",
            ),
        }
    }
}

impl Error {
    /// Wraps an inner service's error. An `Error` comes back as it was, boxed or not, and one that
    /// is further down the chain of sources lends its kind.
    #[inline]
    pub fn new<E: Into<BoxError> + 'static>(error: E) -> Self {
        cast(error).unwrap_or_else(|error: E| Self::from_box(error.into(), type_name::<E>()))
    }

    fn from_box(source: BoxError, type_name: &'static str) -> Self {
        let source = match source.downcast::<Self>() {
            Ok(error) => return *error,
            Err(source) => source,
        };
        let ours = chain(&*source).find_map(<dyn StdError>::downcast_ref::<Self>);
        let mut verdict = ours.map(Self::verdict);
        let mut error = ours.map_or_else(
            || match transport::is_shed(&*source) {
                true => ErrorKind::BulkheadFull.into(),
                false => Self { attempts: 1, ..ErrorKind::Inner.into() },
            },
            |ours| {
                let is_logged = ours.is_logged.load(Relaxed).into();
                Self { is_logged, label: ours.label.clone(), details: None, ..*ours }
            },
        );
        let wrappers = || chain(&*source).take_while(|error| !error.is::<Self>());
        if ours.is_some() && transport::blames_request_body(wrappers()) {
            // However the body failed, that says nothing about the upstream it was going to.
            (verdict, error.attempts) = (Some(Verdict::IGNORE), 1);
        }
        error.provenance = Provenance::Secondhand;
        let (summary, origin) =
            (Summary::TypeName(type_name), ours.map(Self::origin).unwrap_or_default());
        error.details = Some(Box::new(Details { source, summary, verdict, origin }));
        error
    }

    #[inline]
    pub(crate) fn labelled(self, label: &Shared<Label>) -> Self {
        Self { label: Some(label.clone()), ..self }
    }

    pub(crate) fn timeout(after: Duration) -> Self {
        // This source is what makes reqwest's `is_timeout` true for a body that we cut off.
        let source = Box::new(io::Error::from(io::ErrorKind::TimedOut));
        let details = Details {
            source,
            summary: Summary::Elapsed(after),
            verdict: None,
            origin: OriginId::NONE,
        };
        Self { attempts: 1, details: Some(Box::new(details)), ..ErrorKind::Timeout.into() }
    }

    /// Why the call failed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The name of the layer that refused or timed out.
    pub fn layer(&self) -> Option<&str> {
        self.label.as_ref().map(|label| &*label.layer)
    }

    /// The name of the pipeline whose layer made this error, if it has one.
    pub fn pipeline(&self) -> Option<&str> {
        self.label.as_ref()?.pipeline.as_deref()
    }

    /// How long to wait before the call may be admitted, where that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// How many attempts were made; 0 if the first was refused.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether a layer declined to make the call.
    pub fn is_refusal(&self) -> bool {
        use ErrorKind::{Inner, RequestTimeout, ResponseTooLarge, Timeout};
        !matches!(self.kind, Inner | Timeout | RequestTimeout | ResponseTooLarge)
    }

    /// Whether the call timed out, in a layer or in the transport.
    pub fn is_timeout(&self) -> bool {
        matches!(self.kind, ErrorKind::Timeout | ErrorKind::RequestTimeout)
            || self.cause().is_some_and(|cause| cause.timed_out)
    }

    /// Whether the transport could not connect.
    pub fn is_connect(&self) -> bool {
        self.cause().is_some_and(|cause| cause.connecting)
    }

    /// The first error of type `E` in the chain of sources.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        chain(self.source()?).find_map(<dyn StdError>::downcast_ref)
    }

    /// The inner service's error, or `self` again if the failure is a layer's own.
    pub fn into_inner(self) -> Result<BoxError, Self> {
        match self.details {
            Some(details) if matches!(details.summary, Summary::TypeName(_)) => Ok(details.source),
            _ => Err(self),
        }
    }

    /// The default judgement of the call that failed.
    pub fn verdict(&self) -> Verdict {
        let given = self.details.as_ref().and_then(|details| details.verdict);
        given.unwrap_or_else(|| match self.kind {
            ErrorKind::Timeout => Verdict::new(Health::Failure, Resend::IfIdempotent),
            ErrorKind::Inner => self.cause().map_or(Verdict::FAILURE, |cause| cause.verdict),
            _ => Verdict::IGNORE,
        })
    }

    /// Whether the verdict on this error is only a guess, because its cause is of no known type.
    pub fn is_unclassified(&self) -> bool {
        self.kind == ErrorKind::Inner
            && self.details.as_ref().is_none_or(|details| details.verdict.is_none())
            && self.cause().is_none()
    }

    /// Has the layers judge this inner error as `verdict`. With [`Resend::Always`], that is your word
    /// that the request which your service was given had no effect.
    #[must_use]
    pub fn with_verdict(mut self, verdict: Verdict) -> Self {
        if let Some(details) = &mut self.details {
            details.verdict = Some(verdict);
        }
        if verdict.resend == Resend::Always { self.secondhand(false) } else { self }
    }

    /// Changes why the call failed, keeping the source.
    #[must_use]
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Records how many attempts were made.
    #[must_use]
    pub fn with_attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// Records how long the caller should wait before it tries again.
    #[must_use]
    #[inline]
    pub fn with_retry_after(self, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..self }
    }

    /// Marks this failure as logged. Returns `false` if it was marked already.
    #[doc(hidden)]
    pub fn mark_logged(&self) -> bool {
        !self.is_logged.swap(true, Relaxed)
    }

    pub(crate) fn origin(&self) -> OriginId {
        self.details.as_ref().map_or(OriginId::NONE, |details| details.origin)
    }

    /// Blames `origin` for this error, unless that is none.
    pub(crate) fn at(mut self, origin: OriginId) -> Self {
        if origin != OriginId::NONE {
            self.set_origin(origin);
        }
        self
    }

    pub(crate) fn set_origin(&mut self, origin: OriginId) {
        self.details.iter_mut().for_each(|details| details.origin = origin);
    }

    /// Writes what `Display` does, and then the sources without their secrets.
    pub(crate) fn explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)?;
        let foreign = self.details.as_ref().filter(|it| matches!(it.summary, Summary::TypeName(_)));
        foreign
            .iter()
            .try_for_each(|it| write!(f, "; caused by: {}", redact::describe(&*it.source)))
    }

    pub(crate) fn cause(&self) -> Option<Cause> {
        transport::cause(self.source().filter(|_| self.kind == ErrorKind::Inner)?)
    }
}

impl From<ErrorKind> for Error {
    #[inline]
    fn from(kind: ErrorKind) -> Self {
        Self {
            kind,
            provenance: Provenance::Claimed,
            attempts: 0,
            is_logged: AtomicBool::new(false),
            retry_after: None,
            label: None,
            details: None,
        }
    }
}

impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.describe())?;
        match (self.cause(), self.details.as_ref().map(|details| &details.summary)) {
            (Some(cause), _) => write!(f, ": {cause}")?,
            (_, Some(Summary::Elapsed(after))) => write!(f, " after {after:?}")?,
            (_, Some(Summary::TypeName(name)))
                if self.kind == ErrorKind::Inner && !name.contains("dyn ") =>
            {
                write!(f, " with a `{name}`")?;
            }
            _ => {}
        }
        if let Some(label) = &self.label {
            write!(f, " ({})", **label)?;
        }
        if self.attempts > 1 {
            write!(f, "; {} attempts were made", self.attempts)?;
        }
        match self.retry_after {
            Some(wait) => write!(f, "; try again in {wait:.1?}"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}(", self.kind)?;
        self.explain(f)?;
        f.write_str(")")
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.details.as_ref()?.source)
    }
}
