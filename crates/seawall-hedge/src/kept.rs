//! The failure that the caller gets if no attempt succeeds.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use seawall_core::{Answer, Error, Outcome, Resend, Verdict, attempts::drain};

/// Orders failures, least first: what the upstream said, what never reached it, what was refused
/// here; then by attempt. So a caller is never told "not sent" of a request that was.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    is_refusal: bool,
    is_unsent: bool,
    attempt: u32,
}

impl Rank {
    pub(crate) fn new(attempt: u32, outcome: Outcome<'_>, verdict: Verdict) -> Self {
        let is_unsent = verdict.resend == Resend::Always;
        Self { is_refusal: outcome.attempts() == 0, is_unsent, attempt }
    }
}

pub(crate) enum Kept<A> {
    Nothing,
    Reading(Rank, Pin<Box<dyn Future<Output = Option<A>> + Send>>),
    Failure(Rank, Result<A, Error>),
}

impl<A: Answer> Kept<A> {
    pub(crate) fn outranks(&self, other: Rank) -> bool {
        matches!(self, Self::Reading(rank, _) | Self::Failure(rank, _) if *rank < other)
    }

    /// Keeps `failure`, unless a better one is kept.
    pub(crate) fn offer(&mut self, rank: Rank, mut failure: Result<A, Error>) {
        if self.outranks(rank) {
            return;
        }
        let is_streaming = failure.as_mut().is_ok_and(|answer| answer.streaming().is_some());
        *self = match failure {
            Ok(answer) if is_streaming => {
                Self::Reading(rank, Box::pin(drain(answer, Duration::MAX)))
            }
            failure => Self::Failure(rank, failure),
        };
    }

    pub(crate) fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Self::Reading(rank, reading) = self {
            let answer = ready!(reading.as_mut().poll(cx));
            *self = answer.map_or(Self::Nothing, |answer| Self::Failure(*rank, Ok(answer)));
        }
        Poll::Ready(())
    }

    pub(crate) fn take(&mut self) -> Option<Result<A, Error>> {
        match mem::replace(self, Self::Nothing) {
            Self::Failure(_, failure) => Some(failure),
            _ => None,
        }
    }
}
