//! What all clones of a layer share, and its decision on each call.

use std::sync::Arc;

use http::HeaderMap;
use seawall_core::{
    __private::{
        Keyed, Moment, Owner, Route, WaitingRoom, grpc,
        sync::{
            Mutex,
            atomic::{AtomicBool, Ordering::Relaxed},
        },
    },
    CircuitState, Error, ErrorKind, EventKind, Health, Key, KeyHash, Observer, Outcome,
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

/// What a circuit needs to know about a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) key: KeyHash,
    pub(crate) route: Route,
    /// Whether the call only reads, so that ending it early loses nothing.
    pub(crate) is_read: bool,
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
    /// Admits a call to `circuit`, which is that of its key, in the generation that it gives.
    /// A denial comes with its time.
    #[inline]
    pub(crate) fn admit(
        &self,
        target: Target,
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
            Some(refusal) if now >= refusal.until || !circuit.covers(target.route) => {
                self.admit_probe(target, now)
            }
            _ => Err(denied),
        }
        .map_err(|denied| (denied, now))
    }

    fn admit_probe(&self, target: Target, now: Moment) -> Result<Generation, Denied> {
        self.update(target.key, |machine| {
            if machine.admit(&self.config, target.route, now.into()) {
                if !target.is_read && self.config.hold.is_some() {
                    machine.admitted_write(&self.config, target.route, now.into());
                }
                Ok(machine.generation())
            } else {
                Err(Denied::new(machine.state(), machine.refusal(&self.config)))
            }
        })
    }

    /// What `outcome` says about the upstream: by a judge, else by `statuses`, else by the default rules.
    #[inline]
    pub(crate) fn health(&self, outcome: Outcome<'_>) -> Health {
        let Some(statuses) = &self.config.statuses else {
            return self.observer.verdict(outcome).health;
        };
        match self.observer.ruling(outcome) {
            Some(verdict) => verdict.health,
            None => as_listed(outcome.verdict().health, outcome.is_in(statuses)),
        }
    }

    /// What the gRPC status in `trailers` says about the upstream, if they have one.
    pub(crate) fn health_of_trailers(&self, trailers: &HeaderMap) -> Option<Health> {
        let statuses = self.config.statuses.as_ref();
        let is_listed = statuses.and_then(|statuses| statuses.lists_grpc(grpc::code(trailers)?));
        Some(as_listed(grpc::verdict(trailers)?.health, is_listed))
    }

    /// Runs `change` on the machine of `key`, and reports a change of state.
    pub(crate) fn update<T>(&self, key: KeyHash, change: impl FnOnce(&mut Machine) -> T) -> T {
        let (output, states) = self.keyed().lease(key).update(&self.config, change);
        self.report(key, states);
        output
    }

    pub(crate) fn report(&self, key: KeyHash, [from, to]: [CircuitState; 2]) {
        if from != to {
            self.observer.emit_at(self.config.key.origin_of(key), EventKind::Circuit { from, to });
        }
    }

    pub(crate) fn refuse(&self, denied: Denied, now: Moment) -> Error {
        let retry_after = match denied {
            Denied::Open(refusal) => Some(refusal.until.since(now)),
            Denied::HalfOpen(_) | Denied::Isolated => None,
        };
        self.observer.refusal(ErrorKind::CircuitOpen, retry_after)
    }
}

/// A failing status that the user left out of the list is an answer like any other.
fn as_listed(health: Health, is_listed: Option<bool>) -> Health {
    match (is_listed, health) {
        (Some(true), _) => Health::Failure,
        (Some(false), Health::Failure) => Health::Success,
        _ => health,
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
