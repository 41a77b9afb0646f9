//! The locks and atomics of all shared state, in one place so that a model checker can stand in.
//!
//! No user code runs under these locks, so poisoning carries no news and is ignored.

#[cfg(not(all(shuttle, feature = "shuttle")))]
use std::sync as backend;
use std::sync::PoisonError;

pub use backend::{MutexGuard, atomic};
#[cfg(all(shuttle, feature = "shuttle"))]
use shuttle::sync as backend;

/// A mutex that ignores poisoning.
#[derive(Debug, Default)]
pub struct Mutex<T>(backend::Mutex<T>);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub fn new(value: T) -> Self {
        Self(backend::Mutex::new(value))
    }

    /// Waits for the lock.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The value, without locking.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, Default)]
pub(crate) struct RwLock<T>(backend::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) fn read(&self) -> backend::RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self) -> backend::RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
