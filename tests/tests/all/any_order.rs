//! Any order of layers, under any schedule of faults, drops, panics and reloads.

use std::{io, panic::resume_unwind, sync::Arc, time::Duration};

use futures_util::FutureExt;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use seawall::{
    Body, BulkheadConfig, BulkheadLayer, CacheConfig, CacheLayer, ChaosConfig, ChaosLayer,
    CircuitBreakerConfig, CircuitBreakerLayer, CircuitState, EndpointsConfig, EndpointsLayer,
    Error, FallbackConfig, FallbackLayer, HedgeConfig, HedgeLayer, Key, RateLimitConfig,
    RateLimitLayer, RetryConfig, RetryLayer, TimeoutConfig, TimeoutLayer, TimeoutMode,
    endpoints::Choose,
};
use seawall_contract::{Frames, Piece};
use seawall_core::{Hooks, Settings};
use tokio::{
    runtime::{Builder, Handle},
    time::{Instant, sleep, timeout},
};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{Boxed, Seen, get, millis, secs};

/// Longer than any wait of a layer, or any fault.
const SETTLE: Duration = secs(3600);

/// Defines the kinds of layer, each with its settings for a `size` from 1 to 4.
macro_rules! layers {
    ($size:ident; $($kind:ident($layer:ty) = $config:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        enum Kind { $($kind,)* }

        const KINDS: &[Kind] = &[$(Kind::$kind,)*];

        enum Built { $($kind($layer),)* }

        impl Kind {
            fn build(self, $size: u32, previous: Option<&Built>) -> Built {
                match self {$(
                    Self::$kind => {
                        let config = $config;
                        config.validate().unwrap();
                        let previous = if let Some(Built::$kind(layer)) = previous { Some(layer) } else { None };
                        Built::$kind(config.assemble(&Hooks::default(), previous))
                    }
                )*}
            }
        }

        impl Built {
            fn wrap(&self, inner: Boxed) -> Boxed {
                match self { $(Self::$kind(layer) => Boxed::new(layer.layer(inner)),)* }
            }
        }
    };
}

layers! {
    size;
    Retry(RetryLayer) = RetryConfig::default().retries(size).delay(millis(20)).jitter(false),
    Hedge(HedgeLayer) = HedgeConfig::default().hedges(size).delay(millis(50)),
    Timeout(TimeoutLayer) = TimeoutConfig::from(millis(100) * size).grace(millis(30) * (size % 2)),
    Abandon(TimeoutLayer) = TimeoutConfig::from(millis(100) * size).mode(TimeoutMode::Abandoning).max_abandoned(size as usize),
    Breaker(CircuitBreakerLayer) = CircuitBreakerConfig::default()
        .consecutive_failures((size != 3).then_some(size))
        .open_for(size.is_multiple_of(2).then_some(millis(100)))
        .hold((size > 2).then_some(millis(300))),
    Bulkhead(BulkheadLayer) = BulkheadConfig::default().limit((size < 4).then_some(size as usize)).max_limit(4).queue(size as usize - 1),
    RateLimit(RateLimitLayer) = RateLimitConfig::default().rate(10 * size).burst(size).max_wait(millis(400)).adaptive(size > 2),
    Endpoints(EndpointsLayer) = EndpointsConfig::balanced((0..size).map(|n| format!("http://{n}.test")))
        .choose(if size == 3 { Choose::Ordered } else { Choose::Balanced })
        .patience((size > 2).then_some(millis(100))),
    OriginBreaker(CircuitBreakerLayer) = CircuitBreakerConfig::default().key(Key::origin()).consecutive_failures(size).open_for(millis(200)).hold((size > 2).then_some(millis(300))),
    OriginBulkhead(BulkheadLayer) = BulkheadConfig::default().key(Key::origin()).limit(1).queue(size as usize - 1),
    Cache(CacheLayer) = CacheConfig::default().ttl(millis(50) * size).stale_while_revalidate(millis(200) * (size % 2)),
    Fallback(FallbackLayer) = FallbackConfig::default(),
    Chaos(ChaosLayer) = ChaosConfig::default().latency_rate(0.5).latency(millis(100)).error_rate(0.1).broken_body_rate(0.1).seed(u64::from(size)),
}

impl Built {
    /// How many permits, queue places and pieces of work the layer has.
    fn load(&self) -> usize {
        match self {
            Self::Abandon(timeout) => timeout.abandoned(),
            Self::Breaker(breaker) | Self::OriginBreaker(breaker) => breaker.snapshot().held,
            Self::Endpoints(endpoints) => endpoints.snapshot().iter().map(|it| it.in_flight).sum(),
            Self::Bulkhead(bulkhead) | Self::OriginBulkhead(bulkhead) => {
                bulkhead.snapshot().running + bulkhead.snapshot().queued
            }
            Self::RateLimit(limit) => limit.snapshot().waiting,
            Self::Cache(cache) => cache.snapshot().flights + cache.snapshot().transit_bytes,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reply {
    Ok,
    Status(u16),
    /// Proof that the request was not processed.
    Refused,
    Reset,
    BrokenBody,
    Hang,
    Panic,
}

#[derive(Clone, Debug)]
enum Step {
    Call { is_post: bool, path: u8, drop_after: Option<u64> },
    Wait(u64),
    Reload { size: u32 },
}

/// A request as the upstream received it.
#[derive(Clone, Debug)]
struct Attempt {
    id: Option<usize>,
    is_post: bool,
    is_late: bool,
    reply: Reply,
}

/// The number of a call, and the deadline that a timeout around every layer gives it.
#[derive(Clone, Copy)]
struct Tag(usize, Option<Instant>);

/// Answers as `replies` says, after so many milliseconds. `alive` is cloned for each call and body.
fn upstream(replies: Vec<(Reply, u64)>, attempts: Seen<Attempt>, alive: &Arc<()>) -> Boxed {
    let alive = Arc::downgrade(alive);
    Boxed::new(service_fn(move |request: Request<Body>| {
        let tag = request.extensions().get::<Tag>().copied();
        let (reply, latency) =
            tag.and_then(|_| replies.get(attempts.count())).copied().unwrap_or((Reply::Ok, 0));
        let mut deadlines = seawall::deadline().into_iter().chain(tag.and_then(|tag| tag.1));
        let is_late = deadlines.any(|deadline| Instant::now() >= deadline);
        attempts.push(Attempt {
            id: tag.map(|tag| tag.0),
            is_post: request.method() == Method::POST,
            is_late,
            reply,
        });
        let guard = alive.upgrade();
        async move {
            sleep(if reply == Reply::Hang { secs(1000) } else { millis(latency) }).await;
            let (mut status, mut frames) = (200, Frames::streaming(&["a", "b"]));
            match reply {
                Reply::Ok | Reply::Hang => {}
                Reply::Status(code) => status = code,
                Reply::Refused => {
                    return Err(Error::new(io::Error::from(io::ErrorKind::ConnectionRefused))
                        .secondhand(false));
                }
                Reply::Reset => {
                    return Err(Error::new(io::Error::from(io::ErrorKind::ConnectionReset)));
                }
                Reply::BrokenBody => frames.pieces.push(Piece::Error),
                Reply::Panic => resume_unwind(Box::new(reply)),
            }
            Ok(Response::builder()
                .status(status)
                .body(Body::new(frames.body_holding(guard)))
                .unwrap())
        }
    }))
}

async fn exchange(service: Boxed, request: Request<Body>) -> Result<(), Error> {
    service.oneshot(request).await?.collect().await.map(drop)
}

async fn check(layers: Vec<(Kind, u32)>, replies: Vec<(Reply, u64)>, steps: Vec<Step>) {
    let (attempts, alive) = (Seen::new(), Arc::new(()));
    let upstream = upstream(replies, attempts.clone(), &alive);
    let mut built = Vec::from_iter(layers.iter().map(|&(kind, size)| kind.build(size, None)));
    let stack =
        |built: &[Built]| built.iter().rfold(upstream.clone(), |inner, layer| layer.wrap(inner));
    // A cache's fetch may outlive its caller, to serve others.
    let is_bounded = matches!(layers[0].0, Kind::Timeout | Kind::Abandon)
        && layers.iter().all(|layer| layer.0 != Kind::Cache);
    let mut outer_size = layers[0].1;

    let mut calls = Vec::new();
    for (id, step) in steps.into_iter().enumerate() {
        match step {
            Step::Wait(wait) => sleep(millis(wait)).await,
            Step::Reload { size } => {
                built = layers
                    .iter()
                    .zip(&built)
                    .map(|(layer, old)| layer.0.build(size, Some(old)))
                    .collect();
                outer_size = size;
            }
            Step::Call { is_post, path, drop_after } => {
                let mut request = get(&format!("/{path}"));
                if is_post {
                    *request.method_mut() = Method::POST;
                    *request.body_mut() = Body::new(Frames::streaming(&["order"]).body());
                }
                let deadline = is_bounded.then(|| Instant::now() + millis(100) * outer_size);
                request.extensions_mut().insert(Tag(id, deadline));
                let call = timeout(
                    drop_after.map_or(10 * SETTLE, millis),
                    exchange(stack(&built), request).boxed(),
                );
                calls.push(tokio::spawn(
                    call.map(move |ended| ended.is_ok() || drop_after.is_some()),
                ));
            }
        }
    }
    for call in calls {
        match call.await {
            Ok(has_ended) => assert!(has_ended, "a call hung"),
            Err(panic) => assert!(panic.into_panic().is::<Reply>(), "a layer panicked"),
        }
    }
    sleep(SETTLE).await;

    assert!(built.iter().all(|layer| layer.load() == 0), "a permit or a place was not freed");
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0, "a task was left");
    assert_eq!(Arc::strong_count(&alive), 1, "an attempt or its body was kept");
    let attempts = attempts.all();
    assert!(
        !attempts.iter().any(|attempt| attempt.is_late),
        "an attempt began after the deadline: {attempts:?}"
    );
    for (index, attempt) in attempts.iter().enumerate() {
        let is_resent = attempts[index + 1..].iter().any(|later| later.id == attempt.id);
        assert!(
            !(attempt.is_post && is_resent) || attempt.reply == Reply::Refused,
            "a POST was sent twice: {attempts:?}"
        );
    }

    for layer in &built {
        if let Built::Chaos(chaos) = layer {
            chaos.set_enabled(false);
        }
    }
    for n in 0..10 {
        let result = exchange(stack(&built), get(&format!("/healthy/{n}"))).await;
        assert!(result.is_ok() || n < 9, "the stack did not recover: {result:?}");
        sleep(secs(60)).await;
    }
    for layer in &built {
        if let Built::Breaker(breaker) = layer {
            assert_eq!(breaker.handle().state(), CircuitState::Closed);
        }
    }
}

/// Times that often coincide with a layer's own, since ties are where the races are.
fn time() -> impl Strategy<Value = u64> {
    select(&[0, 1, 20, 50, 99, 100, 101, 130, 200, 300, 400, 1000][..])
}

fn reply() -> impl Strategy<Value = (Reply, u64)> {
    use Reply::*;
    (
        select(&[Ok, Ok, Status(503), Status(429), Refused, Reset, BrokenBody, Hang, Panic][..]),
        time(),
    )
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (any::<bool>(), 0..2_u8, option::weighted(0.3, time()))
            .prop_map(|(is_post, path, drop_after)| Step::Call { is_post, path, drop_after }),
        3 => time().prop_map(Step::Wait),
        1 => (1..=4_u32).prop_map(|size| Step::Reload { size }),
    ]
}

proptest! {
    // `PROPTEST_CASES` and `PROPTEST_RNG_SEED` take the search further.
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn nothing_leaks_hangs_or_is_sent_twice(
        layers in vec((select(KINDS), 1..=4_u32), 1..8),
        replies in vec(reply(), 0..40),
        steps in vec(step(), 1..30),
    ) {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(check(layers, replies, steps));
    }
}
