//! Ready-made pipelines.

use std::time::Duration;

use seawall_bulkhead::{QueueOrder, Release};
use seawall_core::{BudgetConfig, Key};

use crate::{
    BulkheadConfig, CircuitBreakerConfig, HedgeConfig, Pipeline, PipelineConfig, RetryConfig,
    ThrottleConfig,
};

fn budget() -> BudgetConfig {
    BudgetConfig::default().key(Key::origin())
}

/// Under overload, the newest caller is the likeliest to be still waiting for its answer.
fn bulkhead() -> BulkheadConfig {
    BulkheadConfig::default().order(QueueOrder::Lifo)
}

impl PipelineConfig {
    /// The settings of [`Pipeline::standard`], to change before building.
    pub fn standard() -> Self {
        let breaker = CircuitBreakerConfig::default().hold(Duration::from_millis(2500));
        Self::default()
            .timeout(Duration::from_secs(30))
            .retry(RetryConfig::default().budget(budget()))
            .circuit_breaker(breaker.key(Key::origin()))
            .throttle(ThrottleConfig::default())
            .bulkhead(bulkhead().surge_factor(3.0).key(Key::origin()))
            .attempt_timeout(Duration::from_secs(10))
            .finish_preset("standard")
    }

    /// The settings of [`Pipeline::hedged`], to change before building.
    pub fn hedged() -> Self {
        Self::standard()
            .retry(None)
            .hedge(HedgeConfig::default().budget(budget()))
            .finish_preset("hedged")
    }

    /// The settings of [`Pipeline::api`], to change before building.
    pub fn api() -> Self {
        const PATIENCE: Duration = Duration::from_secs(10 * 60);
        // A job's first calls may all fail at once, before any success has earned a token.
        let budget = budget().tokens(5000).per_second(1.0).half_life(None);
        let retry = RetryConfig::default().retries(11).max_delay(PATIENCE).budget(budget);
        Self::standard()
            .timeout(Duration::from_secs(15 * 60))
            .retry(retry.not_processed([429, 529]).trust_should_retry(true))
            .edit_circuit_breaker(|it| it.hold(PATIENCE).max_held(10_000))
            .edit_throttle(|it| it.max_wait(PATIENCE).shed(false))
            .edit_bulkhead(|it| it.max_wait(PATIENCE).order(QueueOrder::Fifo))
            .finish_preset("api")
    }

    /// The settings of [`Pipeline::server`], to change before building.
    pub fn server() -> Self {
        let bulkhead = bulkhead()
            .max_backlog(Duration::from_secs(4))
            .max_lag(Duration::from_millis(50))
            .max_wait(Duration::from_secs(1))
            // A client that reads slowly, or listens to a stream, must not keep a handler's place.
            .release(Release::Head);
        Self::default().timeout(Duration::from_secs(30)).bulkhead(bulkhead).finish_preset("server")
    }

    /// Errors, logs and metrics show the preset's name until the user gives another.
    fn finish_preset(mut self, name: &'static str) -> Self {
        self.hooks.set_preset(name);
        self.into_preset()
    }
}

impl Pipeline {
    /// For clients: a 30 s timeout, retries, a circuit breaker, a bulkhead and 10 s per attempt,
    /// with state kept per origin.
    pub fn standard() -> Self {
        PipelineConfig::standard().name("standard").assemble()
    }

    /// As [`standard`](Self::standard), but a slow attempt gets a second one beside it.
    pub fn hedged() -> Self {
        PipelineConfig::hedged().name("hedged").assemble()
    }

    /// For other people's APIs, command-line tools and batch jobs. A call has 15 minutes, and waits
    /// through throttling or an outage. A write is sent again after 429, 529 or the server's own
    /// "retry", and never after a lost answer or a plain 500.
    pub fn api() -> Self {
        PipelineConfig::api().name("api").assemble()
    }

    /// For servers: sheds overload and bounds handlers, and never runs one twice.
    pub fn server() -> Self {
        PipelineConfig::server().name("server").assemble()
    }
}
