//! Lets a permit stay with work that outlives its caller.

use std::{any::Any, sync::Arc};

use super::Caller;
use crate::util::sync::Mutex;

/// Work that may run on after its caller has left. Drop this when the work ends.
#[derive(Debug)]
pub struct Detached(DetachedTracker);

/// How the layers above some [`Detached`] work refer to it. Its list is `None` once it has ended.
#[derive(Clone, Debug)]
pub struct DetachedTracker(Arc<Mutex<Option<Vec<AnyPermit>>>>);

type AnyPermit = Arc<dyn Any + Send + Sync>;

impl Detached {
    /// Announces the work to the layers that are calling.
    pub fn start() -> Self {
        let tracker = DetachedTracker(Arc::new(Mutex::new(Some(Vec::new()))));
        Caller::current().tell(|notes| notes.detached.push(tracker.clone()));
        Self(tracker)
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        let held = self.0.0.lock().take();
        // Freeing a permit wakes other calls, so it is done outside the lock.
        drop(held);
    }
}

impl DetachedTracker {
    /// Keeps `permit` alive until the work has ended.
    pub fn hold(&self, permit: AnyPermit) {
        if let Some(held) = self.0.lock().as_mut() {
            held.push(permit);
        }
    }
}
