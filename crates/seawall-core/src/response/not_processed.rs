//! The user's word on which answers prove that the upstream did not act on a request.

use http::StatusCode;

use super::{Outcome, Report, Source};
use crate::{
    classify::{Health, Resend, Statuses, Verdict},
    error::ErrorKind,
};

/// The answers after which a request may be sent again, whatever its method.
#[derive(Clone, Debug, Default)]
pub struct NotProcessed {
    /// Those with one of these statuses.
    pub statuses: Option<Statuses>,
    /// Whether also those in which the upstream asks for a retry.
    pub trust_should_retry: bool,
}

impl NotProcessed {
    /// This, with whatever it leaves unsaid taken from `other`.
    #[must_use]
    pub fn or(self, other: &Self) -> Self {
        Self {
            statuses: self.statuses.or_else(|| other.statuses.clone()),
            trust_should_retry: self.trust_should_retry || other.trust_should_retry,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.statuses.is_none() && !self.trust_should_retry
    }

    /// Widens `verdict` to every method, if `outcome` is such an answer. `is_judged` says that the
    /// verdict is a judge's, whose "never" stands.
    pub(crate) fn apply(&self, outcome: Outcome<'_>, verdict: Verdict, is_judged: bool) -> Verdict {
        let is_asked_for = self.trust_should_retry && outcome.should_retry() == Some(true);
        if !(is_asked_for || self.lists(outcome, verdict)) || !is_firsthand(outcome) {
            return verdict;
        }
        match verdict.resend {
            Resend::Never if is_judged || outcome.forbids_retry() => verdict,
            Resend::Never if verdict.health == Health::Success => {
                Verdict::new(Health::Ignore, Resend::Always).after(outcome.retry_after())
            }
            _ => Verdict { resend: Resend::Always, ..verdict },
        }
    }

    fn lists(&self, outcome: Outcome<'_>, verdict: Verdict) -> bool {
        let Some(statuses) = &self.statuses else { return false };
        let stands_for_429 =
            outcome.status() == Some(StatusCode::FORBIDDEN) && outcome.is_throttled(verdict);
        outcome.is_in(statuses) == Some(true)
            || (stands_for_429 && statuses.lists_http(StatusCode::TOO_MANY_REQUESTS) == Some(true))
    }
}

/// Whether `outcome` is the upstream's own answer to the request that was sent. A write may have had
/// its effect before a redirect, or before the failure that a layer has put a response in place of.
fn is_firsthand(outcome: Outcome<'_>) -> bool {
    let Outcome::Response(response) = outcome else { return true };
    let extensions = response.extensions();
    !outcome.may_follow_redirect()
        && extensions.get::<ErrorKind>().is_none()
        && Report::of(extensions).source == Source::Upstream
}
