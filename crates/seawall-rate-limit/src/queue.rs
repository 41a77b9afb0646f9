//! The admission of a call that has to wait, for its turn or for the store.
//!
//! Waiters reserve nothing. The first in the queue takes a token when there is one, so a waiter that
//! leaves has nothing to give back, and a late timer cannot bunch admissions.

use std::{panic::AssertUnwindSafe, pin::Pin, time::Duration};

use futures_util::FutureExt;
use seawall_core::{
    __private::{Lease, Seat, Shared, after, sync::atomic::Ordering::Relaxed},
    Error, KeyHash, context,
};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{Claim, Decision, bucket::nanos, limiter::Limiter};

pub(crate) type Token = Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;

pub(crate) struct Waiter {
    bucket: Lease<Shared<Limiter>>,
    /// The key as text, for the store.
    key: Option<String>,
    /// The last moment at which a token is of use.
    latest: Instant,
    /// Is set once the call is in the queue.
    seat: Option<Seat>,
}

/// The last moment at which a call made at `now` may be admitted after waiting.
pub(crate) fn latest(limiter: &Limiter, now: Instant) -> Instant {
    let patience = after(now, limiter.config.max_wait);
    // An attempt that starts at the deadline has no time at all.
    let before = |deadline: Instant| deadline.checked_sub(Duration::from_nanos(1));
    context::deadline().and_then(before).map_or(patience, |before| before.min(patience))
}

impl Waiter {
    pub(crate) fn new(limiter: &Shared<Limiter>, key: KeyHash, latest: Instant) -> Self {
        Self { bucket: Lease::new(limiter, key), key: None, latest, seat: None }
    }

    /// Queues for a token that is `wait` off.
    pub(crate) fn queue(mut self, now: Instant, wait: Duration) -> Result<Token, Error> {
        self.join(now, wait)?;
        Ok(Box::pin(async move { self.wait().await }))
    }

    /// Asks the store for a token, and queues if it has none.
    pub(crate) fn ask(mut self, key: Option<String>) -> Token {
        self.key = key;
        Box::pin(async move {
            let asked = match self.bucket.waiting.load(Relaxed) {
                0 => self.take().await,
                _ => Err(Duration::ZERO),
            };
            let Err(wait) = asked else { return Ok(()) };
            self.join(Instant::now(), wait)?;
            self.wait().await
        })
    }

    fn limiter(&self) -> &Limiter {
        self.bucket.owner()
    }

    fn estimate(&self, now: Instant, ahead: u32) -> Duration {
        self.bucket.wait(self.limiter().quota(), nanos(now), ahead)
    }

    /// Takes a place in the queue, unless it is full or the wait, `least` or more, is hopeless.
    fn join(&mut self, now: Instant, least: Duration) -> Result<(), Error> {
        let wait = |ahead| self.estimate(now, ahead).max(least);
        let most = self.limiter().room().allowance(self.limiter().config.queue as usize);
        let fits = |ahead| (ahead as usize) < most && after(now, wait(ahead)) <= self.latest;
        let joined = self
            .bucket
            .waiting
            .try_update(Relaxed, Relaxed, |ahead| fits(ahead).then(|| ahead + 1));
        joined.map_err(|ahead| self.limiter().refuse(wait(ahead)))?;
        self.seat = Some(self.limiter().room().enter());
        Ok(())
    }

    async fn wait(&self) -> Result<(), Error> {
        let waited = async {
            let _turn = timeout_at(self.latest, self.bucket.turn.lock()).await.map_err(|_| {
                self.estimate(Instant::now(), self.bucket.waiting.load(Relaxed) - 1)
            })?;
            loop {
                let changed = self.limiter().changed();
                let Err(wait) = self.take().await else { return Ok(()) };
                if after(Instant::now(), wait) > self.latest {
                    return Err(wait);
                }
                // The whole queue is behind this sleep, so it must not outlast the rate that set it.
                let _ = timeout(wait, changed).await;
            }
        };
        waited.await.map_err(|wait| self.limiter().refuse(wait))
    }

    /// Takes a token from the store, or from the local bucket if there is no store or it fails.
    async fn take(&self) -> Result<(), Duration> {
        let limiter = self.limiter();
        let take_locally = || self.bucket.take(limiter.quota(), nanos(Instant::now()));
        let Some(store) = &limiter.config.store else { return take_locally() };
        // What this process alone has used up, the fleet has too. So a flood spares the store.
        let wait = self.estimate(Instant::now(), 0);
        if !wait.is_zero() {
            return Err(wait);
        }
        let (interval, burst) = (limiter.config.interval(), limiter.config.burst_size());
        let claim = Claim { limit: &limiter.name, key: self.key.as_deref(), interval, burst };
        let taken = AssertUnwindSafe(async { store.take(claim).await }).catch_unwind().await;
        match taken.unwrap_or_else(|_| Err("the store panicked".into())) {
            Ok(Decision::Admit) => take_locally().or(Ok(())),
            Ok(Decision::Wait(wait)) => Err(wait.max(Duration::from_micros(1))),
            Err(cause) => {
                limiter.report_store(nanos(Instant::now()), &cause);
                take_locally()
            }
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.seat.is_some() {
            self.bucket.waiting.fetch_sub(1, Relaxed);
        }
    }
}
