//! Follows an admitted call to its end, and tells its circuit how it went.

use bytes::Bytes;
use http_body::Frame;
use seawall_core::{
    Answer, Body, CircuitState, Error, EventKind, Health, KeyHash, Moment, Outcome, Shared,
    body::{End, Watcher},
    deadline, grpc,
    keyed::Owner,
};
use tokio::time::Instant;

use crate::{
    circuit::Circuit,
    layer::Breaker,
    machine::{Generation, Machine},
    trip::Sample,
};

/// An admitted call.
#[derive(Debug)]
pub struct Pass {
    key: KeyHash,
    generation: Generation,
    /// When the call began, if it is being timed.
    began: Option<Moment>,
    deadline: Moment,
    sample: Sample,
    is_settled: bool,
}

impl Pass {
    #[inline(always)]
    pub(crate) fn new(
        breaker: &Breaker,
        key: KeyHash,
        circuit: &Circuit,
        generation: Generation,
    ) -> Self {
        let config = &breaker.config;
        let began = match (config.slow_after, config.hold) {
            (None, None) => None,
            (Some(_), _) => Some(deadline::moment()),
            _ => Some(deadline::moment()).filter(|&now| circuit.wants_timing(now)),
        };
        Self {
            key,
            generation,
            began,
            deadline: deadline::due(),
            sample: Sample::default(),
            is_settled: false,
        }
    }

    /// Judges the call's result now, or goes with its body if that is still to come.
    #[inline(always)]
    pub(crate) fn finish<A: Answer>(
        &mut self,
        breaker: &Shared<Breaker>,
        result: &mut Result<A, Error>,
    ) {
        let health = breaker.observer.verdict(Outcome::of(result)).health;
        if let Some(began) = self.began {
            self.time(breaker, began.into(), health);
        }
        match result.as_mut().ok().and_then(A::streaming) {
            Some(response) if health == Health::Success => {
                self.follow(breaker, response.body_mut());
            }
            _ => self.settle(breaker, health),
        }
    }

    /// Frees a probe's place, if the call had no result.
    #[inline(always)]
    pub(crate) fn release(&mut self, breaker: &Breaker) {
        if !std::mem::replace(&mut self.is_settled, true) {
            // A timeout outside drops the call, and a hung upstream must still open the circuit.
            let timed_out = Moment::now() >= self.deadline;
            self.record(breaker, if timed_out { Health::Failure } else { Health::Ignore });
        }
    }

    /// Leaves the verdict to the end of `body`.
    fn follow(&mut self, breaker: &Shared<Breaker>, body: &mut Body) {
        if !self.sample.slow && !self.is_calm(breaker) {
            self.tell(breaker, |machine, now| machine.streaming(now));
        }
        let sample = Sample { in_body: true, ..self.sample };
        let pass = Self { sample, deadline: Moment::NEVER, ..*self };
        self.is_settled = true;
        body.watch(Streaming { breaker: breaker.clone(), pass });
    }

    fn time(&mut self, breaker: &Breaker, began: Instant, health: Health) {
        let latency = began.elapsed();
        self.sample.slow = breaker.config.slow_after.is_some_and(|slow| latency >= slow);
        if health == Health::Success && breaker.config.fixed_break().is_none() {
            breaker.update(self.key, |machine| machine.timed(latency));
        }
    }

    #[inline]
    fn is_calm(&self, breaker: &Breaker) -> bool {
        breaker.keyed().peek(self.key).status().is_calm(self.generation)
    }

    #[inline]
    fn settle(&mut self, breaker: &Breaker, health: Health) {
        self.is_settled = true;
        if health != Health::Success || breaker.config.has_window() || !self.is_calm(breaker) {
            self.record(breaker, health);
        }
    }

    #[inline(never)]
    fn record(&self, breaker: &Breaker, health: Health) {
        if health == Health::Ignore {
            if breaker.keyed().peek(self.key).status().state() == CircuitState::HalfOpen {
                self.tell(breaker, |machine, _| machine.withdraw());
            }
            return;
        }
        let sample = Sample { failed: health == Health::Failure, ..self.sample };
        if !self.tell(breaker, |machine, now| machine.record(sample, &breaker.config, now)) {
            if sample.failed {
                breaker.update(self.key, Machine::stale_failure);
            }
            breaker.observer.emit(EventKind::StaleResult(health));
        }
    }

    /// Runs `change`, unless the circuit has changed since it admitted this call.
    fn tell(&self, breaker: &Breaker, change: impl FnOnce(&mut Machine, Instant)) -> bool {
        let now = Instant::now();
        breaker.update(self.key, |machine| {
            (machine.generation() == self.generation).then(|| change(machine, now)).is_some()
        })
    }
}

/// A call whose head was good, and whose body is still to come.
struct Streaming {
    breaker: Shared<Breaker>,
    pass: Pass,
}

impl Watcher for Streaming {
    fn frame(&mut self, frame: &Frame<Bytes>) -> Result<(), Error> {
        if !self.pass.is_settled
            && let Some(verdict) = frame.trailers_ref().and_then(grpc::verdict)
        {
            self.pass.settle(&self.breaker, verdict.health);
        }
        Ok(())
    }

    fn end(mut self: Box<Self>, end: End<'_>) {
        if !self.pass.is_settled {
            let health = match end {
                // Many callers read only the head, and the head was good.
                End::Complete | End::Dropped => Health::Success,
                End::Failed(error) => self.breaker.observer.verdict(Outcome::Error(error)).health,
            };
            self.pass.settle(&self.breaker, health);
        }
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        self.pass.release(&self.breaker);
    }
}
