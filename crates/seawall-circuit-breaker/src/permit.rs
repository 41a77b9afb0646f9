//! Follows an admitted call to its end, and tells its circuit how it went.

use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use seawall_core::{
    __private::{Moment, Owner, Shared},
    Answer, CircuitState, Error, ErrorKind, EventKind, Health, OriginId, Outcome, TimeoutPhase,
    admit::{Overdue, Permit},
    body::{End, Watcher},
    context::{self, Deadline, Notes},
};
use tokio::time::Instant;

use crate::{
    breaker::{Breaker, Target},
    circuit::Circuit,
    machine::{Generation, Machine, PROMPT},
    routes::Timed,
    trip::Sample,
};

/// An upstream that had this long had a fair chance, however much of the timeout went on other work.
const FAIR_TIME: Duration = Duration::from_secs(1);

/// An admitted call. If its head is good and its body streams, this travels with the body.
#[derive(Debug)]
pub struct CircuitPermit {
    breaker: Shared<Breaker>,
    target: Target,
    generation: Generation,
    /// When the call began. The clock is read only if the call is timed or has a deadline.
    began: Option<Moment>,
    is_timed: bool,
    deadline: Deadline,
    sample: Sample,
    is_settled: bool,
    /// Whether it has been counted as a failure for being overdue, though it may yet be answered.
    is_overdue: bool,
}

impl CircuitPermit {
    #[inline]
    pub(crate) fn new(
        breaker: &Shared<Breaker>,
        target: Target,
        circuit: &Circuit,
        generation: Generation,
    ) -> Self {
        let config = &breaker.config;
        let began = (config.slow_after.is_some() || config.hold.is_some()).then(context::arrival);
        Self {
            breaker: breaker.clone(),
            target,
            generation,
            began,
            is_timed: began
                .is_some_and(|now| config.slow_after.is_some() || circuit.wants_timing(now)),
            deadline: Deadline::NONE,
            sample: Sample::default(),
            is_settled: false,
            is_overdue: false,
        }
    }

    fn circuit(&self) -> &Circuit {
        self.breaker.keyed().peek(self.target.key)
    }

    fn origin(&self) -> OriginId {
        self.breaker.config.key.origin_of(self.target.key)
    }

    fn time(&mut self, began: Moment, health: Health) {
        let (config, latency) = (&self.breaker.config, Moment::now().since(began));
        self.sample.slow = config.slow_after.is_some_and(|slow| latency >= slow);
        if health == Health::Success && config.fixed_break().is_none() {
            self.update(|machine| {
                machine.timed(Timed { route: self.target.route, began, latency })
            });
        }
    }

    /// Whether the deadline has passed after the upstream had a fair time to answer.
    fn was_too_slow(&self) -> bool {
        let (Some(began), Deadline { started, at, .. }) = (self.began, self.deadline) else {
            return false;
        };
        let had = at.since(began);
        Moment::now() >= at
            && !self.deadline.awaits_caller
            && had >= FAIR_TIME.min(at.since(started) / 2)
            && had > self.circuit().usual_latency()
    }

