//! Gives every failed call one line in the log, with its cause.
//!
//! A layer that refuses a call, times it out or gives up on it logs that, and marks the result. What
//! reaches the caller without the mark is logged on its way out.

use std::{
    fmt,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body::Frame;

use super::Observer;
use crate::{
    body::{Body, End, Watcher},
    classify::{Health, Verdict, grpc},
    context,
    error::{Error, ErrorKind},
    response::{Answer, Outcome},
    util::{OriginId, Shared},
};

/// Marks a failed response as logged.
#[derive(Clone, Copy)]
struct Logged;

/// Shows how an attempt failed, with the sources of an error.
#[derive(Debug)]
pub struct Explained<'a>(pub Outcome<'a>);

impl fmt::Display for Explained<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0, self.0.grpc_status()) {
            (Outcome::Error(error), _) => error.explain(f),
            (_, Some((code, _))) => f.write_str(grpc::label(code)),
            (outcome, None) => outcome.fmt(f),
        }
    }
}

impl OriginId {
    /// Records that `result` came from this origin. A layer that sends a request elsewhere than its
    /// caller asked does this for a failure, and for a response whose body may yet fail, so that the
    /// layers above name the right upstream.
    pub fn blame<A: Answer>(self, result: &mut Result<A, Error>) {
        match result.as_mut().map(A::http_mut) {
            Ok(Some(response)) => _ = response.extensions_mut().insert(self),
            Ok(None) => {}
            Err(error) => error.set_origin(self),
        }
    }

    /// The origin that was [blamed](Self::blame) for `outcome`, or else this one.
    #[must_use]
    pub fn unless_blamed(self, outcome: Outcome<'_>) -> Self {
        let blamed = match outcome {
            Outcome::Response(response) => response.extensions().get().copied(),
            Outcome::Error(error) => Some(error.origin()),
            Outcome::Value(_) => None,
        };
        blamed.filter(|&blamed| blamed != Self::NONE).unwrap_or(self)
    }
}

/// Marks `failure` as logged. Returns `false` if it was marked already.
pub(super) fn mark_logged<A: Answer>(failure: &mut Result<A, Error>) -> bool {
    match failure.as_mut().map(A::http_mut) {
        // A response that stands for an error was logged as that error.
        Ok(Some(response)) if response.extensions().get::<ErrorKind>().is_some() => false,
        Ok(Some(response)) => response.extensions_mut().insert(Logged).is_none(),
        Ok(None) => true,
        Err(error) => error.mark_logged(),
    }
}

fn log(pipeline: Option<&str>, origin: OriginId, message: &str, cause: &dyn fmt::Display) {
    tracing::warn!(target: "seawall", pipeline, origin = origin.name().as_deref(), %cause, "{message}");
}

impl Error {
    /// Logs this error unless a layer has. It is for where the error becomes a response, which tells
    /// the remote caller nothing of its cause.
    #[doc(hidden)]
    pub fn log_once(&self) {
        if self.mark_logged() {
            log(self.pipeline(), self.origin(), "call failed", &Explained(Outcome::Error(self)));
        }
    }
}

/// Logs the failure of one call through a pipeline, also if that comes in its response's body.
#[derive(Debug)]
pub struct FailureLog {
    observer: Shared<Observer>,
    origin: OriginId,
}

impl FailureLog {
    /// For a call to `origin`, through the pipeline that `observer` belongs to.
    #[inline]
    pub fn new(observer: &Shared<Observer>, origin: OriginId) -> Self {
        Self { observer: observer.clone(), origin }
    }

    /// Lets a timeout around the call, such as a handler's, name its origin. Call it when pending.
    #[inline]
    pub fn still_waiting(&self) {
        if self.origin != OriginId::NONE {
            context::note_awaited(|| self.origin);
        }
    }

    /// Sees the result that the caller gets.
    #[inline]
    pub fn finish<A: Answer>(self, result: &mut Result<A, Error>) {
        // gRPC has a status in its head only if no data follows.
        let is_whole_success = |response: &mut Response<Body>| {
            response.status() < StatusCode::BAD_REQUEST
                && (response.body().as_bytes())
                    .is_some_and(|data| !data.is_empty() || response.headers().is_empty())
        };
        if !result.as_mut().is_ok_and(|answer| answer.http_mut().is_none_or(is_whole_success)) {
            self.examine(result);
        }
    }

    #[inline(never)]
    fn examine<A: Answer>(mut self, result: &mut Result<A, Error>) {
        let outcome = Outcome::of(result);
        // A judge is asked only about a response that the default rules find bad, so that a healthy
        // stream does not run it once more.
        let is_bad = |it: Verdict| it.health == Health::Failure || outcome.is_throttled(it);
        let is_failure = outcome.error().is_some()
            || (is_bad(outcome.verdict()) && is_bad(self.observer.verdict(outcome)));
        self.origin = self.origin.unless_blamed(outcome);
        if is_failure {
            if mark_logged(result) {
                self.log("call failed", &Explained(Outcome::of(result)));
            }
        } else if let Some(response) = result.as_mut().ok().and_then(A::http_mut)
            && response.body().as_bytes().is_none()
        {
            response.body_mut().watch(self);
        }
    }

    fn log(&self, message: &str, cause: &dyn fmt::Display) {
        log(self.observer.pipeline(), self.origin, message, cause);
    }
}

impl Watcher for FailureLog {
    fn frame(&mut self, frame: &Frame<Bytes>) -> Result<(), Error> {
        if let Some(trailers) = frame.trailers_ref()
            && let Some(code) = grpc::code(trailers)
            && grpc::verdict_of(code, trailers).health == Health::Failure
        {
            self.log("call failed", &grpc::label(code));
        }
        Ok(())
    }

    fn poll_interrupt(&mut self, _: &mut Context<'_>) -> Poll<Error> {
        self.still_waiting();
        Poll::Pending
    }

    fn end(mut self: Box<Self>, end: End<'_>) {
        if let End::Failed(error) = end
            && error.mark_logged()
        {
            self.origin = self.origin.unless_blamed(Outcome::Error(error));
            self.log("response body broke", &Explained(Outcome::Error(error)));
        }
    }
}
