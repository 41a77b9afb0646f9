//! Seawall, where a row needs more than its defaults.

use std::{sync::Once, time::Duration};

use metrics_exporter_prometheus::PrometheusBuilder;
use seawall::{
    BudgetConfig, BulkheadConfig, CacheConfig, ChaosConfig, CircuitBreakerConfig, ConfigError,
    HedgeConfig, Pipeline, PipelineConfig, Registry, RetryConfig,
};
use tower::ServiceBuilder;

use super::{contender::Stack, load::ROUTES, settings::*};

fn valid<T>(built: Result<T, ConfigError>) -> T {
    built.expect("the settings are valid")
}

/// The layers of the standard pipeline, with its settings, each on its own.
pub(super) fn five_layers() -> impl Stack {
    let config = PipelineConfig::standard();
    ServiceBuilder::new()
        .layer(valid(config.timeout.unwrap_or_default().build()))
        .layer(valid(config.retry.unwrap_or_default().build()))
        .layer(valid(config.circuit_breaker.unwrap_or_default().build()))
        .layer(valid(config.bulkhead.unwrap_or_default().build()))
        .layer(valid(config.attempt_timeout.unwrap_or_default().build()))
}

fn install_recorder() {
    static RECORDER: Once = Once::new();
    RECORDER.call_once(|| {
        PrometheusBuilder::new().install_recorder().expect("no other recorder is installed");
    });
}

/// The standard pipeline, recording to Prometheus's exporter.
pub(super) fn metered() -> Pipeline {
    install_recorder();
    valid(PipelineConfig::standard().with_metrics().build())
}

/// The standard pipeline, whose retry never waits and never runs out of tokens.
pub(super) fn eager_pipeline() -> Pipeline {
    let eager = |retry: RetryConfig| retry.delay(Duration::ZERO).budget(ample_budget());
    valid(PipelineConfig::standard().edit_retry(eager).build())
}

/// The standard pipeline from a config file, behind many routes, recording to Prometheus's exporter.
pub(super) fn routed() -> impl Stack {
    install_recorder();
    let routes = (0..ROUTES).map(|route| format!("'/service-{route}/{{*rest}}' = 'api'\n"));
    let file =
        format!("[pipelines.api]\nextends = 'standard'\n[routes]\n{}", String::from_iter(routes));
    let registry = Registry::builder().edit_all(PipelineConfig::with_metrics);
    valid(registry.build(&valid(file.parse()))).router()
}

/// The standard pipeline, with room in the bulkhead for `calls`.
pub(super) fn roomy_pipeline(calls: usize) -> Pipeline {
    valid(PipelineConfig::standard().edit_bulkhead(|bulkhead| bulkhead.limit(calls)).build())
}

pub(super) fn caching_pipeline() -> Pipeline {
    valid(PipelineConfig::standard().cache(CacheConfig::default()).build())
}

/// A budget that is charged as usual, but lets every call make a second attempt.
fn ample_budget() -> BudgetConfig {
    BudgetConfig::default().tokens(u32::MAX).half_life(None)
}

pub(super) fn eager_retry() -> impl Stack {
    valid(RetryConfig::default().delay(Duration::ZERO).budget(ample_budget()).build())
}

pub(super) fn hedge(delay: Duration) -> impl Stack {
    valid(HedgeConfig::default().hedges(1).delay(delay).budget(ample_budget()).build())
}

/// A breaker that sends no probe for as long as the benchmark runs.
pub(super) fn latching_breaker() -> impl Stack {
    valid(CircuitBreakerConfig::default().consecutive_failures(FAILURES).open_for(OPEN_FOR).build())
}

pub(super) fn bulkhead(limit: usize, queue: usize) -> impl Stack {
    valid(BulkheadConfig::default().limit(limit).queue(queue).build())
}

pub(super) fn chaos(rate: f64) -> impl Stack {
    valid(ChaosConfig::default().error_rate(rate).build())
}
