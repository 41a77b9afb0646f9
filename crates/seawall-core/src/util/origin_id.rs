//! Lets a call carry its origin in 8 bytes, and finds the text only when something goes wrong.

use std::{
    fmt,
    sync::{
        Arc, PoisonError, RwLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

/// The process remembers `SETS * WAYS` names. An id picks its set, and may have any place in it.
const SETS: usize = 2048;
const WAYS: usize = 8;

static NAMES: [Set; SETS] = [const { Set::new() }; SETS];

struct Set {
    /// Calls read these without the lock. They change only under it.
    ids: [AtomicU64; WAYS],
    names: RwLock<[Option<Arc<str>>; WAYS]>,
}

impl Set {
    const fn new() -> Self {
        Self {
            ids: [const { AtomicU64::new(0) }; WAYS],
            names: RwLock::new([const { None }; WAYS]),
        }
    }

    #[inline]
    fn find(&self, id: u64) -> Option<usize> {
        self.ids.iter().position(|known| known.load(Relaxed) == id)
    }
}

/// Stands for the scheme, host and port that a request is sent to, so that an event can name them
/// after the request is gone. Making one allocates only the first time that an origin is seen.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct OriginId(pub(crate) u64);

impl OriginId {
    /// Stands for a call with no origin: one that is not HTTP, or that a server has received.
    pub const NONE: Self = Self(0);

    /// The id with this hash. `name` runs only if the process does not remember it.
    #[inline]
    pub(crate) fn remember(hash: u64, name: impl FnOnce() -> Option<String>) -> Self {
        let id = Self(hash);
        if id.set().find(hash).is_none() {
            id.learn(name);
        }
        id
    }

    /// The origin as text, such as `https://example.com:8443`.
    ///
    /// The process remembers about 16,000 origins. One that newer ones have displaced has no name
    /// until its next call.
    pub fn name(self) -> Option<Arc<str>> {
        let set = (self != Self::NONE).then(|| self.set())?;
        let names = set.names.read().unwrap_or_else(PoisonError::into_inner);
        names[set.find(self.0)?].clone()
    }

    #[inline]
    fn set(self) -> &'static Set {
        &NAMES[self.0 as usize % SETS]
    }

    #[cold]
    fn learn(self, name: impl FnOnce() -> Option<String>) {
        let (set, name) = (self.set(), name());
        let mut names = set.names.write().unwrap_or_else(PoisonError::into_inner);
        // The simulator seeds the thread's generator, so a draw from it would change a run.
        let any = || (self.0 >> 32) as usize % WAYS;
        let place = set.find(self.0).or_else(|| set.find(0)).unwrap_or_else(any);
        names[place] = name.map(Into::into);
        set.ids[place].store(self.0, Relaxed);
    }
}

impl fmt::Debug for OriginId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OriginId").field(&self.name()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_set_forgets_a_name_and_never_gives_it_to_another_id() {
        let remember = |n: u64| OriginId::remember(n << 32 | 7, || Some(n.to_string()));
        let named =
            |n: u64| OriginId(n << 32 | 7).name().inspect(|it| assert_eq!(it.parse(), Ok(n)));
        (0..100).for_each(|n| _ = remember(n));
        assert_eq!((0..100).filter_map(named).count(), WAYS);
        assert_eq!(remember(0).name().as_deref(), Some("0"));
    }
}
