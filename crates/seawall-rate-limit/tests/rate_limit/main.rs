//! The rate limit, as its users see it, in paused time.

mod adaptive;
mod keys;
mod rate;
mod store;
mod throttle;
mod waiting;

use std::time::Duration;

use http::{Request, Response};
use seawall_core::{Body, Error, Hooks, Settings};
use seawall_rate_limit::{RateLimitConfig, RateLimitLayer};
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, limit::ConcurrencyLimit, service_fn};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn limit(rate: u32, per_millis: u64) -> RateLimitConfig {
    RateLimitConfig::default().rate(rate).per(ms(per_millis))
}

fn reload(layer: &RateLimitLayer, config: RateLimitConfig) -> RateLimitLayer {
    config.assemble(&Hooks::default(), Some(layer))
}

/// Makes a call at once. Its result is how long it waited, or how long it was told to wait.
fn send(
    layer: &RateLimitLayer,
    request: Request<()>,
) -> impl Future<Output = Result<Duration, Duration>> + Send + use<> {
    let started = Instant::now();
    let ok = service_fn(|_| async { Ok::<_, Error>(Response::new(Body::empty())) });
    // This panics if it is called without being readied.
    let call = layer.layer(ConcurrencyLimit::new(ok, 1)).call(request);
    async move { call.await.map(|_| started.elapsed()).map_err(|error| error.retry_after().unwrap()) }
}

fn call(layer: &RateLimitLayer) -> impl Future<Output = Result<Duration, Duration>> + Send + use<> {
    send(layer, Request::new(()))
}

/// How many calls in a row pass now.
async fn drain(layer: &RateLimitLayer) -> u32 {
    let mut passed = 0;
    while call(layer).await.is_ok() {
        passed += 1;
    }
    passed
}
