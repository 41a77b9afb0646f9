//! The wait before the next attempt and its price, which depend on whether it has another endpoint
//! to go to.

use std::time::Duration;

use super::{Style, attempts::Terms, policy::is_invited};
use crate::{
    classify::{Health, Resend, Verdict},
    context::Prospect,
    observe::GiveUp,
    replay::Replay,
    response::Outcome,
};

impl<R: Replay> Terms<R> {
    /// Where the attempt after a failure would go, if the call has several endpoints.
    pub(super) fn prospect(&self) -> Option<Prospect> {
        self.itinerary.as_ref().map(|itinerary| itinerary.prospect())
    }

    /// Whether the latest attempt should give way to one at another endpoint, at no cost.
    pub(super) fn take_detour(&self) -> bool {
        self.itinerary.as_ref().is_some_and(|itinerary| itinerary.take_detour())
    }

    /// Whether `outcome` is one endpoint's refusal, and the request may go to another.
    pub(super) fn is_turned_away(&self, outcome: Outcome<'_>) -> bool {
        outcome.attempts() == 0
            && self.take_detour()
            && (outcome.was_refused() || self.is_idempotent)
    }

    /// Allows another attempt after an error that would only repeat itself at the same endpoint,
    /// such as a bad certificate, if there is another endpoint.
    pub(super) fn elsewhere(&self, outcome: Outcome<'_>, verdict: Verdict) -> Verdict {
        let Some(error) = outcome.error().filter(|_| verdict == Verdict::FAILURE) else {
            return verdict;
        };
        let is_open = matches!(self.prospect(), Some(Prospect::Sound | Prospect::Doubtful))
            && !outcome.forbids_retry()
            && self.policy.observer.ruling(outcome).is_none();
        match () {
            () if !is_open => verdict,
            () if error.is_connect() && !error.is_secondhand() => {
                Verdict::new(Health::Failure, Resend::Always)
            }
            () => Verdict::TRANSIENT,
        }
    }

    /// The wait before the attempt that follows failure number `failures`, and whether that attempt
    /// is free.
    pub(super) fn wait(
        &self,
        prospect: Option<Prospect>,
        cause: Outcome<'_>,
        mut verdict: Verdict,
        failures: u32,
    ) -> Result<(Duration, bool), GiveUp> {
        match prospect {
            Some(Prospect::Sound) => return Ok((Duration::ZERO, true)),
            Some(Prospect::Doubtful) => return Ok((Duration::ZERO, is_invited(cause, verdict))),
            _ if self.policy.style == Style::Failover => return Err(GiveUp::Exhausted),
            // The wait that one endpoint asks for does not bind the others.
            Some(Prospect::Spent(Some(asked))) => {
                verdict = Verdict::new(verdict.health, verdict.resend).after(Some(asked));
            }
            _ => {}
        }
        Ok((self.policy.wait(verdict, failures)?, is_invited(cause, verdict)))
    }
}
