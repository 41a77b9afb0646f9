//! What all clones of a layer share, and its decision on each call.

use std::sync::Arc;

use seawall_core::{
    __private::{
        Keyed, Moment, Owner, WaitingRoom,
        sync::{
            Mutex,
            atomic::{AtomicBool, Ordering::Relaxed},
        },
    },
    CircuitState, Error, ErrorKind, EventKind, Key, KeyHash, Observer,
};

use crate::{
    CircuitBreakerConfig,
    circuit::Circuit,
    machine::{Generation, Machine, Refusal},
};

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
    pub(crate) room: WaitingRoom,
    /// The `key` of the latest settings, for handles that were made under earlier ones.
    pub(crate) key: Mutex<Key>,
}

/// Why a call may not go.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Denied {
    Open(Refusal),
    /// Its probes are all out.
    HalfOpen(Refusal),
    Isolated,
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
    #[inline]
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
        let now = Moment::now();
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
        let (output, states) = self.keyed().lease(key).update(&self.config, change);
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
