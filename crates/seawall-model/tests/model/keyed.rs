use seawall_core::{
    __private::{Evictability, Keyed, Lease, Owner, Shared, State, sync::Mutex},
    KeyHash,
};
use tokio::time::Instant;

use crate::{check, race};

/// The keys that have written to this state. `KEPT` has it kept.
#[derive(Default)]
struct Marks(Mutex<Vec<&'static str>>);

impl State for Marks {
    fn evictability(&self, _: Instant) -> Evictability {
        if self.0.lock().contains(&"KEPT") { Evictability::Keep } else { Evictability::Idle }
    }

    fn reset(&self) {
        self.0.lock().clear();
    }
}

struct Map(Keyed<Marks>);

impl Owner for Map {
    type State = Marks;

    fn keyed(&self) -> &Keyed<Marks> {
        &self.0
    }
}

/// A map whose every slot has been used.
fn full(keys: &[&'static str]) -> Shared<Map> {
    let map = Shared::new(Map(Keyed::new(keys.len())));
    keys.iter().for_each(|key| mark(&map, key));
    map
}

/// Writes to the state of `key`, and checks that no other key has.
fn mark(map: &Shared<Map>, key: &'static str) {
    let lease = Lease::new(map, KeyHash::of(key));
    lease.0.lock().push(key);
    let marks = lease.0.lock().clone();
    assert!(marks.contains(&key), "a leased state was reset");
    assert!(marks.iter().all(|&mark| mark == key), "keys share a state: {marks:?}");
}

#[test]
fn a_leased_state_is_never_given_to_another_key() {
    check(|_| {
        let map = full(&["a"]);
        race(3, |thread| mark(&map, ["a", "b", "c"][thread]));
        // Were a lease left behind, keys that are all leased at once would need a further slot.
        let keys = map.0.keys();
        let lease = |key: usize| Lease::new(&map, KeyHash::of(&key.to_string()));
        let _leases: Vec<_> = (0..keys).map(lease).collect();
        assert_eq!(map.0.keys(), keys, "a lease was left behind");
    });
}

#[test]
fn threads_that_meet_a_new_key_agree_on_its_state() {
    check(|_| {
        for map in [Shared::new(Map(Keyed::new(2))), full(&["a", "b"])] {
            race(3, |_| mark(&map, "new"));
            assert_eq!(map.0.peek(KeyHash::of("new")).0.lock().len(), 3);
        }
    });
}

#[test]
fn a_state_that_comes_to_be_worth_keeping_during_an_eviction_is_kept() {
    check(|_| {
        let map = Shared::new(Map(Keyed::new(1)));
        map.0.peek(KeyHash::of("KEPT"));
        race(3, |thread| mark(&map, ["KEPT", "b", "c"][thread]));
        assert_eq!(*map.0.peek(KeyHash::of("KEPT")).0.lock(), ["KEPT"]);
    });
}
