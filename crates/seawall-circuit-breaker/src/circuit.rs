//! A circuit as threads share it: the machine behind a lock, and a copy of what most calls need to
//! know in atomics, so that a success and most refusals only read.

use std::time::Duration;

use seawall_core::{
    __private::{
        Evictability, Moment, Route, State,
        sync::{
            Mutex,
            atomic::{AtomicU64, AtomicUsize, Ordering::*},
        },
    },
    CircuitState,
};
use tokio::time::Instant;

use crate::{
    CircuitBreakerConfig,
    machine::{Generation, Machine, Refusal},
};

/// How often a call is timed to learn the usual latency.
const TIMING_INTERVAL: Duration = Duration::from_secs(1);

/// The state, the generation, and whether there are failures for a success to clear.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Status(u64);

impl Status {
    const STATES: [CircuitState; 4] =
        [CircuitState::Closed, CircuitState::HalfOpen, CircuitState::Open, CircuitState::Isolated];
    const STATE: u64 = 0b11;
    const DIRTY: u64 = 0b100;

    fn of(machine: &Machine) -> Self {
        let dirty = if machine.history().is_clean() { 0 } else { Self::DIRTY };
        Self(u64::from(machine.generation()) << 32 | dirty | severity(machine.state()) as u64)
    }

    #[inline]
    pub(crate) fn state(self) -> CircuitState {
        Self::STATES[(self.0 & Self::STATE) as usize]
    }

    #[inline]
    pub(crate) fn generation(self) -> Generation {
        (self.0 >> 32) as Generation
    }

    /// Whether it is closed in `generation`, with nothing that a success would change.
    #[inline]
    pub(crate) fn is_calm(self, generation: Generation) -> bool {
        self.0 == u64::from(generation) << 32
    }
}

/// Orders states by how much they refuse.
pub(crate) fn severity(state: CircuitState) -> usize {
    Status::STATES.iter().position(|&known| known == state).unwrap_or_default()
}

#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Circuit {
    status: AtomicU64,
    next_timing: AtomicU64,
    usual_nanos: AtomicU64,
    refusing_since: AtomicU64,
    refusing_until: AtomicU64,
    /// The fingerprint of the route that failed last.
    refusing_route: AtomicU64,
    /// How many callers are waiting for it to close.
    pub(crate) held: AtomicUsize,
    /// How many of those are first attempts.
    pub(crate) newly_held: AtomicUsize,
    machine: Mutex<Machine>,
}

impl Circuit {
    #[inline]
    pub(crate) fn status(&self) -> Status {
        Status(self.status.load(Acquire))
    }

    /// Means something only while the circuit is open or half-open.
    #[inline]
    pub(crate) fn refusal(&self) -> Refusal {
        Refusal {
            since: Moment(self.refusing_since.load(Relaxed)),
            until: Moment(self.refusing_until.load(Relaxed)),
        }
    }

    /// Whether an open circuit refuses `route`. For the one that failed last, this takes no lock.
    #[inline]
    pub(crate) fn covers(&self, route: Route) -> bool {
        self.refusing_route.load(Relaxed) == route.fingerprint()
            || self.consult(|machine| machine.covers(route))
    }

    /// Runs `read` on the machine. It must change nothing that has a copy here.
    pub(crate) fn consult<T>(&self, read: impl FnOnce(&mut Machine) -> T) -> T {
        read(&mut self.machine.lock())
    }

    /// Runs `change` on the machine. Also gives the states before and after.
    pub(crate) fn update<T>(
        &self,
        config: &CircuitBreakerConfig,
        change: impl FnOnce(&mut Machine) -> T,
    ) -> (T, [CircuitState; 2]) {
        let mut machine = self.machine.lock();
        let from = machine.state();
        let output = change(&mut machine);
        if let Some(Refusal { since, until }) = machine.refusal(config) {
            self.refusing_since.store(since.0, Relaxed);
            self.refusing_until.store(until.0, Relaxed);
            self.refusing_route.store(machine.failures().last_route.fingerprint(), Relaxed);
        }
        self.usual_nanos.store(machine.usual_latency().as_nanos() as u64, Relaxed);
        self.status.store(Status::of(&machine).0, Release);
        (output, [from, machine.state()])
    }

    /// Whether the call that starts `now` should be timed. True about once a second.
    #[inline]
    pub(crate) fn wants_timing(&self, now: Moment) -> bool {
        let is_due = now.0 >= self.next_timing.load(Relaxed);
        if is_due {
            self.next_timing.store(now.after(TIMING_INTERVAL).0, Relaxed);
        }
        is_due
    }

    pub(crate) fn usual_latency(&self) -> Duration {
        Duration::from_nanos(self.usual_nanos.load(Relaxed))
    }
}

impl State for Circuit {
    fn evictability(&self, now: Instant) -> Evictability {
        self.machine.lock().evictability(now)
    }

    fn reset(&self) {
        *self.machine.lock() = Machine::default();
        for atomic in [&self.status, &self.next_timing, &self.usual_nanos] {
            atomic.store(0, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trip::Sample;

    #[test]
    fn a_success_takes_no_lock_while_the_circuit_is_closed_and_clean() {
        let (circuit, config) = (Circuit::default(), CircuitBreakerConfig::default());
        circuit.update(&config, Machine::reset);
        assert_eq!([0, 1].map(|generation| circuit.status().is_calm(generation)), [false, true]);
        circuit.update(&config, Machine::stale_failure);
        assert!(!circuit.status().is_calm(1));
    }

    #[test]
    fn one_call_a_second_is_timed() {
        let circuit = Circuit::default();
        let is_timed =
            |millis| circuit.wants_timing(Moment(1).after(Duration::from_millis(millis)));
        assert_eq!([0, 999, 1000].map(is_timed), [true, false, true]);
    }

    #[test]
    fn failures_make_it_worth_more_and_a_reset_leaves_nothing_for_the_next_key() {
        let (circuit, now) = (Circuit::default(), Instant::now());
        let config = CircuitBreakerConfig::default().consecutive_failures(2);
        let failed = Sample { failed: true, ..Sample::default() };
        for worth in [2, u64::MAX].map(Evictability::Forgettable) {
            circuit.update(&config, |machine| machine.record(failed, &config, now));
            assert_eq!(circuit.evictability(now), worth);
        }
        circuit.reset();
        assert!(circuit.evictability(now) == Evictability::Idle && circuit.status().is_calm(0));
    }
}
