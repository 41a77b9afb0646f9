//! Decides whether an attempt may be followed by another.

use std::{fmt, time::Duration};

use bytes::Bytes;
use http::{StatusCode, request::Parts};

use super::{Backoff, Budget};
use crate::{
    classify::{Health, Resend, Statuses, Verdict, grpc},
    config::Callback,
    context,
    error::{BoxError, Error},
    observe::{GiveUp, Observer},
    request::Call,
    response::Outcome,
    util::BoxFuture,
};

/// A hook that changes a request's head before it is sent again.
pub type Prepare =
    Callback<dyn Fn(Parts, NextAttempt) -> BoxFuture<Result<Parts, BoxError>> + Send + Sync>;

/// The attempt that a `before_retry` hook prepares.
#[derive(Clone)]
#[non_exhaustive]
pub struct NextAttempt {
    /// The attempt's number. The first retry is attempt 2.
    pub number: u32,
    /// The status of the attempt before it, if that got a response.
    pub last_status: Option<StatusCode>,
    /// The request's body, unless that is a stream.
    pub body: Option<Bytes>,
}

impl fmt::Debug for NextAttempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NextAttempt").field("number", &self.number).finish_non_exhaustive()
    }
}

/// Marks a request that is sent beside an attempt which is only slow.
#[derive(Clone, Copy, Debug)]
pub struct Speculative;

/// Marks a throttled response after which a throttle holds no call back. Nothing but the budget then
/// bounds the retries, so they are paid for even if the upstream invited them.
#[derive(Clone, Copy, Debug)]
pub struct Unpaced;

/// Whether the upstream has throttled an attempt and said when to come back. Such a retry is free:
/// the budget is for upstreams that cannot say how much they can take.
pub(super) fn is_invited(outcome: Outcome<'_>, verdict: Verdict) -> bool {
    let is_unpaced =
        matches!(outcome, Outcome::Response(it) if it.extensions().get::<Unpaced>().is_some());
    outcome.is_throttled(verdict) && verdict.delay.is_some_and(|it| !it.is_zero()) && !is_unpaced
}

/// How the attempts of a call relate to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Each builds on the last: the hook's changes carry over, and the latest failure counts.
    Retry,
    /// Each is a copy of the first: the hook starts afresh, and the earliest failure counts.
    Hedge,
    /// As for a retry, but each goes to an endpoint that the call has not tried, or there is none.
    Failover,
}

/// The rules of a layer that makes several attempts.
#[derive(Debug)]
pub struct ResendPolicy {
    /// Whether the layer retries, hedges or only fails over.
    pub style: Style,
    /// The layer's judge and listeners.
    pub observer: Observer,
    /// How many attempts may follow the first.
    pub max_resends: u32,
    /// The waits between attempts.
    pub backoff: Backoff,
    /// What pays for the attempts after the first.
    pub budget: Option<Budget>,
    /// The statuses to resend after, in place of those that the verdict allows.
    pub statuses: Option<Statuses>,
    /// Whether every request is safe to resend.
    pub assume_idempotent: bool,
    /// How much of a streaming request body is kept.
    pub replay_limit: usize,
    /// Whether the attempts of a retry further in count as one.
    pub multiply_nested: bool,
    /// Whether a response body that breaks is fetched again.
    pub resume: bool,
    /// Changes the head before each attempt after the first.
    pub prepare: Option<Prepare>,
}

impl ResendPolicy {
    /// Refuses a call whose budget cannot be known.
    #[inline]
    pub fn require_key(&self, request: &impl Call) -> Result<(), Error> {
        self.budget.iter().try_for_each(|budget| self.observer.require_key(budget.key(), request))
    }

    #[inline]
    pub(super) fn verdict(&self, outcome: Outcome<'_>) -> Verdict {
        let verdict = self.observer.verdict(outcome);
        match self.statuses.as_ref().and_then(|statuses| outcome.is_in(statuses)) {
            Some(false) => Verdict { resend: Resend::Never, ..verdict },
            Some(true) if verdict.resend == Resend::Never && !outcome.forbids_retry() => {
                as_throttled(outcome)
            }
            _ => verdict,
        }
    }

    /// The wait before the attempt that follows failure number `failures`, if it can be made in time.
    pub(super) fn wait(&self, verdict: Verdict, failures: u32) -> Result<Duration, GiveUp> {
        let asked = verdict.delay.unwrap_or_default();
        if asked > self.backoff.max {
            return Err(GiveUp::RetryAfterTooLong);
        }
        let wait = match verdict.is_delay_exact {
            true => asked,
            false => self.backoff.wait(failures, asked, fastrand::f64()),
        };
        match context::time_left() {
            Some(left) if wait >= left => Err(GiveUp::Deadline),
            _ => Ok(wait),
        }
    }
}

/// The verdict on a status that only a list allows a retry after. The upstream still says when.
fn as_throttled(outcome: Outcome<'_>) -> Verdict {
    match outcome.grpc_status() {
        Some((_, metadata)) => {
            Verdict { health: Health::Ignore, ..grpc::verdict_of(grpc::UNAVAILABLE, metadata) }
        }
        None => Verdict::THROTTLED.after(outcome.retry_after()),
    }
}
