//! Keeps a caller waiting, unsent, while an outage may still prove short.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use seawall_core::{
    Error, KeyHash, Moment, Shared, deadline,
    keyed::{Lease, Owner},
    sync::atomic::Ordering::Relaxed,
};
use tokio::time::{Sleep, sleep_until};

use crate::{
    layer::{Breaker, Denied},
    machine::PROMPT,
    pass::Pass,
};

/// A held call looks at its circuit this often, and when a probe is due if it has little company.
const RECHECK: Duration = Duration::from_millis(50);
const CROWD: usize = 16;
/// Until a circuit is this many times `hold` old, its callers wait for the next probe's answer.
const AFTERMATH: u32 = 4;

/// A call that waits for its circuit to close.
#[derive(Debug)]
pub struct Hold {
    circuit: Lease<Breaker>,
    key: KeyHash,
    until: Moment,
    denied: Denied,
    sleep: Pin<Box<Sleep>>,
}

impl Hold {
    /// Holds a call that was denied, if waiting could help and there is room.
    pub(crate) fn new(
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
        let until = deadline::due().min(until);
        if !may_close(breaker, denied, until, now) {
            return None;
        }
        let circuit = Lease::new(breaker, key);
        let join = |held| (held < config.max_held).then(|| held + 1);
        circuit.held.fetch_update(Relaxed, Relaxed, join).ok()?;
        let mut hold =
            Self { circuit, key, until, denied, sleep: Box::pin(sleep_until(now.into())) };
        hold.rest(now);
        Some(hold)
    }

    /// Ready when the call may go, or has waited as long as it may.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Pass, Error>> {
        loop {
            ready!(self.sleep.as_mut().poll(cx));
            let (breaker, now) = (self.circuit.owner(), Moment::now());
            let is_late = deadline::has_passed();
            if !is_late {
                match breaker.admit(self.key, &self.circuit) {
                    Ok(generation) => {
                        let pass = Pass::new(breaker, self.key, &self.circuit, generation);
                        return Poll::Ready(Ok(pass));
                    }
                    Err((denied, _)) => self.denied = denied,
                }
            }
            if is_late || !may_close(breaker, self.denied, self.until, now) {
                return Poll::Ready(Err(breaker.refuse(self.denied, now)));
            }
            self.rest(now);
        }
    }

    fn rest(&mut self, now: Moment) {
        let probe = self.denied.refusal().filter(|_| self.circuit.held.load(Relaxed) <= CROWD);
        let wake = self.until.min(now.after(RECHECK));
        self.sleep.as_mut().reset(probe.map_or(wake, |probe| probe.until.min(wake)).into());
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

impl Drop for Hold {
    fn drop(&mut self) {
        self.circuit.held.fetch_sub(1, Relaxed);
    }
}
