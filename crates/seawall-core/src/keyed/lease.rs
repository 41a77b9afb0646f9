use std::{fmt, ops::Deref};

use super::{Keyed, Place, State};
use crate::{KeyHash, Shared};

/// The shared part of a layer, which has a [`Keyed`] in it.
pub trait Owner {
    /// The state of one key.
    type State: State;

    /// The map.
    fn keyed(&self) -> &Keyed<Self::State>;
}

/// A key's state, which stays that key's for as long as this lives.
pub struct Lease<O: Owner> {
    owner: Shared<O>,
    index: u32,
}

impl<O: Owner> Lease<O> {
    /// Leases the state of `key`.
    #[inline]
    pub fn new(owner: &Shared<O>, key: KeyHash) -> Self {
        Self { index: owner.keyed().pin(key), owner: owner.clone() }
    }

    /// Where the state is.
    #[inline]
    pub fn place(&self) -> Place {
        Place(self.index)
    }

    /// The map's owner.
    #[inline]
    pub fn owner(&self) -> &Shared<O> {
        &self.owner
    }
}

impl<O: Owner> Deref for Lease<O> {
    type Target = O::State;

    #[inline]
    fn deref(&self) -> &O::State {
        &self.owner.keyed().slot(self.index).state
    }
}

impl<O: Owner> Drop for Lease<O> {
    #[inline]
    fn drop(&mut self) {
        self.owner.keyed().unpin(self.index);
    }
}

impl<O: Owner> fmt::Debug for Lease<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").finish_non_exhaustive()
    }
}
