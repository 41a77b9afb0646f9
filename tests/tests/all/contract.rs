//! Every layer and preset keeps the contract.

use seawall::{
    Body, BulkheadConfig, BulkheadLayer, CacheConfig, CacheLayer, ChaosConfig,
    CircuitBreakerConfig, CircuitBreakerLayer, EndpointsConfig, FallbackConfig, HedgeLayer,
    Pipeline, PipelineConfig, RateLimitConfig, RetryLayer, TimeoutLayer, endpoints::Choose,
};
use seawall_contract::{Contract, UpstreamError, contract};

use crate::support::{millis, secs};

/// Leaves the contract's own error alone, which a fallback would otherwise rightly hide.
fn fallback() -> FallbackConfig {
    FallbackConfig::default()
        .covers(|outcome| outcome.error()?.downcast_ref::<UpstreamError>().map(|_| false))
        .function(async |_, _| Ok(http::Response::new(Body::from("spare"))))
}

/// Makes calls wait for their turn.
fn rate_limit() -> RateLimitConfig {
    RateLimitConfig::default().rate(10).burst(1).max_wait(secs(60))
}

fn chaos() -> ChaosConfig {
    ChaosConfig::default().latency_rate(1.0).latency(millis(5))
}

fn endpoints() -> EndpointsConfig {
    EndpointsConfig::balanced(["http://a.test", "http://b.test/base"])
}

contract!(retry, RetryLayer::default());
contract!(circuit_breaker, CircuitBreakerLayer::default());
contract!(
    circuit_breaker_that_holds_callers,
    CircuitBreakerConfig::default()
        .consecutive_failures(1)
        .open_for(secs(1))
        .hold(secs(60))
        .build()
        .unwrap()
);
contract!(cooperative_timeout, TimeoutLayer::new(secs(5)));
contract!(abandoning_timeout, TimeoutLayer::abandoning(secs(5)));
contract!(fixed_bulkhead, BulkheadLayer::new(1));
contract!(adaptive_bulkhead, BulkheadConfig::default().max_limit(1).build().unwrap());
contract!(fallback, fallback().build().unwrap());
contract!(cache, CacheLayer::default());
contract!(rate_limit, rate_limit().build().unwrap());
contract!(hedge, HedgeLayer::default());
contract!(balanced_endpoints, endpoints().build().unwrap());
contract!(ordered_endpoints, endpoints().choose(Choose::Ordered).build().unwrap());
contract!(chaos, chaos().build().unwrap());

contract!(empty_pipeline, Pipeline::builder().build().unwrap());
contract!(standard, Pipeline::standard());
contract!(hedged, Pipeline::hedged());
contract!(throttle, seawall::ThrottleLayer::default());
contract!(server, Pipeline::server());
contract!(
    full_pipeline,
    PipelineConfig::standard()
        .fallback(fallback())
        .cache(CacheConfig::default())
        .endpoints(endpoints())
        .rate_limit(rate_limit())
        .edit_bulkhead(|bulkhead| bulkhead.limit(1))
        .chaos(chaos())
        .build()
        .unwrap()
);

#[test]
fn layers_that_refuse_at_once_let_other_tasks_run() {
    Contract::new(|| BulkheadConfig::default().limit(1).queue(0).build().unwrap())
        .lets_other_tasks_run();
    Contract::new(|| seawall::RateLimitLayer::new(1, secs(60))).lets_other_tasks_run();
}
