//! The rows of the benchmark, and Seawall's target in each.

use std::time::Duration;

use seawall::{
    BulkheadLayer, CacheLayer, CircuitBreakerLayer, FallbackLayer, Pipeline, RateLimitLayer,
    RetryLayer, TimeoutLayer,
};
use tower::limit::GlobalConcurrencyLimitLayer;

use super::{
    Contender, Load, balancers,
    contender::Stack,
    origin::{self, Origin},
    ours, resilience,
    seatbelt::{self, context},
    settings::*,
    specialists::{self, FailsafeLayer},
    streams::{self, StreamLayer},
};

const RESILIENCE: &str = "tower-resilience";
const SEATBELT: &str = "seatbelt";
const MAIN: Load = Load::MAIN;
/// So many calls at once that a wait of one timer tick does not leave the thread idle.
const CROWD: Load = Load { callers: 4000, calls: 4, ..MAIN };

/// One job, and the contenders that do it.
#[derive(Debug)]
pub struct Row {
    /// What the tables and the filter call it.
    pub name: &'static str,
    /// The work.
    pub load: Load,
    /// The bare service, then Seawall, then the peers.
    pub contenders: Vec<Contender>,
    /// Whether Seawall should be no slower on two threads than on one.
    pub must_scale: bool,
}

impl Row {
    fn new<L: Stack>(name: &'static str, load: Load, ours: impl Fn() -> L + 'static) -> Self {
        let contenders = vec![Contender::bare(), Contender::new("seawall", ours)];
        Self { name, load, contenders, must_scale: false }
    }

    /// Has the bare service answer through `shape`, as the other contenders do.
    fn over<L: Stack>(mut self, shape: impl Fn() -> L + 'static) -> Self {
        self.contenders[0] = Contender::bare_with(shape);
        self
    }

    /// Adds a peer. Seawall's overhead should be at most `share` of its overhead.
    fn against<L: Stack>(
        mut self,
        name: &'static str,
        share: f64,
        peer: impl Fn() -> L + 'static,
    ) -> Self {
        self.contenders.push(Contender::new(name, peer).target(share));
        self
    }

    /// Adds a peer that sets no target.
    fn beside<L: Stack>(mut self, name: &'static str, peer: impl Fn() -> L + 'static) -> Self {
        self.contenders.push(Contender::new(name, peer));
        self
    }

    fn against_pipelines(self) -> Self {
        self.beside("mix", specialists::mix).against(SEATBELT, 0.5, seatbelt::pipeline).against(
            RESILIENCE,
            0.4,
            resilience::pipeline,
        )
    }

    fn without_targets(mut self) -> Self {
        self.contenders.iter_mut().for_each(|contender| contender.target = None);
        self
    }
}

/// The rows whose names contain `filter`.
pub fn rows(filter: &str) -> Vec<Row> {
    let rows =
        [pipelines(), layers(), endpoints(), shortcuts(), requests(), real_calls(), slow_paths()];
    rows.into_iter().flatten().filter(|row| row.name.contains(filter)).collect()
}

/// The standard pipeline with `calls` in flight at once.
pub fn in_flight(calls: usize) -> Row {
    let load = Load { callers: calls, calls: 10, ..MAIN };
    Row::new("in-flight", load, move || ours::roomy_pipeline(calls))
}

fn pipelines() -> Vec<Row> {
    vec![
        Row::new("pipeline-standard", MAIN, Pipeline::standard).against_pipelines(),
        Row::new("pipeline-builder", MAIN, ours::five_layers).against_pipelines(),
        Row::new("pipeline-routed", Load { is_spread: true, ..MAIN }, ours::routed).against(
            SEATBELT,
            0.5,
            seatbelt::pipeline,
        ),
        Row::new("pipeline-hedged", MAIN, Pipeline::hedged).against_pipelines().without_targets(),
    ]
}

fn endpoints() -> Vec<Row> {
    let row = |(name, count)| {
        Row::new(name, MAIN, move || balancers::seawall(count))
            .against("balance-buffered", 1.0, move || balancers::buffered(count))
            .against("balance-locked", 1.0, move || balancers::locked(count))
            .against("balance-locked-retry", 1.0, move || balancers::locked_with_retry(count))
    };
    [("endpoints-3", 3), ("endpoints-1000", 1000)].map(row).into()
}

fn layers() -> Vec<Row> {
    // Small enough never to fire, but each contender must still draw.
    const CHAOS: f64 = f64::MIN_POSITIVE;
    vec![
        Row::new("layer-timeout", MAIN, || TimeoutLayer::new(TIMEOUT))
            .against("tower", 1.0, || tower::timeout::TimeoutLayer::new(TIMEOUT))
            .against(SEATBELT, 0.5, || seatbelt::timeout(&context(), TIMEOUT))
            .against(RESILIENCE, 0.5, resilience::timeout),
        retry_peers(Row::new("layer-retry", MAIN, RetryLayer::default)),
        breaker_peers(Row::new("layer-breaker", MAIN, CircuitBreakerLayer::default)),
        bulkhead_peers(Row::new("layer-bulkhead", MAIN, || BulkheadLayer::new(LIMIT))),
        bulkhead_peers(Row::new("layer-bulkhead-adaptive", MAIN, BulkheadLayer::default)),
        Row::new("layer-rate-limit", MAIN, || {
            RateLimitLayer::new(PER_SECOND, Duration::from_secs(1))
        })
        .against("governor", 1.0, specialists::governor)
        .against(RESILIENCE, 0.5, resilience::rate_limit),
        Row::new("layer-fallback", MAIN, || FallbackLayer::value(origin::ok()))
            .against(SEATBELT, 0.5, seatbelt::fallback)
            .against(RESILIENCE, 0.5, resilience::fallback),
        hedge("layer-hedge", MAIN, ATTEMPT_TIMEOUT),
        Row::new("layer-chaos", MAIN, || ours::chaos(CHAOS))
            .against(SEATBELT, 0.5, || seatbelt::chaos(CHAOS))
            .against(RESILIENCE, 0.5, || resilience::chaos(CHAOS)),
    ]
}

