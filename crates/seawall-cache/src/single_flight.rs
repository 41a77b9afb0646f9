//! Single flight: of the callers that miss one key, one leads and the others wait for it.
//!
//! Only the leader's own task runs its load, so the load never sees another caller's deadline or
//! task-local values. If the leader leaves, the load moves to a task of its own for as long as
//! anyone waits. If it stalls, one waiter at a time becomes a further leader.
//!
//! The load does see its leader's deadline, which may end a retry or the call itself. So its result
//! speaks only for the waiters that had no more time. The others start again, and one of them leads.

use std::{
    collections::HashMap,
    hash::Hash,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::{BoxFuture, select};
use seawall_core::{
    __private::{after, sync::Mutex},
    context,
};
use tokio::{
    runtime::Handle,
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::quota::Quota;

/// How many loads may go on after their callers have left. Beyond that, a waiter starts again.
const MAX_DETACHED: usize = 1024;

/// How many loads one call waits for, one after another.
pub(crate) const MAX_WAITS: usize = 3;

/// A leader's result, and the time that it had. It is `None` until a leader has finished.
type Message<T> = Option<(T, Duration)>;

/// The loads in progress. There is at most one for each call in progress.
pub(crate) struct SingleFlight<K, T> {
    by_key: Mutex<HashMap<K, SharedLoad<T>>>,
    detached: Arc<Quota>,
}

struct SharedLoad<T> {
    channel: watch::Sender<Message<T>>,
    leaders: usize,
    /// When the next caller becomes a further leader.
    takeover: Instant,
}

pub(crate) enum Role<K: Hash + Eq, T> {
    Lead(Leader<K, T>),
    Wait(Waiter<K, T>),
}

pub(crate) struct Leader<K: Hash + Eq, T> {
    loads: Arc<SingleFlight<K, T>>,
    key: K,
    channel: watch::Sender<Message<T>>,
    /// How much time the caller had left when it joined.
    time: Duration,
}

pub(crate) struct Waiter<K, T> {
    loads: Arc<SingleFlight<K, T>>,
    key: K,
    channel: watch::Receiver<Message<T>>,
    time: Duration,
    takeover: Instant,
}

/// How a wait ended.
pub(crate) enum Waited<K: Hash + Eq, T> {
    Finished(T),
    /// Every leader left without a result, or the result does not speak for this caller.
    StartAgain,
    /// The leaders are taking too long, and this caller is to try as well.
    Lead(Leader<K, T>),
}

impl<K, T> Default for SingleFlight<K, T> {
    fn default() -> Self {
        Self { by_key: Mutex::new(HashMap::new()), detached: Quota::new(MAX_DETACHED) }
    }
}

impl<K: Hash + Eq + Clone, T> SingleFlight<K, T> {
    /// Joins the load of `key`, or starts it. A leader has `patience` before another caller tries too.
    ///
    /// `limit` is any bound on this caller's time that the call's context does not show.
    pub(crate) fn join(
        self: &Arc<Self>,
        key: K,
        patience: Duration,
        limit: Duration,
    ) -> Role<K, T> {
        let time = context::time_left().map_or(limit, |left| left.min(limit));
        let (loads, now, own_key) = (self.clone(), Instant::now(), key.clone());
        let mut map = self.by_key.lock();
        let load = map.entry(own_key).or_insert_with(|| SharedLoad {
            channel: watch::Sender::new(None),
            leaders: 0,
            takeover: now,
        });
        match load.lead(now, patience) {
            Some(channel) => Role::Lead(Leader { loads, key, channel, time }),
            None => {
                let (channel, takeover) = (load.channel.subscribe(), load.takeover);
                Role::Wait(Waiter { loads, key, channel, time, takeover })
            }
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.by_key.lock().len()
    }
}

impl<T> SharedLoad<T> {
    fn lead(&mut self, now: Instant, patience: Duration) -> Option<watch::Sender<Message<T>>> {
        (now >= self.takeover).then(|| {
            self.takeover = after(now, patience);
            self.leaders += 1;
            self.channel.clone()
        })
    }
}

impl<K: Hash + Eq + Clone, T: Clone> Waiter<K, T> {
    pub(crate) async fn wait(mut self, patience: Duration) -> Waited<K, T> {
        loop {
            let joined = Instant::now();
            if let Ok(changed) = timeout_at(self.takeover, self.channel.changed()).await {
                return match changed.ok().and_then(|()| self.channel.borrow().clone()) {
                    // The margin keeps callers with the same timeout from trying one after another.
                    Some((result, time)) if self.time - self.time / 10 <= time => {
                        Waited::Finished(result)
                    }
                    _ => Waited::StartAgain,
                };
            }
            let left = self.time.saturating_sub(joined.elapsed());
            match self.loads.join(self.key.clone(), patience, left) {
                Role::Lead(lead) => return Waited::Lead(lead),
                Role::Wait(waiter) => self = waiter,
            }
        }
    }
}

impl<K: Hash + Eq, T> Leader<K, T> {
    pub(crate) fn key(&self) -> &K {
        &self.key
    }

    /// Tells the waiters that the load has ended.
    pub(crate) fn finish(self, result: T) {
        if self.leave(|_| true) {
            self.channel.send_replace(Some((result, self.time)));
        }
    }

    /// Resolves when nobody waits.
    pub(crate) fn unawaited(&self) -> impl Future<Output = ()> + use<K, T> {
        let channel = self.channel.clone();
        async move { channel.closed().await }
    }

    /// Removes the load if it is still this one and `is_over`.
    fn leave(&self, is_over: impl FnOnce(&mut SharedLoad<T>) -> bool) -> bool {
        let mut map = self.loads.by_key.lock();
        let ours = map.get_mut(&self.key).filter(|load| load.channel.same_channel(&self.channel));
        let removed = ours.is_some_and(is_over).then(|| map.remove_entry(&self.key));
        drop(map);
        removed.is_some()
    }
}

impl<K: Hash + Eq, T: Send + Sync + 'static> Leader<K, T> {
    /// Runs `load`, which outlives the returned future while anyone waits for it.
    pub(crate) fn run<O, F>(self, load: impl FnOnce(Self) -> F) -> LeaderFuture<O, T>
    where
        F: Future<Output = O> + Send + 'static,
        O: Send + 'static,
    {
        let (channel, quota) = (self.channel.clone(), self.loads.detached.clone());
        LeaderFuture { load: Some(Box::pin(load(self))), channel, quota }
    }
}

impl<K: Hash + Eq, T> Drop for Leader<K, T> {
    fn drop(&mut self) {
        self.leave(|load| {
            load.leaders -= 1;
            load.leaders == 0
        });
    }
}

/// A leader's load. Dropping it moves the load to a task, if anyone waits.
pub(crate) struct LeaderFuture<O: Send + 'static, T: Send + Sync + 'static> {
    load: Option<BoxFuture<'static, O>>,
    channel: watch::Sender<Message<T>>,
    quota: Arc<Quota>,
}

impl<O: Send + 'static, T: Send + Sync + 'static> Future for LeaderFuture<O, T> {
    type Output = O;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<O> {
        // Taken out, so that a load that panics is dropped rather than carried on.
        let Some(mut load) = self.load.take() else { return Poll::Pending };
        let polled = load.as_mut().poll(cx);
        self.load = polled.is_pending().then_some(load);
        polled
    }
}

impl<O: Send + 'static, T: Send + Sync + 'static> Drop for LeaderFuture<O, T> {
    fn drop(&mut self) {
        if let Some(load) = self.load.take()
            && !self.channel.is_closed()
            && let Ok(runtime) = Handle::try_current()
            && let Some(claim) = self.quota.claim(1)
        {
            let channel = self.channel.clone();
            runtime.spawn(async move {
                let _claim = claim;
                select(load, pin!(channel.closed())).await;
            });
        }
    }
}
