//! The states of one circuit and the moves between them.

use std::time::Duration;

use seawall_core::{
    __private::{Evictability, Moment, Route, after},
    CircuitState,
};
use tokio::time::Instant;

use crate::{
    CircuitBreakerConfig,
    failures::{Failures, average},
    routes::{Latest, Timed},
    trip::{History, Sample},
};

/// Paced probes are apart by the age of the outage over this, and at least the first interval.
const PACE: u32 = 16;
/// A write that probes is lost if it fails, where waiting might have served it. So the next probe
/// follows one only after the age over this, and after twice the time that failures take.
const WRITE_PACE: u32 = 4;
const FIRST_INTERVAL: Duration = Duration::from_millis(10);
/// A probe of an upstream slower than this brings news late, so such probes go closer together.
pub(crate) const PROMPT: Duration = Duration::from_millis(1500);
/// An outage that no call has come to look at for this long, once a probe was due, is forgotten.
const EXPIRY: Duration = Duration::from_secs(5);
/// A probe whose body has streamed for this long has succeeded.
const STREAM_PROOF: Duration = Duration::from_secs(1);

/// Counts a circuit's changes. A call's result holds only for the generation that admitted it.
pub(crate) type Generation = u32;

#[derive(Debug, Default)]
pub(crate) struct Machine {
    phase: Phase,
    generation: Generation,
    history: History,
    /// A moving average of the time that a success takes; zero until one has been timed.
    usual_latency: Duration,
    latest: Latest,
    failures: Failures,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Closed,
    Tripped(Outage),
    Isolated {
        /// Whether the order named this key. One for all keys is also kept outside the circuits.
        by_key: bool,
    },
}

#[derive(Debug)]
struct Outage {
    began: Instant,
    /// When the next probe may go; if half-open, when those that are out are given up.
    next_probe: Instant,
    /// When the probe whose body is streaming will have proved itself.
    proof: Option<Instant>,
    /// When a probe went out after a lull, until a call fails. Meanwhile the outage is in doubt.
    doubted: Option<Instant>,
    probing: Probing,
    failed_rounds: u32,
}

#[derive(Clone, Copy, Debug)]
enum Probing {
    /// Probes go one at a time, and none waits for the last.
    Paced,
    /// Nothing goes until the break ends.
    Break,
    HalfOpen {
        admitted: u32,
        passed: u32,
    },
}

/// Until when a circuit that is not closed refuses calls.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    /// When it opened.
    pub(crate) since: Moment,
    /// When it may next admit a call, unless a probe ends first.
    pub(crate) until: Moment,
}

impl Machine {
    pub(crate) fn state(&self) -> CircuitState {
        match self.phase {
            Phase::Closed => CircuitState::Closed,
            Phase::Tripped(Outage { probing: Probing::HalfOpen { .. }, .. }) => {
                CircuitState::HalfOpen
            }
            Phase::Tripped(_) => CircuitState::Open,
            Phase::Isolated { .. } => CircuitState::Isolated,
        }
    }

    pub(crate) fn generation(&self) -> Generation {
        self.generation
    }

    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    pub(crate) fn usual_latency(&self) -> Duration {
        self.usual_latency
    }

    /// Notes how long a success took.
    pub(crate) fn timed(&mut self, success: Timed) {
        self.usual_latency = average(self.usual_latency, success.latency);
        self.latest.note(success);
    }

    pub(crate) fn latest(&self, route: Route) -> Option<Timed> {
        self.latest.of(route)
    }

    pub(crate) fn failures(&mut self) -> &mut Failures {
        &mut self.failures
    }

    /// Notes where a call of any generation failed, and how long it took. Call this before `record`.
    pub(crate) fn suspect(&mut self, route: Route, took: Duration) {
        match &mut self.phase {
            Phase::Tripped(outage) => outage.doubted = None,
            _ if self.history.is_failing() => {}
            _ => self.failures = Failures::default(),
        }
        self.failures.add(route, took);
    }

    /// Whether the failures that opened the circuit say anything about `route`. A rule of the
    /// user's own covers every route.
    pub(crate) fn covers(&self, route: Route) -> bool {
        !self.is_paced() || self.failures.routes.covers(route)
    }

    fn is_paced(&self) -> bool {
        matches!(self.phase, Phase::Tripped(Outage { probing: Probing::Paced, .. }))
    }

    /// Whether a call that hangs had better end now, since callers keep coming and the upstream is down.
    pub(crate) fn is_shedding(&self) -> bool {
        self.is_paced() && self.failures.is_open_loop
    }

    /// Until when a caller that `arrived` is held at least, while `waiting` new calls are.
    pub(crate) fn hold_until(&mut self, arrived: Moment, waiting: usize, hold: Duration) -> Moment {
        let Phase::Tripped(Outage { probing: Probing::Paced, doubted, .. }) = self.phase else {
            return Moment::ZERO;
        };
        let answer_by = doubted.map_or(Moment::ZERO, |sent| after(sent, hold).into());
        arrived.after(self.failures.pace(waiting, hold)).max(answer_by)
    }

