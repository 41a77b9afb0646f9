//! Makes every call to a tier: rests it after a failure, and repeats invalidations until they succeed.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use seawall_core::{
    __private::{after, sync::Mutex},
    BoxError, EventKind, Observer,
};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};

use super::{
    backlog,
    contain::{PANICKED, contain},
};
use crate::{
    store::Store,
    tier::{Invalidate, Invalidation, Listener, Tier},
};

/// How long the tier is left alone after a failure.
const REST: Duration = Duration::from_secs(1);
const INVALIDATE_TIMEOUT: Duration = Duration::from_secs(30);
/// How many invalidations are sent at a time.
const BATCH: usize = 64;

/// One cache's use of a tier.
pub(crate) struct Remote {
    pub(super) tier: Arc<dyn Tier>,
    pub(super) store: Arc<Store>,
    /// What the tier's [`Listener`] calls. Dropping it closes the listener.
    _on_invalidation: Arc<Invalidate>,
    status: Mutex<Status>,
}

#[derive(Default)]
struct Status {
    resting_until: Option<Instant>,
    /// The invalidations that are yet to be sent.
    waiting: VecDeque<Invalidation>,
    /// The invalidations that are being sent.
    sending: Vec<Invalidation>,
    has_sender: bool,
    /// For a purge from a thread that has no runtime.
    runtime: Option<Handle>,
}

impl Remote {
    pub(crate) fn connect(
        tier: Arc<dyn Tier>,
        store: Arc<Store>,
        observer: &Observer,
    ) -> Arc<Self> {
        // After a reload, memory may hold what other instances have invalidated unheard.
        store.invalidate(&Invalidation::everything());
        let status = Status { runtime: Handle::try_current().ok(), ..Status::default() };
        let memory = store.clone();
        let on_invalidation: Arc<Invalidate> = Arc::new(move |heard| _ = memory.invalidate(heard));
        let subscribe = || tier.subscribe(Listener(Arc::downgrade(&on_invalidation)));
        if catch_unwind(AssertUnwindSafe(subscribe)).is_err() {
            observer.emit_with_cause(EventKind::StoreFailed, &*BoxError::from(PANICKED));
        }
        Arc::new(Self {
            tier,
            store,
            _on_invalidation: on_invalidation,
            status: Mutex::new(status),
        })
    }

    pub(crate) fn is_for(&self, tier: &Arc<dyn Tier>) -> bool {
        Arc::ptr_eq(&self.tier, tier)
    }

    pub(crate) fn pending(&self) -> usize {
        let status = self.status.lock();
        status.waiting.len() + status.sending.len()
    }

    /// Runs a call to the tier within `limit`, and reports a failure of any kind.
    pub(super) async fn guard<T>(
        &self,
        limit: Duration,
        observer: &Observer,
        call: impl Future<Output = Result<T, BoxError>>,
    ) -> Option<T> {
        let result = contain(limit, call).await;
        self.status.lock().resting_until = result.is_err().then(|| Instant::now() + REST);
        result.map_err(|cause| observer.emit_with_cause(EventKind::StoreFailed, &*cause)).ok()
    }

    /// Whether the tier may be asked about `name`. After a rest, one caller finds out if it is back.
    pub(super) fn admits(&self, name: &str, now: Instant, limit: Duration) -> bool {
        let mut status = self.status.lock();
        status.runtime.get_or_insert_with(Handle::current);
        if status.resting_until.is_some_and(|until| now < until)
            || status.sending.iter().chain(&status.waiting).any(|pending| pending.covers(name))
        {
            return false;
        }
        status.resting_until = status.resting_until.map(|_| after(now, limit));
        true
    }

    pub(crate) fn invalidate(self: &Arc<Self>, invalidation: &Invalidation, observer: &Observer) {
        backlog::push(&mut self.status.lock().waiting, invalidation);
        self.start_sender(observer);
    }

    /// Starts the one task that sends invalidations, if there are any and it is not running.
    pub(super) fn start_sender(self: &Arc<Self>, observer: &Observer) {
        let mut status = self.status.lock();
        if status.has_sender || (status.waiting.is_empty() && status.sending.is_empty()) {
            return;
        }
        let Some(runtime) = Handle::try_current().ok().or_else(|| status.runtime.clone()) else {
            return;
        };
        status.has_sender = true;
        drop(status);
        runtime.spawn(Sender { remote: self.clone(), is_done: false }.run(observer.clone()));
    }
}

/// The task that sends invalidations. If its runtime drops it, the next call starts another.
struct Sender {
    remote: Arc<Remote>,
    is_done: bool,
}

impl Sender {
    async fn run(mut self, observer: Observer) {
        while let Some(batch) = self.next_batch() {
            let remote = &self.remote;
            let calls = batch
                .iter()
                .map(|invalidation| async { remote.tier.invalidate(invalidation).await });
            if remote
                .guard(INVALIDATE_TIMEOUT, &observer, futures_util::future::try_join_all(calls))
                .await
                .is_some()
            {
                remote.status.lock().sending.clear();
            } else if Arc::strong_count(remote) == 1 {
                // The cache is gone, and its tier may never come back.
                return;
            } else {
                sleep(REST).await;
            }
        }
    }

    fn next_batch(&mut self) -> Option<Vec<Invalidation>> {
        let status = &mut *self.remote.status.lock();
        let count = status.waiting.len().min(BATCH - status.sending.len());
        status.sending.extend(status.waiting.drain(..count));
        self.is_done = status.sending.is_empty();
        status.has_sender = !self.is_done;
        status.has_sender.then(|| status.sending.clone())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if !self.is_done {
            self.remote.status.lock().has_sender = false;
        }
    }
}
