use std::{
    task::{Context, Poll},
    time::Duration,
};

use seawall_core::{
    __private::{Moment, Owner, Shared, sync::atomic::Ordering::Relaxed},
    Answer, AnswerOf, Call, Error, Inner, KeyHash, Outcome,
    admit::{Admission, AdmitFuture, Permit},
    context,
};
use tokio::time::Instant;
use tower_service::Service;

use crate::{
    RateLimitConfig,
    bucket::nanos,
    limiter::Limiter,
    queue::{Waiter, latest},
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
    RateLimitLayer =>
    /// A service behind a rate limit.
    RateLimit
}

/// The future of a [`RateLimit`].
pub type ResponseFuture<S, R> = AdmitFuture<S, R, Option<Feedback>>;

impl<S, R> Service<R> for RateLimit<S>
where
    S: Inner<R>,
    R: Call,
{
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = ResponseFuture<S, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        ResponseFuture::new::<Self>(self.layer.admit(&request), &mut self.inner, request)
    }
}

impl RateLimitLayer {
    #[inline]
    fn admit(&self, request: &impl Call) -> Admission<Option<Feedback>> {
        let (limiter, now) = (&self.0, Moment::now());
        if let Err(error) = limiter.observer.require_key(&limiter.config.key, request) {
            return Admission::Refused(error);
        }
        let key = limiter.config.key.hash(request);
        let feedback = limiter.config.adaptive.then(|| Feedback { limiter: limiter.clone(), key });
        let waiter = || Waiter::new(limiter, key, latest(limiter, now.into()));
        let turn = if limiter.config.store.is_some() {
            let text = |head| limiter.config.key.with_text(head, str::to_owned);
            Ok(waiter().ask(request.head().and_then(text)))
        } else {
            match limiter.try_admit(key, now) {
                Ok(()) => return Admission::Admitted(feedback),
                Err(wait) if wait > limiter.config.max_wait => Err(limiter.refuse(wait)),
                Err(wait) => waiter().queue(now.into(), wait),
            }
        };
        turn.map_or_else(Admission::Refused, |turn| {
            let limiter = limiter.clone();
            Admission::Waiting(Box::pin(async move {
                turn.await?;
                // A timer or a store can be later than it promised.
                if context::has_passed() {
                    Err(limiter.refuse(Duration::ZERO))
                } else {
                    Ok(feedback)
                }
            }))
        })
    }
}

/// Shows an adaptive limit the result of a call that it admitted.
#[derive(Debug)]
pub struct Feedback {
    limiter: Shared<Limiter>,
    key: KeyHash,
}

impl Permit for Feedback {
    fn finish<A: Answer>(self, result: &mut Result<A, Error>) {
        self.limiter.adapt(self.key, Outcome::of(result));
    }
}