    /// Notes that a call of an earlier generation was answered after all.
    pub(crate) fn late_success(&mut self, now: Instant) {
        if self.is_paced() {
            self.close(now);
        }
    }

    /// How long calls can be refused without asking [`admit`](Self::admit).
    pub(crate) fn refusal(&self, config: &CircuitBreakerConfig) -> Option<Refusal> {
        let Phase::Tripped(outage) = &self.phase else { return None };
        let until = match outage.probing {
            Probing::HalfOpen { admitted, .. } if admitted < config.probes => outage.began,
            _ => outage.proof.map_or(outage.next_probe, |proof| proof.min(outage.next_probe)),
        };
        Some(Refusal { since: outage.began.into(), until: until.into() })
    }

    /// What forgetting this circuit would lose. One that is open would cost the most calls to learn again.
    pub(crate) fn evictability(&self, now: Instant) -> Evictability {
        match &self.phase {
            Phase::Closed => self.history.evictability(now),
            Phase::Tripped(outage) => Evictability::fading(u64::MAX, now - outage.next_probe),
            Phase::Isolated { by_key: true } => Evictability::Keep,
            Phase::Isolated { by_key: false } => Evictability::Idle,
        }
    }

    /// Whether a probe has streamed for long enough to close the circuit.
    fn is_proved(&self, now: Instant) -> bool {
        matches!(self.phase, Phase::Tripped(Outage { proof: Some(proof), .. }) if now >= proof)
    }

    fn has_expired(&self, now: Instant) -> bool {
        let Phase::Tripped(outage) = &self.phase else { return false };
        self.is_paced() && now - outage.next_probe > EXPIRY
    }

    /// Whether a call may go now.
    pub(crate) fn admit(
        &mut self,
        config: &CircuitBreakerConfig,
        route: Route,
        now: Instant,
    ) -> bool {
        if self.is_proved(now) {
            self.close(now);
        } else if self.has_expired(now) {
            self.reset();
        } else if !self.covers(route) {
            return true;
        }
        let Phase::Tripped(outage) = &mut self.phase else {
            return matches!(self.phase, Phase::Closed);
        };
        if now < outage.next_probe {
            return match &mut outage.probing {
                Probing::HalfOpen { admitted, .. } if *admitted < config.probes => {
                    *admitted += 1;
                    true
                }
                _ => false,
            };
        }
        // Paced probes share a generation: with a slow upstream, many are out at once.
        if config.fixed_break().is_some() || !matches!(outage.probing, Probing::Paced) {
            self.generation = self.generation.wrapping_add(1);
            outage.proof = None;
        }
        if now - outage.next_probe > config.probe_interval {
            outage.doubted = Some(now);
        }
        let wait = outage.wait(config, self.usual_latency, now);
        (outage.probing, outage.next_probe) = match config.fixed_break() {
            Some(_) => (
                Probing::HalfOpen { admitted: 1, passed: 0 },
                after(now, wait.max(config.probe_timeout)),
            ),
            None => (Probing::Paced, after(now, wait)),
        };
        true
    }

    /// Notes that the call just admitted is a write, in a circuit whose callers can wait.
    pub(crate) fn admitted_write(
        &mut self,
        config: &CircuitBreakerConfig,
        route: Route,
        now: Instant,
    ) {
        let is_probe = self.is_paced() && self.covers(route) && self.usual_latency <= PROMPT;
        if let Phase::Tripped(outage) = &mut self.phase
            && is_probe
        {
            let paced = ((now - outage.began) / WRITE_PACE).min(config.probe_interval);
            let wait = paced.max(self.failures.latency().min(config.probe_interval) * 2);
            outage.next_probe = outage.next_probe.max(after(now, wait));
        }
    }

    /// Counts the result of a call of this generation.
    pub(crate) fn record(&mut self, sample: Sample, config: &CircuitBreakerConfig, now: Instant) {
        let outage = match &mut self.phase {
            Phase::Closed if self.history.trips(sample, config, now) => {
                return self.open(now, 0, config, now);
            }
            Phase::Tripped(outage) => outage,
            _ => return,
        };
        match &mut outage.probing {
            Probing::HalfOpen { .. } if !sample.is_good() => {
                let (began, rounds) = (outage.began, outage.failed_rounds.saturating_add(1));
                self.open(began, rounds, config, now);
            }
            Probing::HalfOpen { passed, .. } if *passed + 1 < config.probes => {
                *passed += 1;
                outage.proof = outage.proof.filter(|_| !sample.in_body);
            }
            _ if sample.is_good() => self.close(now),
            _ => {
                outage.proof = outage.proof.filter(|_| !sample.in_body);
                self.history.extend_run(Sample { failed: true, ..sample }, now);
            }
        }
    }

    /// Notes the failure of a call of an earlier generation.
    pub(crate) fn stale_failure(&mut self) {
        if matches!(self.phase, Phase::Closed) {
            self.history.stale_failure();
        }
    }

