//! One way for the upstream to misbehave for each layer, and the pipeline that meets it.

use std::time::Duration;

use seawall::{
    BulkheadConfig, CacheConfig, CircuitBreakerConfig, FallbackConfig, Pipeline, PipelineConfig,
    RetryConfig,
};

use crate::upstream::{Behaviour, Reply};

pub(crate) struct Scene {
    pub(crate) layer: &'static str,
    /// What the upstream does, and what the pipeline is set to do, in words.
    pub(crate) story: [&'static str; 2],
    /// How the upstream behaves, or each of its replicas.
    pub(crate) upstreams: &'static [Behaviour],
    pub(crate) pipeline: PipelineConfig,
    pub(crate) calls: u32,
    /// The time from the start of one call to the start of the next.
    pub(crate) spacing: Duration,
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn all() -> [Scene; 7] {
    [
        Scene {
            layer: "retry",
            story: ["answers every fourth request with 503", "up to 3 retries, with backoff"],
            upstreams: &[|load| Reply {
                status: if load.number % 4 == 0 { 503 } else { 200 },
                after: ms(5),
            }],
            pipeline: Pipeline::builder().retry(RetryConfig::default()),
            calls: 20,
            spacing: ms(100),
        },
        Scene {
            layer: "circuit_breaker",
            story: [
                "is down for its first 2 s, and takes 100 ms to say so",
                "opens after 20 failures in a row, then probes until one succeeds",
            ],
            upstreams: &[|load| match load.elapsed < ms(2000) {
                true => Reply { status: 500, after: ms(100) },
                false => Reply { status: 200, after: ms(5) },
            }],
            pipeline: Pipeline::builder().circuit_breaker(CircuitBreakerConfig::default()),
            calls: 600,
            spacing: ms(5),
        },
        Scene {
            layer: "timeout",
            story: [
                "stalls for 3 s on every fifth request, then fails it",
                "gives up after 300 ms",
            ],
            upstreams: &[|load| match load.number % 5 {
                0 => Reply { status: 500, after: ms(3000) },
                _ => Reply { status: 200, after: ms(5) },
            }],
            pipeline: Pipeline::builder().timeout(ms(300)),
            calls: 20,
            spacing: ms(10),
        },
        Scene {
            layer: "bulkhead",
            story: [
                "takes 200 ms, and fails what it gets beyond 10 at once",
                "10 at once; the rest queue",
            ],
            upstreams: &[|load| Reply {
                status: if load.in_progress > 10 { 500 } else { 200 },
                after: ms(200),
            }],
            pipeline: Pipeline::builder().bulkhead(BulkheadConfig::default().limit(10)),
            calls: 40,
            spacing: ms(0),
        },
        Scene {
            layer: "fallback",
            story: [
                "answers every second request with 500",
                "a fixed answer in place of a failure",
            ],
            upstreams: &[|load| Reply {
                status: if load.number % 2 == 0 { 500 } else { 200 },
                after: ms(5),
            }],
            pipeline: Pipeline::builder().fallback(FallbackConfig::default().body("substitute")),
            calls: 10,
            spacing: ms(20),
        },
        Scene {
            layer: "cache",
            story: [
                "takes 200 ms over an answer that seldom changes",
                "keeps it for 60 s; concurrent misses share a call",
            ],
            upstreams: &[|_| Reply { status: 200, after: ms(200) }],
            pipeline: Pipeline::builder().cache(CacheConfig::default().ttl(ms(60_000))),
            calls: 50,
            spacing: ms(20),
        },
        Scene {
            layer: "endpoints",
            story: [
                "is three replicas, taken in turn with no pipeline; one is down, and one restarts",
                "each attempt goes to the replica that is likeliest to serve it",
            ],
            upstreams: &[
                |_| Reply { status: 503, after: ms(5) },
                |load| match (ms(500)..ms(1500)).contains(&load.elapsed) {
                    true => Reply { status: 502, after: ms(0) },
                    false => Reply { status: 200, after: ms(5) },
                },
                |_| Reply { status: 200, after: ms(5) },
            ],
            pipeline: Pipeline::builder(),
            calls: 400,
            spacing: ms(5),
        },
    ]
}
