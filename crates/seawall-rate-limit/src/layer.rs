use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use seawall_core::{
    Answer, Call, Error, KeyHash, Outcome, Outgoing, Shared,
    admit::{Admission, Admit},
    deadline,
    keyed::Owner,
    sync::atomic::Ordering::Relaxed,
};
use tokio::time::Instant;

use crate::{
    RateLimitConfig,
    bucket::nanos,
    limiter::Limiter,
    queue::{Turn, Waiter, latest},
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
}

/// 100 calls a second.
impl Default for RateLimitLayer {
    fn default() -> Self {
        RateLimitConfig::default().build().expect("the defaults are valid")
    }
}

seawall_core::layer! {
    wraps RateLimitLayer =>
    /// A service behind a rate limit.
    RateLimit
}

impl Admit for RateLimitLayer {
    type Pass = KeyHash;
    type Wait = (KeyHash, Turn);

    #[inline(always)]
    fn admit<R: Call>(
        &self,
        request: &Outgoing<'_, R>,
        pass: &mut Option<KeyHash>,
    ) -> Admission<Self::Wait> {
        let (limiter, now) = (&self.0, deadline::moment());
        let key = request.key(&limiter.config.key);
        let waiter = || Waiter::new(limiter, key, latest(limiter, now.into()));
        let turn = if limiter.config.store.is_some() {
            let text = |head| limiter.config.key.with_text(head, str::to_owned);
            Ok(waiter().ask(request.head().and_then(text)))
        } else {
            match limiter.try_admit(key, now) {
                Ok(()) => {
                    *pass = Some(key);
                    return Admission::Admitted;
                }
                Err(wait) if wait > limiter.config.max_wait => Err(limiter.refuse(wait)),
                Err(wait) => waiter().queue(now.into(), wait),
            }
        };
        turn.map_or_else(Admission::Refused, |turn| Admission::Waiting((key, turn)))
    }

    fn poll_wait(
        &self,
        (key, turn): &mut Self::Wait,
        cx: &mut Context<'_>,
    ) -> Poll<Result<KeyHash, Error>> {
        ready!(turn.as_mut().poll(cx))?;
        // A timer or a store can be later than it promised.
        Poll::Ready(if deadline::has_passed() {
            Err(self.0.refuse(Duration::ZERO))
        } else {
            Ok(*key)
        })
    }

    #[inline(always)]
    fn finish<A: Answer>(&self, key: &mut KeyHash, result: &mut Result<A, Error>) {
        if self.0.config.adaptive {
            self.0.adapt(*key, Outcome::of(result));
        }
    }
}
