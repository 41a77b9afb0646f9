//! Single flight: of the callers that miss one key, one leads and the others wait for it.
//!
//! Only the leader's own task runs its load, so the load never sees another caller's deadline or
//! task-local values. If the leader leaves, the load moves to a task of its own for as long as
//! anyone waits. If it stalls, one waiter at a time becomes a further leader.

use std::{
    collections::HashMap,
    hash::Hash,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::{BoxFuture, select};
use seawall_core::__private::{after, sync::Mutex};
use tokio::{
    runtime::Handle,
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::quota::Quota;

/// How many loads may go on after their callers have left. Beyond that, a waiter starts again.
const MAX_CARRIED: usize = 1024;

/// How many flights one call waits for, one after another.
pub(crate) const MAX_WAITS: usize = 3;

/// The loads in progress. There is at most one for each call in progress.
pub(crate) struct Flights<K, T> {
    by_key: Mutex<HashMap<K, Flight<T>>>,
    carried: Arc<Quota>,
}

struct Flight<T> {
    landing: watch::Sender<Option<T>>,
    leaders: usize,
    takeover: Instant,
}

pub(crate) enum Role<K: Hash + Eq, T> {
    Lead(Lead<K, T>),
    Wait(Waiter<K, T>),
}

pub(crate) struct Lead<K: Hash + Eq, T> {
    flights: Arc<Flights<K, T>>,
    key: K,
    landing: watch::Sender<Option<T>>,
}

pub(crate) struct Waiter<K, T> {
    flights: Arc<Flights<K, T>>,
    key: K,
    landing: watch::Receiver<Option<T>>,
    takeover: Instant,
}

/// How a wait ended.
pub(crate) enum Waited<K: Hash + Eq, T> {
    Landed(T),
    /// Every leader left without a result.
    Abandoned,
    /// The leaders are taking too long, and this caller is to try as well.
    Lead(Lead<K, T>),
}

impl<K, T> Default for Flights<K, T> {
    fn default() -> Self {
        let carried = Arc::<Quota>::default();
        carried.set_limit(MAX_CARRIED);
        Self { by_key: Mutex::new(HashMap::new()), carried }
    }
}

impl<K: Hash + Eq + Clone, T> Flights<K, T> {
    pub(crate) fn join(self: &Arc<Self>, key: K, patience: Duration) -> Role<K, T> {
        let (flights, now, own_key) = (self.clone(), Instant::now(), key.clone());
        let mut map = self.by_key.lock();
        let flight = map.entry(own_key).or_insert_with(|| Flight {
            landing: watch::Sender::new(None),
            leaders: 0,
            takeover: now,
        });
        match flight.lead(now, patience) {
            Some(landing) => Role::Lead(Lead { flights, key, landing }),
            None => {
                let (landing, takeover) = (flight.landing.subscribe(), flight.takeover);
                Role::Wait(Waiter { flights, key, landing, takeover })
            }
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.by_key.lock().len()
    }
}

impl<T> Flight<T> {
    fn lead(&mut self, now: Instant, patience: Duration) -> Option<watch::Sender<Option<T>>> {
        (now >= self.takeover).then(|| {
            self.takeover = after(now, patience);
            self.leaders += 1;
            self.landing.clone()
        })
    }
}

impl<K: Hash + Eq + Clone, T: Clone> Waiter<K, T> {
    pub(crate) async fn wait(mut self, patience: Duration) -> Waited<K, T> {
        loop {
            if let Ok(changed) = timeout_at(self.takeover, self.landing.changed()).await {
                let landed = changed.ok().and_then(|()| self.landing.borrow().clone());
                return landed.map_or(Waited::Abandoned, Waited::Landed);
            }
            match self.flights.join(self.key.clone(), patience) {
                Role::Lead(lead) => return Waited::Lead(lead),
                Role::Wait(waiter) => self = waiter,
            }
        }
    }
}

impl<K: Hash + Eq, T> Lead<K, T> {
    pub(crate) fn key(&self) -> &K {
        &self.key
    }

    /// Ends the flight and tells the waiters.
    pub(crate) fn land(self, result: T) {
        if self.leave(|_| true) {
            self.landing.send_replace(Some(result));
        }
    }

    /// Resolves when nobody waits.
    pub(crate) fn deserted(&self) -> impl Future<Output = ()> + use<K, T> {
        let landing = self.landing.clone();
        async move { landing.closed().await }
    }

    /// Removes the flight if it is still this one and `is_over`.
    fn leave(&self, is_over: impl FnOnce(&mut Flight<T>) -> bool) -> bool {
        let mut map = self.flights.by_key.lock();
        let ours =
            map.get_mut(&self.key).filter(|flight| flight.landing.same_channel(&self.landing));
        let removed = ours.is_some_and(is_over).then(|| map.remove_entry(&self.key));
        drop(map);
        removed.is_some()
    }
}

impl<K: Hash + Eq, T: Send + Sync + 'static> Lead<K, T> {
    /// Runs `load`, which outlives the returned future while anyone waits for it.
    pub(crate) fn carry<O, F>(self, load: impl FnOnce(Self) -> F) -> Carried<O, T>
    where
        F: Future<Output = O> + Send + 'static,
        O: Send + 'static,
    {
        let (landing, quota) = (self.landing.clone(), self.flights.carried.clone());
        Carried { load: Some(Box::pin(load(self))), landing, quota }
    }
}

impl<K: Hash + Eq, T> Drop for Lead<K, T> {
    fn drop(&mut self) {
        self.leave(|flight| {
            flight.leaders -= 1;
            flight.leaders == 0
        });
    }
}

pub(crate) struct Carried<O: Send + 'static, T: Send + Sync + 'static> {
    load: Option<BoxFuture<'static, O>>,
    landing: watch::Sender<Option<T>>,
    quota: Arc<Quota>,
}

impl<O: Send + 'static, T: Send + Sync + 'static> Future for Carried<O, T> {
    type Output = O;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<O> {
        // Taken out, so that a load that panics is dropped rather than carried on.
        let Some(mut load) = self.load.take() else { return Poll::Pending };
        let polled = load.as_mut().poll(cx);
        self.load = polled.is_pending().then_some(load);
        polled
    }
}

impl<O: Send + 'static, T: Send + Sync + 'static> Drop for Carried<O, T> {
    fn drop(&mut self) {
        if let Some(load) = self.load.take()
            && !self.landing.is_closed()
            && let Ok(runtime) = Handle::try_current()
            && let Some(claim) = self.quota.claim(1)
        {
            let landing = self.landing.clone();
            runtime.spawn(async move {
                let _claim = claim;
                select(load, pin!(landing.closed())).await;
            });
        }
    }
}
