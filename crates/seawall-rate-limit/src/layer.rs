use std::{
    task::{Context, Poll},
    time::Duration,
};

use seawall_core::{
    AnswerOf, Call, Dispatch, Error, Inner, KeyHash, Shared, deadline, keyed::Owner,
    sync::atomic::Ordering::Relaxed,
};
use tokio::time::Instant;
use tower_service::Service;

use crate::{
    RateLimitConfig, ResponseFuture,
    bucket::nanos,
    limiter::Limiter,
    queue::{Admission, Waiter, latest},
};

/// Admits calls at a steady rate, with a burst. Clones share their limit.
#[derive(Clone, Debug)]
pub struct RateLimitLayer(pub(crate) Shared<Limiter>);

/// The live figures of a [`RateLimitLayer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RateLimitSnapshot {
    /// The keys that have a limit of their own.
    pub keys: usize,
    /// The calls that are waiting for a token.
    pub waiting: usize,
    /// The limits that are below their rate because the upstream asked.
    pub slowed: usize,
}

impl RateLimitLayer {
    /// Admits `rate` calls in each `per`, all at once if need be, and refuses the rest.
    ///
    /// # Panics
    ///
    /// If either is 0, or `per` is above a year. [`RateLimitConfig::build`] gives an error instead.
    #[track_caller]
    pub fn new(rate: u32, per: Duration) -> Self {
        RateLimitConfig::default().rate(rate).per(per).build().expect("invalid rate limit")
    }

    /// The live figures.
    pub fn snapshot(&self) -> RateLimitSnapshot {
        let (buckets, now) = (self.0.keyed(), nanos(Instant::now()));
        RateLimitSnapshot {
            keys: buckets.keys(),
            waiting: buckets.states().map(|bucket| bucket.waiting.load(Relaxed) as usize).sum(),
            slowed: buckets.states().filter(|bucket| bucket.is_slowed(now)).count(),
        }
    }

    /// Admits a call, refuses it, or gives what it must wait for.
    #[inline]
    fn admit(&self, request: &impl Call, key: KeyHash) -> Result<Option<Admission>, Error> {
        let (limiter, now) = (&self.0, deadline::moment());
        let waiter = || Waiter::new(limiter, key, latest(limiter, now.into()));
        if limiter.config.store.is_some() {
            let text = |head| limiter.config.key.with_text(head, str::to_owned);
            return Ok(Some(waiter().ask(request.head().and_then(text))));
        }
        match limiter.try_admit(key, now) {
            Ok(()) => Ok(None),
            Err(wait) if wait > limiter.config.max_wait => Err(limiter.refuse(wait)),
            Err(wait) => waiter().queue(now.into(), wait).map(Some),
        }
    }
}

/// 100 calls a second.
impl Default for RateLimitLayer {
    fn default() -> Self {
        RateLimitConfig::default().build().expect("the defaults are valid")
    }
}

seawall_core::layer! {
    RateLimitLayer =>
    /// A service behind a rate limit.
    RateLimit
}

impl<S: Inner<R>, R: Call> Service<R> for RateLimit<S> {
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = ResponseFuture<S, R>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        let limiter = &self.layer.0;
        let key = limiter.config.key.hash(&request);
        let adapts = limiter.config.adaptive.then(|| (limiter.clone(), key));
        match self.layer.admit(&request, key) {
            Ok(None) => ResponseFuture::new(Dispatch::new(&mut self.inner, request), adapts),
            Ok(Some(admission)) => {
                let limiter = limiter.clone();
                ResponseFuture::waiting(limiter, admission, self.inner.clone(), request, adapts)
            }
            Err(refusal) => ResponseFuture::new(Dispatch::failed(refusal), None),
        }
    }
}
