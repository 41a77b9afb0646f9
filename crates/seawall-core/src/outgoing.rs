use std::{cell::Cell, fmt, ops::Deref};

use crate::{Call, Key, KeyHash, Replay};

/// A request on its way through a stack of layers. It stays where it is until one of them takes it.
pub struct Outgoing<'a, R> {
    request: &'a mut Option<R>,
    /// Most layers of a client ask for this key.
    origin: &'a Cell<Option<KeyHash>>,
}

const TAKEN: &str = "taking the request consumes the only way to it";

impl<R> Outgoing<'_, R> {
    /// Lends `request` to `call`.
    #[inline(always)]
    pub fn lend<T>(request: R, call: impl FnOnce(Outgoing<'_, R>) -> T) -> T {
        call(Outgoing { request: &mut Some(request), origin: &Cell::new(None) })
    }

    /// The request itself.
    #[inline(always)]
    pub fn take(self) -> R {
        // With no branch after the take, the request is copied once and not twice.
        assert!(self.request.is_some(), "{TAKEN}");
        self.request.take().expect(TAKEN)
    }

    /// The hash of the request's `key`.
    #[inline(always)]
    pub fn key(&self, key: &Key) -> KeyHash
    where
        R: Call,
    {
        key.hash_once(&**self, self.origin)
    }

    /// As [`Replay::save`].
    #[inline(always)]
    pub fn save(&mut self, limit: usize) -> R::Saved
    where
        R: Replay,
    {
        self.request.as_mut().expect(TAKEN).save(limit)
    }
}

impl<R> Deref for Outgoing<'_, R> {
    type Target = R;

    #[inline(always)]
    fn deref(&self) -> &R {
        self.request.as_ref().expect(TAKEN)
    }
}

impl<R> fmt::Debug for Outgoing<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outgoing").finish_non_exhaustive()
    }
}
