use std::{
    cell::Cell,
    fmt,
    ops::Deref,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicUsize, Ordering},
    },
};

const LANES: usize = 8;

/// An `Arc` whose clones on different threads count on different cache lines.
///
/// Services are cloned for every call, and threads that share one counter spend longer fighting
/// over it than on the call itself.
pub struct Shared<T>(Arc<Lane<T>>);

// The alignment keeps these fields off the line that holds the lane's counter.
#[repr(align(64))]
struct Lane<T> {
    root: Arc<Root<T>>,
    index: usize,
    /// The first lane keeps those that follow it alive between calls.
    others: Vec<Arc<Lane<T>>>,
}

struct Root<T> {
    value: T,
    lanes: [OnceLock<Weak<Lane<T>>>; LANES],
}

#[inline]
fn lane_of_thread() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static LANE: Cell<usize> = const { Cell::new(LANES) });
    if LANE.get() == LANES {
        LANE.set(NEXT.fetch_add(1, Ordering::Relaxed) % LANES);
    }
    LANE.get()
}

impl<T> Shared<T> {
    /// Shares `value`.
    pub fn new(value: T) -> Self {
        let root = Arc::new(Root { value, lanes: Default::default() });
        let lane = |index: usize, others| {
            let lane = Arc::new(Lane { root: root.clone(), index, others });
            root.lanes[index].get_or_init(|| Arc::downgrade(&lane));
            lane
        };
        let home = lane_of_thread();
        let others = (1..LANES).map(|step| (home + step) % LANES);
        Self(lane(home, others.map(|index| lane(index, Vec::new())).collect()))
    }

    fn change_lane(&self, index: usize) -> Self {
        let lane = self.0.root.lanes[index].get().and_then(Weak::upgrade);
        Self(lane.unwrap_or_else(|| self.0.clone()))
    }
}

impl<T> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Self {
        let index = lane_of_thread();
        let lane = match (index.wrapping_sub(self.0.index) % LANES).checked_sub(1) {
            None => Some(&self.0),
            Some(step) => self.0.others.get(step),
        };
        lane.map_or_else(|| self.change_lane(index), |lane| Self(lane.clone()))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.root.value
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_counts_on_the_lane_of_its_thread() {
        let first = Shared::new(());
        let mut last = first.clone();
        for _ in 0..2 * LANES {
            let clone = || {
                let clones = [first.clone(), last.clone()];
                assert_eq!(clones.each_ref().map(|it| it.0.index), [lane_of_thread(); 2]);
                clones
            };
            [_, last] = std::thread::scope(|scope| scope.spawn(clone).join().unwrap());
        }
    }

    #[test]
    fn the_value_lives_until_the_last_clone_on_any_thread_is_gone() {
        let value = Arc::new(());
        let mut shared = Shared::new(value.clone());
        for _ in 0..2 * LANES {
            shared = std::thread::spawn(move || shared.clone()).join().unwrap();
            assert_eq!(Arc::strong_count(&value), 2);
        }
        drop(shared);
        assert_eq!(Arc::strong_count(&value), 1);
    }
}
