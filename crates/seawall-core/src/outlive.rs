//! Lets a permit stay with work that outlives its caller, from a layer outside the one that let go.

use std::{
    cell::{Cell, RefCell},
    fmt,
    sync::Arc,
};

use crate::{deadline::Defer, sync::Mutex};

thread_local! {
    /// How many escorts are collecting, and the length of `STARTED`.
    static COUNTS: Cell<(u32, usize)> = const { Cell::new((0, 0)) };
    static STARTED: RefCell<Vec<Holdings>> = const { RefCell::new(Vec::new()) };
}

/// What a piece of work holds; `None` once it has ended.
type Holdings = Arc<Mutex<Option<Vec<Arc<dyn Send + Sync>>>>>;

/// Work that may run on after its caller has left. Drop it when the work ends.
pub struct Detached(Holdings);

impl Detached {
    /// Announces the work to every [`Escort`] around the call in progress.
    pub fn start() -> Self {
        let holdings = Arc::new(Mutex::new(Some(Vec::new())));
        let (escorts, started) = COUNTS.get();
        if escorts > 0 {
            STARTED.with_borrow_mut(|list| list.push(holdings.clone()));
            COUNTS.set((escorts, started + 1));
        }
        Self(holdings)
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        let held = self.0.lock().take();
        // Permits are freed outside the lock.
        drop(held);
    }
}

/// Notes the [`Detached`] work that a call starts.
#[derive(Default)]
#[expect(clippy::box_collection, reason = "every call has one, and few have anything in it")]
pub struct Escort(Option<Box<Vec<Holdings>>>);

impl Escort {
    /// Notes work for as long as the result lives: keep it while calling or polling the inner service.
    #[inline(always)]
    pub fn watch(&mut self) -> impl Sized {
        let (escorts, before) = COUNTS.with(Cell::get);
        COUNTS.with(|counts| counts.set((escorts + 1, before)));
        Defer(move || match COUNTS.with(Cell::get).1 {
            after if after == before => COUNTS.with(|counts| counts.set((escorts, before))),
            _ => self.collect(escorts, before),
        })
    }

    #[cold]
    fn collect(&mut self, escorts: u32, before: usize) {
        let noted = self.0.get_or_insert_default();
        noted.retain(|work| work.lock().is_some());
        STARTED.with_borrow_mut(|list| {
            noted.extend_from_slice(&list[before..]);
            if escorts == 0 {
                list.clear();
            }
            COUNTS.set((escorts, list.len()));
        });
    }

    /// Whether the call has started no detached work.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Keeps `permit` alive until all the detached work has ended.
    pub fn hold(&self, permit: Arc<dyn Send + Sync>) {
        for work in self.0.iter().flat_map(|noted| noted.iter()) {
            if let Some(held) = work.lock().as_mut() {
                held.push(permit.clone());
            }
        }
    }
}

impl fmt::Debug for Detached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Detached").finish_non_exhaustive()
    }
}

impl fmt::Debug for Escort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Escort").finish_non_exhaustive()
    }
}