/// Calls that never reach the inner service.
fn shortcuts() -> Vec<Row> {
    let cached = |len, calls| Load { origin: Origin::Cacheable(len), calls, ..MAIN };
    let down = Load { origin: Origin::Down, ..MAIN };
    let refusal = Row::new("open-circuit", down, ours::latching_breaker);
    vec![
        Row { must_scale: true, ..breaker_peers(refusal).without_targets() },
        Row::new("cache-1kib", cached(1 << 10, 2000), CacheLayer::default).against(
            "http-cache-tower",
            1.0 / 20.0,
            specialists::http_cache,
        ),
        Row::new(
            "cache-many-urls",
            Load { is_spread: true, ..cached(1 << 10, 10_000) },
            CacheLayer::default,
        )
        .beside("http-cache-tower", specialists::http_cache),
        Row::new("cache-in-pipeline", cached(1 << 10, 2000), ours::caching_pipeline)
            .beside("http-cache-tower", specialists::http_cache),
        Row::new("cache-1mib", cached(1 << 20, 20), CacheLayer::default)
            .beside("http-cache-tower", specialists::http_cache),
    ]
}

/// The standard pipeline, given other requests.
fn requests() -> Vec<Row> {
    let loads = [
        ("request-0-headers", Load { headers: 0, ..MAIN }),
        ("request-64-headers", Load { headers: 64, calls: 2500, ..MAIN }),
        ("request-extensions", Load { has_extensions: true, ..MAIN }),
        ("request-body", Load { body: 16 << 10, ..MAIN }),
        ("request-many-origins", Load { is_spread: true, ..MAIN }),
    ];
    let row = |(name, load)| Row::new(name, load, Pipeline::standard).against_pipelines();
    loads.into_iter().map(row).map(Row::without_targets).collect()
}

/// The standard pipeline, with what calls have outside a benchmark.
fn real_calls() -> Vec<Row> {
    let load = Load { calls: 4000, ..MAIN };
    // seatbelt does nothing with a body, so it costs the same whichever side of it the body is made.
    let streaming = |name, shape: fn() -> StreamLayer| {
        Row::new(name, load, move || (Pipeline::standard(), shape()))
            .over(shape)
            .beside(SEATBELT, move || (shape(), seatbelt::pipeline()))
    };
    vec![
        streaming("real-stream", streams::json),
        streaming("real-events", streams::events),
        Row::new("real-logged", Load { is_logged: true, ..load }, Pipeline::standard),
        Row::new("real-metrics", load, ours::metered),
        Row::new("real-resume", load, || (ours::eager_pipeline(), streams::download(true)))
            .over(|| streams::download(false)),
    ]
}

fn slow_paths() -> Vec<Row> {
    let queueing = Load { callers: 256, calls: 40, ..MAIN };
    // tower-resilience refuses with a timeout of zero, which lasts until the next timer tick.
    let full = Load { origin: Origin::Silent, ..CROWD };
    let retrying = Load { origin: Origin::FailsFirst, ..CROWD };
    let hedging = Load { origin: Origin::HangsFirst, ..CROWD };
    vec![
        Row::new("slow-retry", retrying, ours::eager_retry)
            .beside("tower", specialists::retry)
            .against(SEATBELT, 1.0, || seatbelt::retry(&context()))
            .beside(RESILIENCE, resilience::retry),
        hedge("slow-hedge", hedging, Duration::from_millis(1)).without_targets(),
        Row::new("slow-queue", queueing, || ours::bulkhead(8, 1000))
            .beside("tower", || GlobalConcurrencyLimitLayer::new(8))
            .beside(RESILIENCE, || resilience::queueing_bulkhead(8)),
        Row::new("slow-queue-full", full, || ours::bulkhead(1, 0))
            .beside("tower", || specialists::refusing_limit(1))
            .beside(RESILIENCE, || resilience::refusing_bulkhead(1)),
        Row::new("slow-abandoning", Load { calls: 1000, ..MAIN }, || {
            TimeoutLayer::abandoning(TIMEOUT)
        })
        .beside(RESILIENCE, resilience::detached_timeout),
    ]
}

fn retry_peers(row: Row) -> Row {
    row.against("tower", 1.0, specialists::retry)
        .against(SEATBELT, 0.5, || seatbelt::retry(&context()))
        .against(RESILIENCE, 0.5, resilience::retry)
}

fn breaker_peers(row: Row) -> Row {
    row.against("failsafe", 1.0, FailsafeLayer::new)
        .against(SEATBELT, 0.5, || seatbelt::breaker(&context()))
        .against(RESILIENCE, 0.5, resilience::breaker)
}

fn bulkhead_peers(row: Row) -> Row {
    row.against("tower", 1.0, || GlobalConcurrencyLimitLayer::new(LIMIT)).against(
        RESILIENCE,
        0.5,
        || resilience::refusing_bulkhead(LIMIT),
    )
}

fn hedge(name: &'static str, load: Load, delay: Duration) -> Row {
    Row::new(name, load, move || ours::hedge(delay))
        .against(SEATBELT, 0.5, move || seatbelt::hedge(delay))
        .against(RESILIENCE, 0.5, move || resilience::hedge(delay))
}
