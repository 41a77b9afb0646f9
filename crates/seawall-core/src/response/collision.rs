//! Tells when a refusal may only be a write meeting its own earlier attempt.

use http::{Method, StatusCode};

use super::Outcome;
use crate::{
    classify::{Health, Resend, Verdict, grpc},
    request::Call,
};

/// gRPC's `ALREADY_EXISTS`, `FAILED_PRECONDITION` and `ABORTED`.
const GRPC_CONFLICTS: [(&str, Collision); 3] =
    [("6", Collision::Done), ("9", Collision::Done), ("10", Collision::Pending)];

/// What a request does to its upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It changes nothing, or is not HTTP.
    Read,
    /// It removes something.
    Delete,
    /// It may change anything.
    Write,
}

/// How an earlier attempt would explain a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collision {
    /// That attempt may still be in progress, so asking again later can bring its result.
    Pending,
    /// That attempt has had its effect, so asking again brings the same refusal.
    Done,
}

impl Effect {
    /// The effect of `request`, by its method.
    #[inline]
    pub fn of(request: &impl Call) -> Self {
        match request.head().map(|head| head.method) {
            Some(&Method::DELETE) => Self::Delete,
            Some(method) if !method.is_safe() => Self::Write,
            _ => Self::Read,
        }
    }

    /// How another attempt of the same request would explain `outcome`, if it could.
    pub fn collision(self, outcome: Outcome<'_>) -> Option<Collision> {
        let Outcome::Response(response) = outcome else { return None };
        match response.status() {
            _ if self == Self::Read => None,
            StatusCode::CONFLICT | StatusCode::LOCKED | StatusCode::TOO_EARLY => {
                Some(Collision::Pending)
            }
            StatusCode::PRECONDITION_FAILED => Some(Collision::Done),
            StatusCode::NOT_FOUND | StatusCode::GONE if self == Self::Delete => {
                Some(Collision::Done)
            }
            _ => {
                let code = response.headers().get(grpc::STATUS)?;
                GRPC_CONFLICTS.iter().find(|(known, _)| code == known).map(|(_, it)| *it)
            }
        }
    }
}

/// Whether an attempt that ended so may have had its effect all the same.
pub fn is_in_doubt(outcome: Outcome<'_>, verdict: Verdict) -> bool {
    let is_failure = verdict.health == Health::Failure || outcome.error().is_some();
    is_failure && verdict.resend != Resend::Always && outcome.attempts() > 0
}
