//! What all clones of a layer share, and the admission of a call that need not wait.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    __private::{
        Keyed, Moment, Owner, WaitingRoom,
        sync::atomic::{AtomicU64, Ordering::Relaxed},
    },
    BoxError, Error, ErrorKind, EventKind, Hooks, KeyHash, Observer,
};
use tokio::{
    sync::{Notify, futures::Notified},
    time::Instant,
};

use crate::{
    RateLimitConfig, ThrottleConfig, ThrottleLayer,
    bucket::{Bucket, Quota, nanos},
};

#[derive(Debug)]
pub(crate) struct Limiter {
    pub(crate) config: RateLimitConfig,
    pub(crate) observer: Observer,
    /// The limit's name in a store.
    pub(crate) name: String,
    /// Is set if the limit is adaptive.
    pub(crate) throttle: Option<ThrottleLayer>,
    live: Arc<Live>,
}

/// What outlasts a reload. The quota is here so that calls which are waiting follow a new one.
#[derive(Debug)]
struct Live {
    buckets: Keyed<Bucket>,
    interval: AtomicU64,
    slack: AtomicU64,
    changed: Notify,
    room: WaitingRoom,
    store_reported_at: AtomicU64,
}

impl Limiter {
    pub(crate) fn new(config: RateLimitConfig, pipeline: &Hooks, previous: Option<&Self>) -> Self {
        let quota = config.quota();
        let live = previous.map_or_else(
            || {
                Arc::new(Live {
                    buckets: Keyed::new(0),
                    interval: AtomicU64::new(quota.interval),
                    slack: AtomicU64::new(quota.slack),
                    changed: Notify::new(),
                    room: WaitingRoom::default(),
                    store_reported_at: AtomicU64::new(0),
                })
            },
            |previous| previous.change_to(quota),
        );
        live.buckets.set_max_keys(config.max_keys);
        let name = config.hooks.name().unwrap_or("rate_limit");
        let observer = config.hooks.observer(name, pipeline);
        let name = format!("{}/{name}", pipeline.name().unwrap_or_default());
        let throttle = config.adaptive.then(|| {
            let settings = (ThrottleConfig::default().key(config.key.clone()).per_caller(false))
                .max_wait(config.max_wait)
                .queue(config.queue as usize)
                .max_keys(config.max_keys);
            let previous = previous.and_then(|previous| previous.throttle.as_ref());
            ThrottleLayer::new(settings, observer.clone(), previous)
        });
        Self { config, observer, name, throttle, live }
    }

    fn change_to(&self, new: Quota) -> Arc<Live> {
        let (old, now) = (self.quota(), nanos(Instant::now()));
        if old != new {
            let convert = || self.keyed().states().for_each(|bucket| bucket.convert(old, new, now));
            // Calls go on meanwhile, and must not meet a larger burst before their debts are in it.
            if new.slack > old.slack {
                convert();
            }
            self.live.interval.store(new.interval, Relaxed);
            self.live.slack.store(new.slack, Relaxed);
            if new.slack <= old.slack {
                convert();
            }
            self.live.changed.notify_waiters();
        }
        self.live.clone()
    }

    pub(crate) fn room(&self) -> &WaitingRoom {
        &self.live.room
    }

    /// Resolves once the quota has changed since this call.
    pub(crate) fn changed(&self) -> Notified<'_> {
        self.live.changed.notified()
    }

    #[inline]
    pub(crate) fn quota(&self) -> Quota {
        Quota { interval: self.live.interval.load(Relaxed), slack: self.live.slack.load(Relaxed) }
    }

    /// Takes a local token, unless other calls are waiting for one.
    #[inline]
    pub(crate) fn try_admit(&self, key: KeyHash, now: impl Into<Moment>) -> Result<(), Duration> {
        let (quota, now) = (self.quota(), nanos(now));
        let bucket = self.keyed().lease(key);
        match bucket.waiting.load(Relaxed) {
            0 => bucket.take(quota, now),
            ahead => Err(bucket.wait(quota, now, ahead)),
        }
    }

    pub(crate) fn refuse(&self, wait: Duration) -> Error {
        self.observer.refusal(ErrorKind::RateLimited, Some(wait))
    }

    /// Reports a failure of the store, at most once a second.
    pub(crate) fn report_store(&self, now: u64, cause: &BoxError) {
        let is_due = |last: u64| (now >= last + 1_000_000_000).then_some(now);
        if self.live.store_reported_at.try_update(Relaxed, Relaxed, is_due).is_ok() {
            self.observer.emit_with_cause(EventKind::StoreFailed, &**cause);
        }
    }
}

impl Owner for Limiter {
    type State = Bucket;

    #[inline]
    fn keyed(&self) -> &Keyed<Bucket> {
        &self.live.buckets
    }
}
