use std::{
    sync::Arc,
    task::{Context, Poll},
};

use seawall_core::{
    Answer, Call, CircuitState, Error, ErrorKind, EventKind, Hooks, KeyHash, Moment, Observer,
    Outgoing, Settings, Shared,
    admit::{Admission, Admit},
    deadline,
    keyed::{Keyed, Owner},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::{
    CircuitBreakerConfig, CircuitBreakerHandle, CircuitBreakerSnapshot,
    circuit::Circuit,
    hold::Hold,
    machine::{Generation, Machine, Refusal},
    pass::Pass,
};

/// Refuses calls while the upstream is down. Clones share their circuits.
#[derive(Clone, Debug)]
pub struct CircuitBreakerLayer(Shared<Breaker>);

seawall_core::layer! {
    wraps CircuitBreakerLayer =>
    /// A service behind a [`CircuitBreakerLayer`].
    CircuitBreaker
}

#[derive(Debug)]
pub(crate) struct Breaker {
    pub(crate) config: CircuitBreakerConfig,
    pub(crate) observer: Observer,
    pub(crate) live: Arc<Live>,
}

/// What a reload keeps.
#[derive(Debug)]
pub(crate) struct Live {
    pub(crate) circuits: Keyed<Circuit>,
    /// Isolates every key, also those not yet seen.
    pub(crate) isolated: AtomicBool,
}

/// Why a call may not go.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Denied {
    Open(Refusal),
    /// Its probes are all out.
    HalfOpen(Refusal),
    Isolated,
}

impl CircuitBreakerLayer {
    pub(crate) fn assemble(
        config: CircuitBreakerConfig,
        observer: Observer,
        previous: Option<&Self>,
    ) -> Self {
        let live = previous.map(|previous| previous.0.live.clone()).unwrap_or_else(|| {
            let isolated = AtomicBool::new(false);
            Arc::new(Live { circuits: Keyed::new(0), isolated })
        });
        live.circuits.set_max_keys(config.max_keys);
        Self(Shared::new(Breaker { config, observer, live }))
    }

    /// A handle that reads, isolates and resets the circuits. It stays valid across reloads.
    pub fn handle(&self) -> CircuitBreakerHandle {
        CircuitBreakerHandle(self.0.clone())
    }

    /// The live figures.
    pub fn snapshot(&self) -> CircuitBreakerSnapshot {
        self.handle().snapshot()
    }
}

impl Default for CircuitBreakerLayer {
    fn default() -> Self {
        CircuitBreakerConfig::default().assemble(&Hooks::default(), None)
    }
}

impl Owner for Breaker {
    type State = Circuit;

    #[inline]
    fn keyed(&self) -> &Keyed<Circuit> {
        &self.live.circuits
    }
}

impl Breaker {
    /// Admits a call to `circuit`, which is that of `key`, in the generation that it gives.
    /// A denial comes with its time.
    #[inline(always)]
    pub(crate) fn admit(
        &self,
        key: KeyHash,
        circuit: &Circuit,
    ) -> Result<Generation, (Denied, Moment)> {
        let status = circuit.status();
        let denied = match status.state() {
            _ if self.live.isolated.load(Relaxed) => Denied::Isolated,
            CircuitState::Closed => return Ok(status.generation()),
            state => Denied::new(state, Some(circuit.refusal())),
        };
        let now = deadline::moment();
        match denied.refusal() {
            Some(refusal) if now >= refusal.until => self.admit_probe(key, now),
            _ => Err(denied),
        }
        .map_err(|denied| (denied, now))
    }

    fn admit_probe(&self, key: KeyHash, now: Moment) -> Result<Generation, Denied> {
        self.update(key, |machine| {
            if machine.admit(&self.config, now.into()) {
                Ok(machine.generation())
            } else {
                Err(Denied::new(machine.state(), machine.refusal(&self.config)))
            }
        })
    }

    /// Runs `change` on the machine of `key`, and reports a change of state.
    pub(crate) fn update<T>(&self, key: KeyHash, change: impl FnOnce(&mut Machine) -> T) -> T {
        let (output, states) =
            self.keyed().with(key, |circuit| circuit.update(&self.config, change));
        self.report(states);
        output
    }

    pub(crate) fn report(&self, [from, to]: [CircuitState; 2]) {
        if from != to {
            self.observer.emit(EventKind::Circuit { from, to });
        }
    }

    pub(crate) fn refuse(&self, denied: Denied, now: Moment) -> Error {
        let retry_after = match denied {
            Denied::Open(refusal) => Some(refusal.until.since(now)),
            Denied::HalfOpen(_) | Denied::Isolated => None,
        };
        self.observer.refuse(ErrorKind::CircuitOpen, retry_after)
    }
}

impl Denied {
    fn new(state: CircuitState, refusal: Option<Refusal>) -> Self {
        match (state, refusal) {
            (CircuitState::Open, Some(refusal)) => Self::Open(refusal),
            (CircuitState::HalfOpen, Some(refusal)) => Self::HalfOpen(refusal),
            _ => Self::Isolated,
        }
    }

    pub(crate) fn refusal(self) -> Option<Refusal> {
        match self {
            Self::Open(refusal) | Self::HalfOpen(refusal) => Some(refusal),
            Self::Isolated => None,
        }
    }
}

impl Admit for CircuitBreakerLayer {
    type Pass = Pass;
    type Wait = Hold;

    #[inline(always)]
    fn admit<R: Call>(
        &self,
        request: &Outgoing<'_, R>,
        pass: &mut Option<Pass>,
    ) -> Admission<Hold> {
        let breaker = &self.0;
        let key = request.key(&breaker.config.key);
        let circuit = breaker.keyed().peek(key);
        match breaker.admit(key, circuit) {
            Ok(generation) => *pass = Some(Pass::new(breaker, key, circuit, generation)),
            Err((denied, now)) => return self.deny(key, denied, now),
        }
        Admission::Admitted
    }

    fn poll_wait(&self, hold: &mut Hold, cx: &mut Context<'_>) -> Poll<Result<Pass, Error>> {
        hold.poll(cx)
    }

    #[inline(always)]
    fn finish<A: Answer>(&self, pass: &mut Pass, result: &mut Result<A, Error>) {
        pass.finish(&self.0, result);
    }

    #[inline(always)]
    fn release(&self, pass: &mut Pass) {
        pass.release(&self.0);
    }
}

impl CircuitBreakerLayer {
    fn deny(&self, key: KeyHash, denied: Denied, now: Moment) -> Admission<Hold> {
        let breaker = &self.0;
        if breaker.config.observe_only {
            breaker.observer.emit(EventKind::WouldRefuse);
            return Admission::Admitted;
        }
        match Hold::new(breaker, key, denied, now) {
            Some(hold) => Admission::Waiting(hold),
            None => Admission::Refused(breaker.refuse(denied, now)),
        }
    }
}
