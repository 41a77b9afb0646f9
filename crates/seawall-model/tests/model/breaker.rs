use std::{
    future::ready,
    sync::{Arc, Mutex},
    time::Duration,
};

use seawall_circuit_breaker::{CircuitBreakerConfig, CircuitBreakerLayer};
use seawall_core::{
    CircuitState::{self, *},
    Error, EventKind,
};
use shuttle::future::block_on;
use tower::{Layer, Service, service_fn};

use crate::{Clock, Count, Response, check, race, request, response};

const BREAK: Duration = Duration::from_secs(1);

struct Rig {
    layer: CircuitBreakerLayer,
    sent: Count,
    changes: Arc<Mutex<Vec<(CircuitState, CircuitState)>>>,
}

impl Rig {
    fn new(config: CircuitBreakerConfig) -> Self {
        let changes = Arc::<Mutex<Vec<_>>>::default();
        let log = changes.clone();
        let config = config.on_event(move |event| {
            if let EventKind::Circuit { from, to } = event.kind {
                log.lock().unwrap().push((from, to));
            }
        });
        Self { layer: config.build().unwrap(), sent: Count::default(), changes }
    }

    /// A circuit that has opened, and is due a probe.
    fn due(config: CircuitBreakerConfig, clock: &Clock) -> Self {
        let rig = Self::new(config);
        while block_on(rig.call(500)).is_ok() {}
        clock.advance(BREAK);
        rig.changes.lock().unwrap().clear();
        Self { sent: Count::default(), ..rig }
    }

    fn call(&self, status: u16) -> impl Future<Output = Result<Response, Error>> + use<> {
        let sent = self.sent.clone();
        let upstream = service_fn(move |_| {
            sent.add();
            ready(response(status))
        });
        self.layer.layer(upstream).call(request())
    }

    /// Events of different threads may be told in either order.
    fn assert_changes(&self, expected: &[(CircuitState, CircuitState)]) {
        let changes = self.changes.lock().unwrap().clone();
        let are_all_there = expected.iter().all(|change| changes.contains(change));
        assert!(are_all_there && changes.len() == expected.len(), "{changes:?}");
        assert_eq!(self.layer.handle().state(), expected.last().unwrap().1);
    }
}

fn opens_on(failures: u32) -> CircuitBreakerConfig {
    CircuitBreakerConfig::default().consecutive_failures(failures).open_for(BREAK)
}

#[test]
fn failures_at_once_all_count_and_open_it_once() {
    check(|_| {
        for failures in [1, 3] {
            let rig = Rig::new(opens_on(failures));
            race(3, |_| block_on(rig.call(500)));
            rig.assert_changes(&[(Closed, Open)]);
        }
    });
}

#[test]
fn a_half_open_circuit_admits_exactly_its_probes() {
    check(|clock| {
        let rig = Rig::due(opens_on(1).probes(2), clock);
        let calls = race(4, |_| Mutex::new(Some(rig.call(200))));
        assert_eq!(rig.sent.get(), 2);
        let take = |thread: usize| calls[thread].lock().unwrap().take().unwrap();
        race(4, |thread| block_on(take(thread)));
        rig.assert_changes(&[(Open, HalfOpen), (HalfOpen, Closed)]);
    });
}

#[test]
fn one_paced_probe_goes_at_a_time() {
    check(|clock| {
        let rig = Rig::due(CircuitBreakerConfig::default(), clock);
        race(3, |_| block_on(rig.call(500)));
        assert_eq!(rig.sent.get(), 1);
    });
}

#[test]
fn a_failed_probe_reopens_it_whatever_the_others_do() {
    check(|clock| {
        let rig = Rig::due(opens_on(1).probes(3), clock);
        race(3, |thread| block_on(rig.call([200, 500, 500][thread])));
        rig.assert_changes(&[(Open, HalfOpen), (HalfOpen, Open)]);
    });
}

#[test]
fn dropped_probes_free_their_places_and_no_more() {
    check(|clock| {
        let rig = Rig::due(opens_on(1), clock);
        race(3, |_| drop(rig.call(200)));
        let before = rig.sent.get();
        let _calls = [rig.call(200), rig.call(200)];
        assert_eq!(rig.sent.get(), before + 1);
        rig.assert_changes(&[(Open, HalfOpen)]);
    });
}

#[test]
fn a_probe_never_undoes_an_isolation() {
    check(|clock| {
        let rig = Rig::due(opens_on(1), clock);
        race(2, |thread| match thread {
            0 => _ = block_on(rig.call(200)),
            _ => rig.layer.handle().isolate(),
        });
        assert_eq!(rig.layer.handle().state(), Isolated);
    });
}
