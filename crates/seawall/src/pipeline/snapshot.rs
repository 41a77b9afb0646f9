use super::layers::Layers;
use crate::{
    Pipeline,
    bulkhead::BulkheadSnapshot,
    cache::CacheSnapshot,
    chaos::ChaosSnapshot,
    circuit_breaker::{CircuitBreakerSnapshot, CircuitStatus},
    endpoints::EndpointSnapshot,
    hedge::HedgeSnapshot,
    rate_limit::{RateLimitSnapshot, ThrottleSnapshot},
};

macro_rules! snapshot {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// The live figures of a [`Pipeline`], for each layer that it has.
        #[derive(Clone, Debug, Default)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        #[non_exhaustive]
        pub struct PipelineSnapshot {$(
            $(#[$doc])*
            #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
            pub $field: Option<$type>,
        )*}
    };
}

snapshot! {
    /// The cache's size and pending work, or `None` if the pipeline has no cache.
    cache: CacheSnapshot,
    /// The calls that timeouts have abandoned and that are still running.
    abandoned: usize,
    /// The tokens left in the emptiest retry budget.
    retry_tokens: u32,
    /// The hedge's figures, or `None` if the pipeline does not hedge.
    hedge: HedgeSnapshot,
    /// How each endpoint is doing, or `None` if the pipeline has no list of them.
    endpoints: Vec<EndpointSnapshot>,
    /// How many circuits are not closed, or `None` if the pipeline has no breaker.
    circuit_breaker: CircuitBreakerSnapshot,
    /// The origin and state of each circuit, or `None` if the pipeline has no breaker.
    circuits: Vec<CircuitStatus>,
    /// How many keys are paced and calls waiting, or `None` if the pipeline has no throttle.
    throttle: ThrottleSnapshot,
    /// The rate limit's figures, or `None` if the pipeline has no rate limit.
    rate_limit: RateLimitSnapshot,
    /// The limit and the calls running and queued, or `None` if the pipeline has no bulkhead.
    bulkhead: BulkheadSnapshot,
    /// Whether faults are on and how many were injected, or `None` if the pipeline has no chaos
    /// layer.
    chaos: ChaosSnapshot,
}

impl Pipeline {
    /// Returns the live figures. They take a pass over every key, so this is not for each call.
    ///
    /// A router adds up the figures of the pipelines that it routes to. `Registry::snapshot` keeps
    /// them apart.
    pub fn snapshot(&self) -> PipelineSnapshot {
        let of = |layers: &Layers| PipelineSnapshot {
            circuits: layers.circuit_breaker.as_ref().map(|layer| layer.handle().circuits()),
            ..PipelineSnapshot::counts(layers)
        };
        let all = self.reachable();
        all.iter().map(|layers| of(layers)).reduce(PipelineSnapshot::plus).unwrap_or_default()
    }
}

impl PipelineSnapshot {
    /// All figures but the list of circuits.
    fn counts(layers: &Layers) -> Self {
        let timeouts = layers.timeout.iter().chain(&layers.attempt_timeout);
        Self {
            circuits: None,
            cache: layers.cache.as_ref().map(|layer| layer.snapshot()),
            abandoned: timeouts.map(|layer| layer.abandoned()).reduce(usize::saturating_add),
            retry_tokens: layers.retry.as_ref().and_then(|layer| layer.tokens()),
            hedge: layers.hedge.as_ref().map(|layer| layer.snapshot()),
            endpoints: layers.endpoints.as_ref().map(|layer| layer.snapshot()),
            circuit_breaker: layers.circuit_breaker.as_ref().map(|layer| layer.snapshot()),
            throttle: layers.throttle.as_ref().map(|layer| layer.snapshot()),
            rate_limit: layers.rate_limit.as_ref().map(|layer| layer.snapshot()),
            bulkhead: layers.bulkhead.as_ref().map(|layer| layer.snapshot()),
            chaos: layers.chaos.as_ref().map(|layer| layer.snapshot()),
        }
    }

