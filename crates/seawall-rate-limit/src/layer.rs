use std::{
    task::{Context, Poll},
    time::Duration,
};

use seawall_core::{
    __private::{Moment, Owner, Shared, sync::atomic::Ordering::Relaxed},
    AnswerOf, Call, Error, ErrorKind, Inner, KeyHash,
    admit::{Admission, AdmitFuture},
    context,
};
use tower_service::Service;

use crate::{
    RateLimitConfig,
    limiter::Limiter,
    queue::{Waiter, latest},
    throttle::Turn,
};

/// How long a call may wait during a shutdown if there is a store, so that the store can answer.
const STORE_GRACE: Duration = Duration::from_millis(250);

/// Admits calls at a steady rate, with a burst. Clones share their limit.
///
/// With a `max_wait`, a call above the limit waits for its turn and is not refused:
///
/// ```
/// use std::time::Duration;
///
/// use seawall_rate_limit::RateLimitConfig;
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall_core::BoxError> {
/// let limit = RateLimitConfig::default().rate(1).max_wait(Duration::from_secs(5)).build()?;
/// let service = limit.layer(service_fn(async |_: http::Request<()>| {
///     http::Response::builder().body(String::new())
/// }));
/// let began = tokio::time::Instant::now();
/// for _ in 0..3 {
///     service.clone().oneshot(http::Request::new(())).await?;
/// }
/// assert_eq!(began.elapsed().as_secs(), 2);
/// # Ok(()) }
/// ```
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

    /// Returns how many keys have a limit and how many calls are waiting now.
    pub fn snapshot(&self) -> RateLimitSnapshot {
        let buckets = self.0.keyed();
        let throttle = self.0.throttle.as_ref().map(|throttle| throttle.snapshot());
        let waiting = buckets.states().map(|bucket| bucket.waiting.load(Relaxed) as usize);
        RateLimitSnapshot {
            keys: buckets.keys(),
            waiting: waiting.chain(throttle.map(|throttle| throttle.waiting)).sum(),
            slowed: throttle.map_or(0, |throttle| throttle.paced),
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
pub type ResponseFuture<S, R> = AdmitFuture<S, R, Option<Turn>>;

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
        // With a store every call waits, if only for the store's answer.
        let config = &self.layer.0.config;
        let is_for_origin = config.key.is_origin() && config.store.is_none();
        let grace = if config.store.is_some() { STORE_GRACE } else { Duration::ZERO };
        let admission = self
            .layer
            .admit(&request)
            .supervised_with_grace(&self.layer.0.observer, &request, grace)
            .or_elsewhere(is_for_origin, ErrorKind::RateLimited);
        ResponseFuture::new::<Self>(admission, &mut self.inner, request)
    }
}

impl RateLimitLayer {
    #[inline]
    fn admit(&self, request: &impl Call) -> Admission<Option<Turn>> {
        let (limiter, now) = (&self.0, Moment::now());
        if let Err(error) = limiter.observer.require_key(&limiter.config.key, request) {
            return Admission::Refused(error);
        }
        let key = limiter.config.key.hash(request);
        let head = request.head().filter(|_| limiter.config.store.is_some());
        let text = head.and_then(|head| limiter.config.key.with_text(head, str::to_owned));
        // The token is taken last, or calls that a pause held would go together above the rate.
        match limiter.throttle.as_ref().map(|throttle| throttle.admit(request)) {
            None => self.take_token(key, text, [now; 2], None),
            Some(Admission::Admitted(turn)) => self.take_token(key, text, [now; 2], Some(turn)),
            Some(Admission::Refused(error)) => Admission::Refused(error),
            Some(Admission::Waiting(turn)) => {
                let layer = self.clone();
                Admission::Waiting(Box::pin(async move {
                    let turn = Some(turn.await?);
                    match layer.take_token(key, text, [now, Moment::now()], turn) {
                        Admission::Admitted(turn) => Ok(turn),
                        Admission::Waiting(token) => token.await,
                        Admission::Refused(error) => Err(error),
                    }
                }))
            }
        }
    }

    /// `text` is the key as a store needs it, and `since` is when the call was made.
    #[inline]
    fn take_token(
        &self,
        key: KeyHash,
        text: Option<String>,
        [since, now]: [Moment; 2],
        turn: Option<Turn>,
    ) -> Admission<Option<Turn>> {
        let limiter = &self.0;
        let waiter = || Waiter::new(limiter, key, latest(limiter, since.into()));
        let token = if limiter.config.store.is_some() {
            Ok(waiter().ask(text))
        } else {
            match limiter.try_admit(key, now) {
                Ok(()) => return Admission::Admitted(turn),
                Err(wait) if wait > limiter.config.max_wait => Err(limiter.refuse(wait)),
                Err(wait) => waiter().queue(now.into(), wait),
            }
        };
        token.map_or_else(Admission::Refused, |token| {
            let limiter = limiter.clone();
            Admission::Waiting(Box::pin(async move {
                token.await?;
                // A timer or a store can be later than it promised.
                if context::has_passed() {
                    Err(limiter.refuse(Duration::ZERO))
                } else {
                    Ok(turn.map(Turn::delayed))
                }
            }))
        })
    }
}
