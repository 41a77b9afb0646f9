use std::{fmt, ops::Deref};

use super::{Keyed, State};
use crate::{request::KeyHash, util::sync::atomic::Ordering::Acquire};

/// Something that has a [`Keyed`] in it.
pub trait Owner {
    /// The state of one key.
    type State: State;

    /// The map.
    fn keyed(&self) -> &Keyed<Self::State>;
}

impl<T: State> Owner for Keyed<T> {
    type State = T;

    #[inline]
    fn keyed(&self) -> &Self {
        self
    }
}

/// A key's state, which stays that key's for as long as this lives. `P` points to the map's owner.
pub struct Lease<P: Deref<Target: Owner>> {
    owner: P,
    index: u32,
}

impl<P: Deref<Target: Owner> + Clone> Lease<P> {
    /// Leases the state of `key`.
    #[inline]
    pub fn new(owner: &P, key: KeyHash) -> Self {
        Self { index: owner.keyed().pin(key), owner: owner.clone() }
    }

    /// The key whose state this is.
    pub fn key(&self) -> KeyHash {
        KeyHash(self.owner.keyed().slot(self.index).key.load(Acquire))
    }

    /// The map's owner.
    #[inline]
    pub fn owner(&self) -> &P {
        &self.owner
    }
}

impl<P: Deref<Target: Owner>> Deref for Lease<P> {
    type Target = <P::Target as Owner>::State;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.owner.keyed().slot(self.index).state
    }
}

impl<P: Deref<Target: Owner>> Drop for Lease<P> {
    #[inline]
    fn drop(&mut self) {
        self.owner.keyed().unpin(self.index);
    }
}

impl<P: Deref<Target: Owner>> fmt::Debug for Lease<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").finish_non_exhaustive()
    }
}