    /// Puts two pipelines' figures together as one pipeline does those of its keys: counts are added,
    /// and the lowest limit, the emptiest budget and the longest delay are kept.
    fn plus(self, other: Self) -> Self {
        macro_rules! merge {
            ($layer:ident, add $($count:ident)* $(, $keep:ident $kept:ident)*) => {
                both(self.$layer, other.$layer, |mut sum, more| {
                    $(sum.$count = sum.$count.saturating_add(more.$count);)*
                    $(sum.$kept = sum.$kept.$keep(more.$kept);)*
                    sum
                })
            };
        }
        Self {
            cache: merge!(cache, add capacity stored_bytes transit_bytes flights pending_invalidations),
            abandoned: both(self.abandoned, other.abandoned, usize::saturating_add),
            retry_tokens: both(self.retry_tokens, other.retry_tokens, u32::min),
            hedge: both(self.hedge, other.hedge, |mut sum, more| {
                sum.delay = sum.delay.max(more.delay);
                sum.tokens = both(sum.tokens, more.tokens, u32::min);
                sum
            }),
            endpoints: both(self.endpoints, other.endpoints, |one, more| [one, more].concat()),
            circuit_breaker: merge!(circuit_breaker, add open half_open isolated held keys),
            circuits: both(self.circuits, other.circuits, |one, more| [one, more].concat()),
            throttle: merge!(throttle, add paced waiting),
            rate_limit: merge!(rate_limit, add keys waiting slowed),
            bulkhead: merge!(bulkhead, add running queued keys, min limit),
            chaos: merge!(chaos, add injected, max enabled),
        }
    }
}

/// Merges the two if there are two, and otherwise gives the one that there is.
fn both<T>(one: Option<T>, other: Option<T>, merge: impl FnMut(T, T) -> T) -> Option<T> {
    one.into_iter().chain(other).reduce(merge)
}

#[cfg(feature = "metrics")]
impl Pipeline {
    /// Sets a gauge for each figure of the [snapshot](Self::snapshot). Call it before each scrape,
    /// or on a timer: keeping gauges current at every call would have threads fight over them.
    ///
    /// A router sets those of each pipeline that it routes to, under that pipeline's name.
    pub fn record_gauges(&self) {
        self.reachable().iter().for_each(|layers| layers.record_gauges());
    }
}

#[cfg(feature = "metrics")]
impl Layers {
    fn record_gauges(&self) {
        let name = self.name.clone().unwrap_or_default();
        let set = |gauge: &'static str, value: usize| {
            metrics::gauge!(gauge, "pipeline" => name.clone()).set(value as f64);
        };
        let snapshot = PipelineSnapshot::counts(self);
        if let Some(cache) = snapshot.cache {
            set("seawall_cache_bytes", cache.stored_bytes);
        }
        if let Some(abandoned) = snapshot.abandoned {
            set("seawall_abandoned_calls", abandoned);
        }
        if let Some(tokens) =
            snapshot.retry_tokens.or(snapshot.hedge.and_then(|hedge| hedge.tokens))
        {
            set("seawall_budget_tokens", tokens as usize);
        }
        if let Some(endpoints) = &snapshot.endpoints {
            let down = endpoints.iter().filter(|endpoint| endpoint.is_down).count();
            set("seawall_endpoints_down", down);
            set("seawall_endpoints_up", endpoints.len() - down);
        }
        if let Some(breaker) = snapshot.circuit_breaker {
            set("seawall_circuits_open", breaker.open);
            set("seawall_circuits_half_open", breaker.half_open);
            set("seawall_circuits_isolated", breaker.isolated);
        }
        if let Some(throttle) = snapshot.throttle {
            set("seawall_throttle_waiting", throttle.waiting);
        }
        if let Some(limit) = snapshot.rate_limit {
            set("seawall_rate_limit_waiting", limit.waiting);
        }
        if let Some(bulkhead) = snapshot.bulkhead {
            set("seawall_bulkhead_running", bulkhead.running);
            set("seawall_bulkhead_queued", bulkhead.queued);
            set("seawall_bulkhead_limit", bulkhead.limit);
        }
    }
}
