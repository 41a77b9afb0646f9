//! Decides whether an attempt is followed by another.

use std::time::Duration;

use seawall_core::{Budget, GiveUp, KeyHash, Observer, Outcome, Resend, Verdict};

use crate::RetryConfig;

#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) config: RetryConfig,
    pub(crate) observer: Observer,
    pub(crate) budget: Option<Budget>,
}

/// What was learnt from the request before the first attempt consumed it.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) idempotent: bool,
    pub(crate) key: KeyHash,
}

impl Policy {
    #[inline(always)]
    pub(crate) fn verdict(&self, outcome: Outcome<'_>) -> Verdict {
        let mut verdict = self.observer.verdict(outcome);
        if let (Some(statuses), Outcome::Response(response)) = (&self.config.statuses, outcome) {
            if !statuses.contains(&response.status().as_u16()) {
                verdict.resend = Resend::Never;
            } else if verdict.resend == Resend::Never {
                verdict = Verdict::THROTTLED.after(seawall_core::retry_after(response.headers()));
            }
        }
        verdict
    }

    /// The wait before the attempt that follows `attempts` others, once its token has been taken.
    pub(crate) fn permit(
        &self,
        terms: Terms,
        verdict: Verdict,
        attempts: u32,
        time_left: Option<Duration>,
    ) -> Result<Duration, GiveUp> {
        let asked = verdict.delay.unwrap_or_default();
        if !verdict.allows_resend(terms.idempotent) {
            return Err(GiveUp::NotIdempotent);
        }
        if attempts > self.config.retries {
            return Err(GiveUp::Exhausted);
        }
        if asked > self.config.max_delay {
            return Err(GiveUp::RetryAfterTooLong);
        }
        let wait = self.config.wait(attempts, asked, fastrand::f64());
        if time_left.is_some_and(|left| wait >= left) {
            return Err(GiveUp::Deadline);
        }
        match &self.budget {
            Some(budget) if !budget.withdraw(terms.key) => Err(GiveUp::Budget),
            _ => Ok(wait),
        }
    }

    pub(crate) fn refund(&self, terms: Terms) {
        if let Some(budget) = &self.budget {
            budget.refund(terms.key);
        }
    }
}