    #[inline]
    fn is_calm(&self) -> bool {
        self.circuit().status().is_calm(self.generation)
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
            if self.circuit().status().state() == CircuitState::HalfOpen {
                self.tell(|machine, _| machine.withdraw());
            }
            return;
        }
        if health == Health::Failure {
            let took = self.began.map_or(Duration::ZERO, |began| Moment::now().since(began));
            self.update(|machine| {
                if !self.is_overdue {
                    machine.suspect(self.target.route, took);
                }
                machine.failures().note_end();
            });
        }
        if health == Health::Success || !self.is_overdue {
            self.count(health);
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> T {
        self.breaker.update(self.target.key, change)
    }

    fn count(&self, health: Health) {
        let breaker = &self.breaker;
        let sample = Sample { failed: health == Health::Failure, ..self.sample };
        if !self.tell(|machine, now| machine.record(sample, &breaker.config, now)) {
            if sample.failed {
                self.update(Machine::stale_failure);
            }
            breaker.observer.emit_at(self.origin(), EventKind::StaleResult(health));
        }
    }

    /// Runs `change`, unless the circuit has changed since it admitted this call.
    fn tell(&self, change: impl FnOnce(&mut Machine, Instant)) -> bool {
        let now = Instant::now();
        self.update(|machine| {
            (machine.generation() == self.generation).then(|| change(machine, now)).is_some()
        })
    }
}

impl Permit for CircuitPermit {
    #[inline]
    fn finish<A: Answer>(mut self, result: &mut Result<A, Error>) {
        // A call whose deadline passed before it could be sent says nothing about the upstream.
        if result.as_ref().is_err_and(|it| it.kind() == ErrorKind::Timeout && it.attempts() == 0) {
            return;
        }
        let health = self.breaker.health(Outcome::of(result));
        if let Some(began) = self.began.filter(|_| self.is_timed) {
            self.time(began, health);
        }
        if self.is_overdue && health == Health::Success {
            self.update(|machine| machine.late_success(Instant::now()));
            self.is_overdue = false;
        }
        match result.as_mut().ok().and_then(A::streaming) {
            Some(response) if health == Health::Success => {
                if !self.sample.slow && !self.is_calm() {
                    self.tell(|machine, now| machine.streaming(now));
                }
                (self.sample.in_body, self.deadline) = (true, Deadline::NONE);
                response.body_mut().watch(self);
            }
            _ => self.settle(health),
        }
    }

    /// Silence counts against a route that is usually prompt. Any other may just be slow.
    fn overdue(&mut self) -> Overdue {
        let Target { route, is_read, .. } = self.target;
        let (Some(began), None) = (self.began, self.breaker.config.fixed_break()) else {
            return Overdue::Report;
        };
        self.is_timed = true;
        match self.circuit().consult(|machine| machine.latest(route)) {
            Some(latest) if latest.latency < PROMPT => {}
            // Answers are slow and none has overtaken this call, so it is in a queue or just long.
            // Another attempt would only add to the work.
            Some(latest) if latest.began <= began => return Overdue::Wait,
            _ => return Overdue::Report,
        }
        self.is_overdue = true;
        // Probes run on, since one that is answered closes the circuit.
        let is_cut = self.update(|machine| {
            machine.suspect(route, Duration::MAX);
            is_read && machine.is_shedding() && machine.generation() != self.generation
        });
        self.count(Health::Failure);
        if !is_cut {
            return Overdue::Report;
        }
        let after = Moment::now().since(began);
        Overdue::End(self.breaker.observer.time_out_at(self.origin(), after, TimeoutPhase::Head))
    }

    /// A buffer calls this layer on a task of its own, where the caller's deadline is not known. So
    /// the deadline is read again at each poll.
    #[inline]
    fn observe(&mut self, _: Option<&Notes>) {
        self.deadline = Deadline::current();
        if self.deadline.is_set() {
            self.began.get_or_insert_with(context::arrival);
        }
    }
}

impl Watcher for CircuitPermit {
    fn frame(&mut self, frame: &Frame<Bytes>) -> Result<(), Error> {
        if !self.is_settled
            && let Some(health) =
                frame.trailers_ref().and_then(|it| self.breaker.health_of_trailers(it))
        {
            self.settle(health);
        }
        Ok(())
    }

    fn end(mut self: Box<Self>, end: End<'_>) {
        if !self.is_settled {
            let health = match end {
                // Many callers read only the head, and the head was good.
                End::Complete | End::Dropped => Health::Success,
                End::Failed(error) => self.breaker.health(Outcome::Error(error)),
            };
            self.settle(health);
        }
    }
}

impl Drop for CircuitPermit {
    #[inline]
    fn drop(&mut self) {
        // A timeout further out ends a call by dropping it, and a hung upstream must still count.
        if !self.is_settled {
            self.record(if self.was_too_slow() { Health::Failure } else { Health::Ignore });
        }
    }
}
