//! Follows an admitted call to its end, and tells its circuit how it went.

use bytes::Bytes;
use http_body::Frame;
use seawall_core::{
    Answer, CircuitState, Error, EventKind, Health, KeyHash, Moment, Outcome, Shared,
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

/// An admitted call. Dropping it frees a probe's place.
pub(crate) struct Pass {
    breaker: Shared<Breaker>,
    key: KeyHash,
    generation: Generation,
    /// When the call began, if it is being timed.
    began: Option<Moment>,
    deadline: Moment,
    sample: Sample,
    is_settled: bool,
}

impl Pass {
    #[inline]
    pub(crate) fn new(
        breaker: &Shared<Breaker>,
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
            breaker: breaker.clone(),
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
    pub(crate) fn finish<A: Answer>(mut self, result: &mut Result<A, Error>) {
        let health = self.breaker.observer.verdict(Outcome::of(result)).health;
        if let Some(began) = self.began {
            self.time(began.into(), health);
        }
        match result.as_mut().ok().and_then(A::streaming) {
            Some(response) if health == Health::Success => {
                if !self.sample.slow && !self.is_calm() {
                    self.tell(|machine, now| machine.streaming(now));
                }
                self.sample.in_body = true;
                self.deadline = Moment::NEVER;
                response.body_mut().watch(self);
            }
            _ => self.settle(health),
        }
    }

    fn time(&mut self, began: Instant, health: Health) {
        let latency = began.elapsed();
        self.sample.slow = self.breaker.config.slow_after.is_some_and(|slow| latency >= slow);
        if health == Health::Success && self.breaker.config.fixed_break().is_none() {
            self.breaker.update(self.key, |machine| machine.timed(latency));
        }
    }

    #[inline]
    fn is_calm(&self) -> bool {
        self.breaker.keyed().peek(self.key).status().is_calm(self.generation)
    }

    #[inline]
    fn settle(&mut self, health: Health) {
        self.is_settled = true;
        if health != Health::Success || self.breaker.config.has_window() || !self.is_calm() {
            self.record(health);
        }
    }

    #[inline(never)]
    fn record(&self, health: Health) {
        if health == Health::Ignore {
            if self.breaker.keyed().peek(self.key).status().state() == CircuitState::HalfOpen {
                self.tell(|machine, _| machine.withdraw());
            }
            return;
        }
        let sample = Sample { failed: health == Health::Failure, ..self.sample };
        if !self.tell(|machine, now| machine.record(sample, &self.breaker.config, now)) {
            if sample.failed {
                self.breaker.update(self.key, Machine::stale_failure);
            }
            self.breaker.observer.emit(EventKind::StaleResult(health));
        }
    }

    /// Runs `change`, unless the circuit has changed since it admitted this call.
    fn tell(&self, change: impl FnOnce(&mut Machine, Instant)) -> bool {
        let now = Instant::now();
        self.breaker.update(self.key, |machine| {
            (machine.generation() == self.generation).then(|| change(machine, now)).is_some()
        })
    }
}

impl Watcher for Pass {
    fn frame(&mut self, frame: &Frame<Bytes>) -> Result<(), Error> {
        if !self.is_settled
            && let Some(verdict) = frame.trailers_ref().and_then(grpc::verdict)
        {
            self.settle(verdict.health);
        }
        Ok(())
    }

    fn end(mut self: Box<Self>, end: End<'_>) {
        if !self.is_settled {
            let health = match end {
                // Many callers read only the head, and the head was good.
                End::Complete | End::Dropped => Health::Success,
                End::Failed(error) => self.breaker.observer.verdict(Outcome::Error(error)).health,
            };
            self.settle(health);
        }
    }
}

impl Drop for Pass {
    #[inline]
    fn drop(&mut self) {
        if !self.is_settled {
            // A timeout outside drops the call, and a hung upstream must still open the circuit.
            let timed_out = Moment::from(Instant::now()) >= self.deadline;
            self.record(if timed_out { Health::Failure } else { Health::Ignore });
        }
    }
}
