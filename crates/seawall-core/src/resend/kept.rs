//! The failure that the caller gets if no attempt succeeds.

use std::{
    mem,
    task::{Context, Poll, ready},
    time::Duration,
};

use http_body::Body as _;
use http_body_util::{BodyExt, Limited};
use tokio::time::timeout;

use super::Style;
use crate::{
    body::Body,
    classify::{Resend, Verdict},
    error::Error,
    replay::Reservation,
    response::{Answer, Effect, Outcome, is_in_doubt},
    util::BoxFuture,
};

/// A failed response is kept only if it can be read within these bounds.
const DRAIN_BYTES: usize = 64 * 1024;
const DRAIN_TIME: Duration = Duration::from_millis(50);

/// Orders the failures of one call. The least is the one that tells the caller most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// A write's failure that may have had its effect goes before any that had none.
    had_no_effect: bool,
    is_refusal: bool,
    is_unsent: bool,
    order: i64,
}

impl Rank {
    pub(super) fn new(
        style: Style,
        effect: Effect,
        number: u32,
        outcome: Outcome<'_>,
        verdict: Verdict,
    ) -> Self {
        let had_no_effect = effect == Effect::Read || !is_in_doubt(outcome, verdict);
        let (is_refusal, order) = (outcome.attempts() == 0, i64::from(number));
        match style {
            Style::Retry | Style::Failover => {
                Self { had_no_effect, is_refusal, is_unsent: false, order: -order }
            }
            Style::Hedge => Self {
                had_no_effect,
                is_refusal,
                is_unsent: verdict.resend == Resend::Always,
                order,
            },
        }
    }
}

pub(super) enum Kept<A> {
    Nothing,
    Draining(Rank, BoxFuture<Option<(A, Reservation)>>),
    Failure(Rank, Result<A, Error>, #[expect(dead_code, reason = "only dropped")] Reservation),
}

impl<A: Answer> Kept<A> {
    pub(super) fn outranks(&self, other: Rank) -> bool {
        matches!(self, Self::Draining(rank, _) | Self::Failure(rank, ..) if *rank < other)
    }

    /// Keeps `failure`, unless a better one is kept. Its body is read into memory `within` that
    /// time, which frees its permits and its connection for the next attempt.
    pub(super) fn offer(&mut self, rank: Rank, mut failure: Result<A, Error>, within: Duration) {
        if self.outranks(rank) {
            return;
        }
        let is_streaming = failure.as_mut().is_ok_and(|answer| answer.streaming().is_some());
        *self = match failure {
            Ok(_) if is_streaming && within.is_zero() => Self::Nothing,
            Ok(answer) if is_streaming => Self::Draining(rank, Box::pin(drain(answer, within))),
            failure => Self::Failure(rank, failure, Reservation::default()),
        };
    }

    pub(super) fn poll_drained(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Self::Draining(rank, draining) = self {
            let answer = ready!(draining.as_mut().poll(cx));
            *self = answer
                .map_or(Self::Nothing, |(answer, room)| Self::Failure(*rank, Ok(answer), room));
        }
        Poll::Ready(())
    }

    /// Drops a failure that is still being read.
    pub(super) fn stop_draining(&mut self) {
        if matches!(self, Self::Draining(..)) {
            *self = Self::Nothing;
        }
    }

    pub(super) fn failure(&mut self) -> Option<&mut Result<A, Error>> {
        match self {
            Self::Failure(_, failure, _) => Some(failure),
            _ => None,
        }
    }

    pub(super) fn take(&mut self) -> Option<Result<A, Error>> {
        match mem::replace(self, Self::Nothing) {
            Self::Failure(_, failure, _) => Some(failure),
            _ => None,
        }
    }
}

async fn drain<A: Answer>(mut answer: A, within: Duration) -> Option<(A, Reservation)> {
    let (body, mut room) = (answer.http_mut()?.body_mut(), Reservation::default());
    let most = body.size_hint().upper().unwrap_or(u64::MAX).min(DRAIN_BYTES as u64);
    room.grow_to(most as usize, DRAIN_BYTES).then_some(())?;
    let read = Limited::new(mem::take(body), DRAIN_BYTES).collect();
    *body = Body::new(timeout(within.min(DRAIN_TIME), read).await.ok()?.ok()?);
    Some((answer, room))
}
