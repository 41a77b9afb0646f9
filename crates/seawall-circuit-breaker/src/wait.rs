//! Keeps a caller waiting, unsent, while an outage may still prove short.

use std::time::Duration;

use seawall_core::{
    __private::{Lease, Moment, Owner, Seat, Shared, sync::atomic::Ordering::Relaxed},
    Error, KeyHash,
    context::{self, Deadline},
};
use tokio::time::sleep_until;

use crate::{
    breaker::{Breaker, Denied},
    machine::PROMPT,
    permit::CircuitPermit,
};

/// A held call looks at its circuit this often, and when a probe is due if it has little company.
const RECHECK: Duration = Duration::from_millis(50);
const CROWD: usize = 16;
/// Until a circuit is this many times `hold` old, its callers wait for the next probe's answer.
const AFTERMATH: u32 = 4;

/// A call that waits for its circuit to close.
#[derive(Debug)]
pub(crate) struct WaitForClose {
    circuit: Lease<Shared<Breaker>>,
    key: KeyHash,
    until: Moment,
    denied: Denied,
    since: Moment,
    _seat: Seat,
}

impl WaitForClose {
    /// Holds a call that was denied, if waiting could help and there is room.
    pub(crate) fn join(
        breaker: &Shared<Breaker>,
        key: KeyHash,
        denied: Denied,
        now: Moment,
    ) -> Option<Self> {
        let config = &breaker.config;
        let (refusal, hold) = (denied.refusal()?, config.hold?);
        let mut until = refusal.since.after(hold);
        if config.fixed_break().is_none() {
            // The upstream may be back already, with no probe having said so yet.
            let usual = breaker.keyed().peek(key).usual_latency();
            until = until.max(now.after(usual.saturating_sub(PROMPT)));
            if now < refusal.since.after(hold.saturating_mul(AFTERMATH)) {
                until = until.max(refusal.until.after(usual * 2 + RECHECK));
            }
        }
        let until = Deadline::current().at.min(until);
        if !may_close(breaker, denied, until, now) {
            return None;
        }
        let circuit = Lease::new(breaker, key);
        let most = breaker.live.room.allowance(config.max_held);
        let join = |held| (held < most).then(|| held + 1);
        circuit.held.fetch_update(Relaxed, Relaxed, join).ok()?;
        Some(Self { circuit, key, until, denied, since: now, _seat: breaker.live.room.enter() })
    }

    /// Waits until the call may go, or has waited as long as it may.
    pub(crate) async fn permit(mut self) -> Result<CircuitPermit, Error> {
        let (breaker, mut now) = (self.circuit.owner(), self.since);
        loop {
            self.until = self.until.min(Deadline::current().at);
            let probe = self.denied.refusal().filter(|_| self.circuit.held.load(Relaxed) <= CROWD);
            let wake = self.until.min(now.after(RECHECK));
            sleep_until(probe.map_or(wake, |probe| probe.until.min(wake)).into()).await;

            now = Moment::now();
            if context::has_passed() {
                break;
            }
            match breaker.admit(self.key, &self.circuit) {
                Ok(generation) => {
                    return Ok(CircuitPermit::new(breaker, self.key, &self.circuit, generation));
                }
                Err((denied, _)) => self.denied = denied,
            }
            if !may_close(breaker, self.denied, self.until, now) {
                break;
            }
        }
        Err(breaker.refuse(self.denied, now))
    }
}

/// Whether the circuit could admit a call after `now` and before `until`.
fn may_close(breaker: &Breaker, denied: Denied, until: Moment, now: Moment) -> bool {
    match denied {
        Denied::Isolated => false,
        Denied::Open(refusal) if breaker.config.fixed_break().is_some() => {
            now.max(refusal.until) < until
        }
        Denied::Open(_) | Denied::HalfOpen(_) => now < until,
    }
}

impl Drop for WaitForClose {
    fn drop(&mut self) {
        self.circuit.held.fetch_sub(1, Relaxed);
    }
}
