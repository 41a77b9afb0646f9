//! The order of the layers.

use std::sync::Once;

use futures_util::future::Either;
use http::Request;
use seawall_core::{Dispatch, Plain, Replay, ReplayBody, Shared, Wrap};
use tower_service::Service;

use super::stage::{Boxed, Lent, Rest, Stage, Wrappable, stages};
use crate::{
    BulkheadLayer, CacheLayer, CacheScope, ChaosLayer, CircuitBreakerLayer, FallbackLayer,
    HedgeLayer, HttpService, RateLimitLayer, RetryLayer, TimeoutLayer,
    call::{AttemptRules, Gate, Reply, Reporter, attempt},
    telemetry::{AttemptSpan, Traced},
};

#[derive(Debug)]
pub(crate) struct Layers {
    pub(crate) fallback: Option<FallbackLayer>,
    pub(crate) cache: Option<CacheLayer>,
    pub(crate) timeout: Option<TimeoutLayer>,
    pub(crate) retry: Option<RetryLayer>,
    pub(crate) hedge: Option<HedgeLayer>,
    pub(crate) circuit_breaker: Option<CircuitBreakerLayer>,
    pub(crate) rate_limit: Option<RateLimitLayer>,
    pub(crate) bulkhead: Option<BulkheadLayer>,
    pub(crate) attempt_timeout: Option<TimeoutLayer>,
    pub(crate) chaos: Option<ChaosLayer>,
    pub(crate) gate: Option<Gate>,
    pub(crate) attempt_rules: Option<Shared<AttemptRules>>,
    pub(crate) reporter: Option<Shared<Reporter>>,
    #[cfg(feature = "metrics")]
    pub(crate) name: Option<String>,
}

// The layers that suit any kind of call, from the caller to the upstream.
stages! {
    Total: usual timeout TimeoutLayer => Retrying,
    Retrying: usual retry RetryLayer => Hedging,
    Hedging: rare hedge HedgeLayer => Breaking,
    Breaking: usual circuit_breaker CircuitBreakerLayer => Limiting,
    Limiting: rare rate_limit RateLimitLayer => Admitting,
    Admitting: usual bulkhead BulkheadLayer => Attempt,
    Attempt: usual attempt_timeout TimeoutLayer => Bottom,
}

/// The cache, and then [`Total`].
enum Caching {}

/// Chaos, and then the user's service.
pub(crate) enum Bottom {}

impl Layers {
    /// Whether an HTTP call starts above [`Total`].
    #[inline]
    pub(super) fn has_front(&self) -> bool {
        self.fallback.is_some() || self.cache.is_some()
    }

    /// Makes an HTTP call through every layer.
    pub(crate) fn call<S: HttpService<B>, B: ReplayBody>(
        layers: &Shared<Self>,
        inner: &mut S,
        request: Request<B>,
    ) -> Reply {
        match &layers.fallback {
            Some(fallback) => Rest::<Caching, S>::new(layers, inner).call_under(fallback, request),
            None => Caching::call(layers, inner, request),
        }
    }
}

impl<S: HttpService<B>, B: ReplayBody> Stage<S, Request<B>> for Caching {
    type Future = Reply;

    fn call(layers: &Shared<Layers>, inner: &mut S, request: Request<B>) -> Reply {
        let mut rest = Rest::<Total, S>::new(layers, inner);
        match &layers.cache {
            Some(cache) => {
                if request.extensions().get() == Some(&CacheScope::unknown()) {
                    static WARNED: Once = Once::new();
                    WARNED.call_once(|| {
                        tracing::warn!(target: "seawall", "the cache is skipped: use `for_one_client` with `send_with`");
                    });
                }
                rest.call_under(cache, request)
            }
            None => Box::pin(rest.call(request)),
        }
    }
}

impl<S: HttpService<B>, B: ReplayBody> Stage<S, Request<B>> for Bottom {
    type Future = Either<Dispatch<S, Request<B>>, Reply>;

    #[inline(always)]
    fn call(layers: &Shared<Layers>, inner: &mut S, request: Request<B>) -> Self::Future {
        let rules = layers.attempt_rules.as_ref();
        match &layers.chaos {
            Some(chaos) => {
                Either::Right(Rest::<Upstream, S>::new(layers, inner).call_under(chaos, request))
            }
            None if attempt::is_bare(rules, request.extensions()) => {
                Either::Left(Dispatch::new(inner, request))
            }
            None => Either::Right(attempt::make(rules, inner, request)),
        }
    }
}

/// The user's service.
enum Upstream {}

impl<S: HttpService<B>, B: ReplayBody> Stage<S, Request<B>> for Upstream {
    type Future = Reply;

    fn call(layers: &Shared<Layers>, inner: &mut S, request: Request<B>) -> Reply {
        attempt::make(layers.attempt_rules.as_ref(), inner, request)
    }
}

impl<S: Wrappable<Plain<T>>, T: Send + 'static> Stage<S, Plain<T>> for Bottom {
    type Future = Traced<Dispatch<S, Plain<T>>>;

    fn call(_: &Shared<Layers>, inner: &mut S, request: Plain<T>) -> Self::Future {
        AttemptSpan::run(request, |request| Dispatch::new(inner, request))
    }
}
