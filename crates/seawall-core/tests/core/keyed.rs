use seawall_core::{
    __private::{Evictability, Keyed, Lease, Owner, Shared, State, sync::Mutex},
    KeyHash,
};
use tokio::time::Instant;

/// The key that last wrote to this state, and what it said the state is worth.
#[derive(Default)]
struct Note(Mutex<Option<(usize, Evictability)>>);

impl State for Note {
    fn evictability(&self, _: Instant) -> Evictability {
        self.0.lock().map_or(Evictability::Idle, |(_, worth)| worth)
    }

    fn reset(&self) {
        *self.0.lock() = None;
    }
}

struct Map(Keyed<Note>);

impl Owner for Map {
    type State = Note;

    fn keyed(&self) -> &Keyed<Note> {
        &self.0
    }
}

fn hash(key: usize) -> KeyHash {
    KeyHash::of(&key.to_string())
}

impl Map {
    fn new(max_keys: usize) -> Shared<Self> {
        Shared::new(Self(Keyed::new(max_keys)))
    }

    /// Gives the key that wrote to the state before.
    fn write(&self, key: usize, worth: Evictability) -> Option<usize> {
        self.0.lease(hash(key)).0.lock().replace((key, worth)).map(|(key, _)| key)
    }

    fn remembered(&self) -> Vec<usize> {
        let mut keys: Vec<_> =
            self.0.states().filter_map(|note| Some(note.0.lock().as_ref()?.0)).collect();
        keys.sort_unstable();
        keys
    }
}

#[test]
fn a_million_keys_fit_the_bound_and_reset_nothing_that_is_kept_or_leased() {
    let map = Map::new(1000);
    (0..100).for_each(|key| {
        _ = map.write(key, if key < 50 { Evictability::Keep } else { Evictability::Idle })
    });
    let leases: Vec<_> = (50..100).map(|key| Lease::new(&map, hash(key))).collect();
    (100..1_000_000).for_each(|key| _ = map.write(key, Evictability::Idle));
    assert_eq!(map.0.keys(), 1000);
    (0..100).for_each(|key| assert_eq!(map.write(key, Evictability::Idle), Some(key)));
    drop(leases);
}

#[test]
fn idle_states_go_first_then_forgettable_ones_and_each_starts_afresh() {
    let map = Map::new(3);
    for (key, worth) in [Evictability::Keep, Evictability::Forgettable(0), Evictability::Idle]
        .into_iter()
        .enumerate()
    {
        map.write(key, worth);
    }
    assert_eq!((map.write(3, Evictability::Keep), map.remembered()), (None, vec![0, 1, 3]));
    assert_eq!((map.write(4, Evictability::Keep), map.remembered()), (None, vec![0, 3, 4]));
}

#[test]
fn keys_that_are_all_in_use_pass_the_bound_by_little_and_share_nothing() {
    let map = Map::new(10);
    for round in 0..20 {
        let keys = round * 1000..(round + 1) * 1000;
        let _leases: Vec<_> = keys.clone().map(|key| Lease::new(&map, hash(key))).collect();
        keys.for_each(|key| assert_eq!(map.write(key, Evictability::Idle), None));
    }
    assert!((1000..1300).contains(&map.0.keys()), "{}", map.0.keys());
}

#[test]
fn work_that_panics_lets_go_of_its_state() {
    let map = Map::new(1);
    let panics = || {
        let _lease = map.0.lease(hash(0));
        std::panic::resume_unwind(Box::new(()))
    };
    std::panic::catch_unwind::<_, ()>(std::panic::AssertUnwindSafe(panics)).unwrap_err();
    map.write(1, Evictability::Keep);
    assert_eq!(map.0.keys(), 1);
}

#[test]
fn calls_without_a_key_take_no_slot_and_a_lower_bound_frees_nothing() {
    let map = Map::new(4);
    drop(map.0.lease(KeyHash::NONE));
    assert_eq!(map.0.keys(), 0);
    (0..3).for_each(|key| _ = map.write(key, Evictability::Forgettable(1)));
    map.0.set_max_keys(1);
    map.write(3, Evictability::Keep);
    assert_eq!((map.0.keys(), map.remembered()), (3, vec![0, 1, 3]));
}
