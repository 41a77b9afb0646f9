//! The order of the layers.

use std::{pin::Pin, sync::Once, task::Context};

use http::Request;
use seawall_core::{
    Dispatch, Outgoing, Plain, Replay, ReplayBody, Shared,
    wrap::{Beneath, Flight, Onward, Polled, Stack, Wrap},
};

use tower::service_fn;

use super::stage::{End, Stage, Wrappable, rest, stages, under};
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
    Bottom => End,
}

impl Layers {
    /// Makes an HTTP call through every layer.
    pub(crate) fn call<S: HttpService<B>, B: ReplayBody>(
        layers: &Shared<Self>,
        inner: &mut S,
        request: Request<B>,
    ) -> Reply {
        let Some(fallback) = &layers.fallback else { return Self::cached(layers, inner, request) };
        let (layers, mut inner) = (layers.clone(), inner.clone());
        under(
            fallback,
            service_fn(move |request| Self::cached(&layers, &mut inner, request)),
            request,
        )
    }

    fn cached<S: HttpService<B>, B: ReplayBody>(
        layers: &Shared<Self>,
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
        under(cache, rest(total, inner), request)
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

impl<S: HttpService<B>, B: ReplayBody> Stack<S, Request<B>> for Bottom {
    stages!(@stateless Request<B> => End);

    #[inline(always)]
    fn call(
        &self,
        state: &mut (),
        inner: &mut S,
        request: Outgoing<'_, Request<B>>,
    ) -> Dispatch<S, Request<B>> {
        let Layers { attempt_rules, chaos, .. } = &**self.layers();
        Dispatch::boxed(match chaos {
            None if attempt::is_bare(attempt_rules.as_ref(), request.extensions()) => {
                return self.0.call(state, inner, request);
            }
            None => attempt::make(attempt_rules.as_ref(), inner, request.take()),
            Some(chaos) => {
                let (rules, mut inner) = (attempt_rules.clone(), inner.clone());
                let attempt = move |request| attempt::make(rules.as_ref(), &mut inner, request);
                under(chaos, service_fn(attempt), request.take())
            }
        })
    }
}

impl<S: Wrappable<Plain<T>>, T: Send + 'static> Stack<S, Plain<T>> for Bottom {
    stages!(@stateless Plain<T> => End);

    fn call(
        &self,
        state: &mut (),
        inner: &mut S,
        request: Outgoing<'_, Plain<T>>,
    ) -> Dispatch<S, Plain<T>> {
        if !AttemptSpan::is_wanted() {
            return self.0.call(state, inner, request);
        }
        let traced = AttemptSpan::run(request.take(), |request| Dispatch::new(inner, request));
        Dispatch::boxed(Box::pin(traced))
    }
}
