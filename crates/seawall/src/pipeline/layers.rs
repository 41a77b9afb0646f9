//! The order of the layers.

use std::{pin::Pin, sync::Once, task::Context};

use http::Request;
use seawall_core::{
    Dispatch, Outgoing, Plain, Replay, ReplayBody, Shared,
    wrap::{Beneath, Flight, Onward, Polled, Stack, Wrap},
};

use super::stage::{Rest, Stage, Wrappable, stages};
use crate::{
    BulkheadLayer, CacheLayer, CacheScope, ChaosLayer, CircuitBreakerLayer, FallbackLayer,
    HedgeLayer, HttpService, RateLimitLayer, RetryLayer, TimeoutLayer,
    call::{AttemptRules, Gate, Reply, Reporter, attempt, is_special},
    telemetry::AttemptSpan,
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
    pub(crate) reporter: Option<Reporter>,
    #[cfg(feature = "metrics")]
    pub(crate) name: Option<String>,
}

// From the caller to the upstream.
stages! {
    Whole: usual reporter Reporter => Front,
    /// The gate, the fallback and the cache, which only HTTP calls have.
    Front => Total,
    Total: usual timeout TimeoutLayer => Retrying,
    Retrying: usual retry RetryLayer => Hedging,
    Hedging: rare hedge HedgeLayer => Breaking,
    Breaking: usual circuit_breaker CircuitBreakerLayer => Limiting,
    Limiting: usual rate_limit RateLimitLayer => Admitting,
    Admitting: usual bulkhead BulkheadLayer => Attempt,
    Attempt: usual attempt_timeout TimeoutLayer => Bottom,
    /// Chaos, and then the user's service.
    Bottom => Shared<Layers>,
}

// Where the fallback and chaos go on.
stages! {
    Caching => Total,
    Upstream => Shared<Layers>,
}

impl Layers {
    /// Makes an HTTP call through every layer.
    pub(crate) fn call<S: HttpService<B>, B: ReplayBody>(
        layers: &Shared<Self>,
        inner: &mut S,
        request: Request<B>,
    ) -> Reply {
        match &layers.fallback {
            Some(fallback) => {
                Rest::new(Caching::new(layers.clone()), inner).call_under(fallback, request)
            }
            None => Caching::boxed(layers, inner, request),
        }
    }
}

impl<S: HttpService<B>, B: ReplayBody> Stack<S, Request<B>> for Front {
    stages!(@stateless Request<B> => Total);

    #[inline(always)]
    fn call(
        &self,
        state: &mut Self::State,
        inner: &mut S,
        request: Outgoing<'_, Request<B>>,
    ) -> Dispatch<S, Request<B>> {
        let layers = self.layers();
        if layers.gate.is_some() || is_special(request.extensions()) {
            Dispatch::boxed(Gate::pass(layers, inner.clone(), request.take()))
        } else if layers.fallback.is_some() || layers.cache.is_some() {
            Dispatch::boxed(Layers::call(layers, inner, request.take()))
        } else {
            self.0.call(state, inner, request)
        }
    }
}

impl<S: Wrappable<Plain<T>>, T: Clone + Send + Sync + 'static> Stack<S, Plain<T>> for Front {
    stages!(@stateless Plain<T> => Total);

    fn call(
        &self,
        state: &mut Self::State,
        inner: &mut S,
        request: Outgoing<'_, Plain<T>>,
    ) -> Dispatch<S, Plain<T>> {
        self.0.call(state, inner, request)
    }
}

impl Caching {
    fn boxed<S: HttpService<B>, B: ReplayBody>(
        layers: &Shared<Layers>,
        inner: &mut S,
        request: Request<B>,
    ) -> Reply {
        let total = Total::new(layers.clone());
        let Some(cache) = &layers.cache else {
            return Box::pin(Flight::start(total, inner, request));
        };
        if request.extensions().get() == Some(&CacheScope::unknown()) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(target: "seawall", "the cache is skipped: use `for_one_client` with `send_with`");
            });
        }
        Rest::new(total, inner).call_under(cache, request)
    }
}

impl<S: HttpService<B>, B: ReplayBody> Stack<S, Request<B>> for Caching {
    stages!(@last Request<B>);

    fn call(
        &self,
        (): &mut (),
        inner: &mut S,
        request: Outgoing<'_, Request<B>>,
    ) -> Dispatch<S, Request<B>> {
        Dispatch::boxed(Self::boxed(self.layers(), inner, request.take()))
    }
}

impl<S: HttpService<B>, B: ReplayBody> Stack<S, Request<B>> for Bottom {
    stages!(@last Request<B>);

    #[inline(always)]
    fn call(
        &self,
        (): &mut (),
        inner: &mut S,
        request: Outgoing<'_, Request<B>>,
    ) -> Dispatch<S, Request<B>> {
        let rules = self.0.attempt_rules.as_ref();
        match &self.0.chaos {
            Some(chaos) => {
                let upstream = Upstream::new(self.0.clone());
                Dispatch::boxed(Rest::new(upstream, inner).call_under(chaos, request.take()))
            }
            None if attempt::is_bare(rules, request.extensions()) => {
                ().call(&mut (), inner, request)
            }
            None => Dispatch::boxed(attempt::make(rules, inner, request.take())),
        }
    }
}

impl<S: HttpService<B>, B: ReplayBody> Stack<S, Request<B>> for Upstream {
    stages!(@last Request<B>);

    fn call(
        &self,
        (): &mut (),
        inner: &mut S,
        request: Outgoing<'_, Request<B>>,
    ) -> Dispatch<S, Request<B>> {
        Dispatch::boxed(attempt::make(self.0.attempt_rules.as_ref(), inner, request.take()))
    }
}

impl<S: Wrappable<Plain<T>>, T: Send + 'static> Stack<S, Plain<T>> for Bottom {
    stages!(@last Plain<T>);

    fn call(
        &self,
        (): &mut (),
        inner: &mut S,
        request: Outgoing<'_, Plain<T>>,
    ) -> Dispatch<S, Plain<T>> {
        if !AttemptSpan::is_wanted() {
            return ().call(&mut (), inner, request);
        }
        let traced = AttemptSpan::run(request.take(), |request| Dispatch::new(inner, request));
        Dispatch::boxed(Box::pin(traced))
    }
}
