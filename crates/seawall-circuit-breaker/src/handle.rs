use seawall_core::{
    __private::{Owner, Shared, sync::atomic::Ordering::Relaxed},
    CircuitState, EventKind, KeyHash,
};

use crate::{breaker::Breaker, circuit::severity, machine::Machine};

/// Reads, isolates and resets the circuits of a breaker.
///
/// A key is given as text: an origin such as `https://example.com:8443`, a header's value, an
/// address, or what a custom key function gives. Any URL stands for its origin. A key that no call
/// can have changes nothing, and is reported by a warning in the log and a `Remark` event.
#[derive(Clone, Debug)]
pub struct CircuitBreakerHandle(pub(crate) Shared<Breaker>);

/// The live figures of a circuit breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CircuitBreakerSnapshot {
    /// How many circuits are open.
    pub open: usize,
    /// How many circuits are half-open.
    pub half_open: usize,
    /// How many circuits an operator is holding open.
    pub isolated: usize,
    /// The callers that are waiting for a circuit to close.
    pub held: usize,
    /// The keys that have a circuit of their own.
    pub keys: usize,
}

/// One circuit, as a health page shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CircuitStatus {
    /// The upstream, such as `https://example.com:8443`. It is `None` unless the breaker's key is the
    /// origin, since any other kind of key may be a secret.
    pub origin: Option<String>,
    /// Whether calls pass.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize_state"))]
    pub state: CircuitState,
}

#[cfg(feature = "serde")]
fn serialize_state<S: serde::Serializer>(state: &CircuitState, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(state.as_str())
}

impl CircuitBreakerHandle {
    /// Lists the circuit of each origin that has been called, in order of origin. A circuit that has
    /// no origin is listed only while it is not closed.
    pub fn circuits(&self) -> Vec<CircuitStatus> {
        let key = self.0.live.key.lock().clone();
        let is_isolated = self.0.live.isolated.load(Relaxed);
        let all = self.0.keyed().entries().map(|(hash, circuit)| CircuitStatus {
            origin: key.origin_of(hash).name().as_deref().map(Into::into),
            state: if is_isolated { CircuitState::Isolated } else { circuit.status().state() },
        });
        let mut listed: Vec<_> =
            all.filter(|it| it.origin.is_some() || it.state != CircuitState::Closed).collect();
        listed.sort_by(|one, other| one.origin.cmp(&other.origin));
        listed
    }

    /// The state of the circuit; with several keys, of the one that refuses most.
    ///
    /// Only calls move a circuit on, so one whose break is over stays open until the next call.
    pub fn state(&self) -> CircuitState {
        let states = self.0.keyed().states().map(|circuit| circuit.status().state());
        states.max_by_key(|&state| severity(state)).unwrap_or(CircuitState::Closed)
    }

    /// The state of the circuit of `key`.
    pub fn state_of(&self, key: &str) -> CircuitState {
        if self.0.live.isolated.load(Relaxed) {
            return CircuitState::Isolated;
        }
        let circuit = self.0.keyed().get(self.hash(key).unwrap_or(KeyHash::NONE));
        circuit.map_or(CircuitState::Closed, |circuit| circuit.status().state())
    }

    /// Refuses every call, whatever its key, until [`reset`](Self::reset).
    pub fn isolate(&self) {
        self.0.live.isolated.store(true, Relaxed);
        self.update_all(|machine| machine.isolate(false));
    }

    /// Refuses the calls of `key` until it is reset. Returns `false` if no call can have that key.
    pub fn isolate_key(&self, key: &str) -> bool {
        self.hash(key).map(|key| self.0.update(key, |machine| machine.isolate(true))).is_some()
    }

    /// Closes every circuit, and forgets its failures.
    pub fn reset(&self) {
        self.0.live.isolated.store(false, Relaxed);
        self.update_all(Machine::reset);
    }

    /// Closes the circuit of `key`, and forgets its failures. This does not undo
    /// [`isolate`](Self::isolate). Returns `false` if no call can have that key.
    pub fn reset_key(&self, key: &str) -> bool {
        let Some(key) = self.hash(key) else { return false };
        if self.0.keyed().get(key).is_some() {
            self.0.update(key, Machine::reset);
        }
        true
    }

    /// Returns how many circuits are open, half-open and isolated now.
    pub fn snapshot(&self) -> CircuitBreakerSnapshot {
        let circuits = self.0.keyed();
        let mut snapshot = CircuitBreakerSnapshot { keys: circuits.keys(), ..Default::default() };
        // Isolating all keys also isolates the circuit for calls with none, which most never have.
        let is_implied = self.0.live.isolated.load(Relaxed) && snapshot.keys > 0;
        for (key, circuit) in circuits.entries() {
            snapshot.held += circuit.held.load(Relaxed);
            match circuit.status().state() {
                CircuitState::Closed => {}
                CircuitState::Isolated if is_implied && key == KeyHash::NONE => {}
                CircuitState::Open => snapshot.open += 1,
                CircuitState::HalfOpen => snapshot.half_open += 1,
                CircuitState::Isolated => snapshot.isolated += 1,
            }
        }
        snapshot
    }

    /// The remark on a key that cannot match does not quote it, since it may be a credential.
    fn hash(&self, key: &str) -> Option<KeyHash> {
        let hash = self.0.live.key.lock().hash_text(key);
        let remark = |why: &&str| {
            let message = format!("no call can have the key that was given: {why}");
            self.0.observer.emit(EventKind::Remark { message: &message });
        };
        hash.inspect_err(remark).ok()
    }

    /// Emits one event for each kind of change, however many keys there are.
    fn update_all(&self, change: fn(&mut Machine)) {
        let mut changes = Vec::new();
        for circuit in self.0.keyed().states() {
            let ((), states) = circuit.update(&self.0.config, change);
            if !changes.contains(&states) {
                changes.push(states);
            }
        }
        changes.into_iter().for_each(|states| self.0.report(KeyHash::NONE, states));
    }
}
