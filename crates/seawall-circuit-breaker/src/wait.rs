//! Keeps a caller waiting, unsent, while an outage may still prove short.

use std::time::Duration;

use seawall_core::{
    __private::{Lease, Moment, Seat, Shared, sync::atomic::Ordering::Relaxed},
    Error,
    context::{self, Deadline},
};
use tokio::time::sleep_until;

use crate::{
    breaker::{Breaker, Denied, Target},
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
    target: Target,
    is_new: bool,
    /// How long the wait may last, because the outage is young or the upstream slow.
    until: Moment,
    denied: Denied,
    since: Moment,
    _seat: Seat,
}

impl WaitForClose {
    /// Holds a call that was denied, if waiting could help and there is room.
    pub(crate) fn join(
        breaker: &Shared<Breaker>,
        target: Target,
        denied: Denied,
        now: Moment,
    ) -> Option<Self> {
        let config = &breaker.config;
        let (refusal, hold) = (denied.refusal()?, config.hold?);
        let circuit = Lease::new(breaker, target.key);
        let mut until = refusal.since.after(hold);
        if config.fixed_break().is_none() {
            // The upstream may be back already, with no probe having said so yet.
            let usual = circuit.usual_latency();
            until = until.max(now.after(usual.saturating_sub(PROMPT)));
            if now < refusal.since.after(hold.saturating_mul(AFTERMATH)) {
                until = until.max(refusal.until.after(usual * 2 + RECHECK));
            }
        }
        if !may_close(breaker, denied, end(&circuit, until, now), now) {
            return None;
        }
        let most = breaker.live.room.allowance(config.max_held);
        let join = |held| (held < most).then(|| held + 1);
        circuit.held.fetch_update(Relaxed, Relaxed, join).ok()?;
        let is_new = context::attempt() == 1;
        circuit.newly_held.fetch_add(is_new.into(), Relaxed);
        let _seat = breaker.live.room.enter();
        Some(Self { circuit, target, is_new, until, denied, since: now, _seat })
    }

    /// Waits until the call may go, or has waited as long as it may.
    pub(crate) async fn permit(mut self) -> Result<CircuitPermit, Error> {
        let (breaker, mut now) = (self.circuit.owner(), self.since);
        let mut until = end(&self.circuit, self.until, self.since);
        loop {
            let probe = self.denied.refusal().filter(|_| self.circuit.held.load(Relaxed) <= CROWD);
            let wake = until.min(now.after(RECHECK));
            sleep_until(probe.map_or(wake, |probe| probe.until.min(wake)).into()).await;

            now = Moment::now();
            if context::has_passed() {
                break;
            }
            match breaker.admit(self.target, &self.circuit) {
                Ok(generation) => {
                    return Ok(CircuitPermit::new(breaker, self.target, &self.circuit, generation));
                }
                Err((denied, _)) => self.denied = denied,
            }
            until = end(&self.circuit, self.until, self.since);
            if !may_close(breaker, self.denied, until, now) {
                break;
            }
        }
        Err(breaker.refuse(self.denied, now))
    }
}

/// When the wait of a call that `arrived` ends: at `until` or later, and by its deadline.
fn end(circuit: &Lease<Shared<Breaker>>, until: Moment, arrived: Moment) -> Moment {
    let (hold, waiting) = (circuit.owner().config.hold, circuit.newly_held.load(Relaxed));
    let paced = circuit.consult(|it| it.hold_until(arrived, waiting, hold.unwrap_or_default()));
    Deadline::current().at.min(until.max(paced))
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
        self.circuit.newly_held.fetch_sub(self.is_new.into(), Relaxed);
    }
}