    /// Notes that a call of this generation has a good head, and a body still to come.
    pub(crate) fn streaming(&mut self, now: Instant) {
        match &mut self.phase {
            Phase::Tripped(outage) => _ = outage.proof.get_or_insert(after(now, STREAM_PROOF)),
            _ => self.history.good_head(),
        }
    }

    /// Frees the place of a probe of this generation that ended with no verdict.
    pub(crate) fn withdraw(&mut self) {
        if let Phase::Tripped(Outage { probing: Probing::HalfOpen { admitted, .. }, .. }) =
            &mut self.phase
        {
            *admitted = admitted.saturating_sub(1);
        }
    }

    pub(crate) fn isolate(&mut self, by_key: bool) {
        let by_key = by_key || matches!(self.phase, Phase::Isolated { by_key: true });
        self.enter(Phase::Isolated { by_key });
    }

    /// Closes the circuit and forgets its failures.
    pub(crate) fn reset(&mut self) {
        self.history = History::default();
        self.enter(Phase::Closed);
    }

    fn close(&mut self, now: Instant) {
        self.history.extend_run(Sample::default(), now);
        self.enter(Phase::Closed);
    }

    fn open(
        &mut self,
        began: Instant,
        failed_rounds: u32,
        config: &CircuitBreakerConfig,
        now: Instant,
    ) {
        let probing = if config.fixed_break().is_some() { Probing::Break } else { Probing::Paced };
        let mut outage =
            Outage { began, next_probe: now, proof: None, doubted: None, probing, failed_rounds };
        outage.next_probe = after(now, outage.wait(config, self.usual_latency, now));
        self.enter(Phase::Tripped(outage));
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.generation = self.generation.wrapping_add(1);
        self.history.clear_window();
    }
}

impl Outage {
    /// The break, or the time between paced probes.
    fn wait(
        &self,
        config: &CircuitBreakerConfig,
        usual_latency: Duration,
        now: Instant,
    ) -> Duration {
        match config.fixed_break() {
            Some(first) => first
                .saturating_mul(2_u32.saturating_pow(self.failed_rounds))
                .min(config.max_open_for.unwrap_or(first)),
            None => {
                let slowness = usual_latency.div_duration_f64(PROMPT).max(1.0);
                let paced = ((now - self.began) / PACE).min(config.probe_interval);
                paced.div_f64(slowness * slowness).max(FIRST_INTERVAL.min(config.probe_interval))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const GOOD: Sample = Sample { failed: false, slow: false, in_body: false };

    fn opened(config: &CircuitBreakerConfig, now: Instant) -> Machine {
        let mut machine = Machine::default();
        machine.suspect(Route::default(), SECOND);
        machine.open(now, 0, config, now);
        machine
    }

    #[test]
    fn the_usual_latency_moves_a_quarter_of_the_way_to_each_new_one() {
        let mut machine = Machine::default();
        for latency in [4 * SECOND, 8 * SECOND] {
            machine.timed(Timed { route: Route::default(), began: Moment::ZERO, latency });
        }
        assert_eq!(machine.usual_latency(), 5 * SECOND);
    }

    #[test]
    fn threads_that_all_saw_room_for_a_probe_do_not_all_get_it() {
        let (config, now) =
            (CircuitBreakerConfig::default().open_for(SECOND).probes(2), Instant::now());
        let mut machine = opened(&config, now);
        assert_eq!(
            [(); 3].map(|()| machine.admit(&config, Route::default(), now + SECOND)),
            [true, true, false]
        );
    }

    #[test]
    fn a_reload_that_changes_how_it_probes_disowns_the_probes_that_are_out() {
        let (paced, now) = (CircuitBreakerConfig::default(), Instant::now());
        let fixed = paced.clone().open_for(SECOND);
        for (before, after) in [(&paced, &fixed), (&fixed, &paced)] {
            let mut machine = opened(before, now);
            assert!(machine.admit(before, Route::default(), now + SECOND));
            let generation = machine.generation();
            assert!(machine.admit(
                after,
                Route::default(),
                now + 40 * SECOND * u32::from(before.open_for.is_some()) + 2 * SECOND
            ));
            assert_ne!(machine.generation(), generation);
        }
    }

    #[test]
    fn a_streaming_probe_proves_nothing_more_once_its_body_has_ended() {
        let (config, now) =
            (CircuitBreakerConfig::default().open_for(SECOND).probes(3), Instant::now());
        for in_body in [true, false] {
            let mut machine = opened(&config, now);
            (0..2).for_each(|_| assert!(machine.admit(&config, Route::default(), now + SECOND)));
            machine.streaming(now + SECOND);
            machine.record(Sample { in_body, ..GOOD }, &config, now + SECOND);
            assert_eq!(machine.is_proved(now + 2 * SECOND), !in_body);
        }
    }

    #[test]
    fn a_slow_paced_probe_counts_as_a_failure() {
        let (config, now) = (CircuitBreakerConfig::default(), Instant::now());
        let mut machine = opened(&config, now);
        machine.record(Sample { slow: true, ..GOOD }, &config, now);
        assert!(machine.state() == CircuitState::Open && !machine.history().is_clean());
    }
}
