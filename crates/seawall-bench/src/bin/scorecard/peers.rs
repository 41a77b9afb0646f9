//! Other libraries in the same scenarios: told what an HTTP failure is, otherwise on their defaults.

use std::{ops::Range, sync::Arc, thread, time::Duration};

use http::{StatusCode, header::RETRY_AFTER};
use seatbelt::{
    RecoveryInfo, ResilienceContext,
    breaker::Breaker,
    retry::Retry,
    timeout::{Timeout, TimeoutConfig},
};
use seawall_sim::{BoxError, Client, Preset, Request, Response, Upstream};
use tower::{
    Layer, ServiceBuilder,
    retry::{
        Policy,
        backoff::{Backoff, ExponentialBackoff, ExponentialBackoffMaker, MakeBackoff},
        budget::{Budget, TpsBudget},
    },
};
use tower_resilience::{circuitbreaker::CircuitBreakerLayer, retry, timelimiter::TimeLimiterLayer};

use crate::row::{Entry, Row};

type Outcome = Result<Response, BoxError>;

/// The longest scenario that is played in real time.
const LONGEST: Duration = Duration::from_secs(400);

/// Adds the peers to each row that is about a client of one endpoint.
///
/// tower-resilience's breaker and seatbelt's clock read the system's time, so in virtual time a
/// circuit would never close. They run in real time, every scenario and seed at once.
pub(crate) fn add_to(rows: &mut [Row], seeds: &Range<u64>) {
    let is_client = |row: &&mut Row| row.preset != Preset::Server && !row.has_replicas();
    let mut rows = Vec::from_iter(rows.iter_mut().filter(is_client));
    for row in &mut rows {
        let runs = row.scenario.runs(seeds.clone(), tower_retry);
        row.peers.push(Entry::new("tower's retry", &runs));
    }
    rows.retain(|row| row.scenario.length() <= LONGEST);
    let Some(longest) = rows.iter().map(|row| row.scenario.length()).max() else { return };
    eprintln!("running tower-resilience and seatbelt in real time, which takes about {longest:?}");
    thread::scope(|scope| {
        for row in rows {
            scope.spawn(|| {
                let scenario = row.scenario.clone().in_real_time();
                let (first, second) = thread::scope(|scope| {
                    let first = scope.spawn(|| scenario.runs(seeds.clone(), tower_resilience));
                    let second = scenario.runs(seeds.clone(), seatbelt);
                    (first.join().expect("tower-resilience panicked"), second)
                });
                row.peers.push(Entry::new("tower-resilience", &first));
                row.peers.push(Entry::new("seatbelt", &second));
            });
        }
    });
}

/// The statuses that seatbelt_http and Microsoft's standard handler treat as failures.
fn is_failure(response: &Response) -> bool {
    let status = response.status();
    status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

fn has_failed<E>(outcome: &Result<Response, E>) -> bool {
    outcome.as_ref().map_or(true, is_failure)
}

/// Retry, breaker and attempt timeout. Its bulkhead is left out: the default of 25 would only hurt.
fn tower_resilience() -> impl Layer<Upstream, Service: Client> {
    let breaker = CircuitBreakerLayer::builder().failure_classifier(has_failed).build();
    ServiceBuilder::new()
        .layer(retry::RetryLayer::builder().retry_on_response(is_failure).build())
        .layer(breaker.expect("the defaults are valid"))
        .layer(TimeLimiterLayer::builder().build())
}

#[derive(Debug)]
struct CircuitOpen;

impl std::fmt::Display for CircuitOpen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the circuit is open")
    }
}

impl std::error::Error for CircuitOpen {}

fn recovery(outcome: &Outcome) -> RecoveryInfo {
    match outcome {
        Ok(response) if is_failure(response) => {
            let header = response.headers().get(RETRY_AFTER);
            match header.and_then(|value| value.to_str().ok()?.parse().ok()) {
                Some(seconds) => RecoveryInfo::retry().delay(Duration::from_secs(seconds)),
                None => RecoveryInfo::retry(),
            }
        }
        Ok(_) => RecoveryInfo::never(),
        Err(error) if error.is::<CircuitOpen>() => RecoveryInfo::unavailable(),
        Err(_) => RecoveryInfo::retry(),
    }
}

/// Retry, breaker and attempt timeout.
fn seatbelt() -> impl Layer<Upstream, Service: Client> {
    let context = ResilienceContext::<Request, Outcome>::new(tick::Clock::new_tokio());
    let retry = Retry::layer("retry", &context).clone_input();
    let breaker =
        Breaker::layer("breaker", &context).rejected_input_error(|_, _| CircuitOpen.into());
    let timeout = Timeout::layer("timeout", &context).config(&TimeoutConfig::default());
    ServiceBuilder::new()
        .layer(retry.recovery_with(|outcome, _| recovery(outcome)))
        .layer(breaker.recovery_with(|outcome, _| recovery(outcome)))
        .layer(timeout.timeout_error(|_| "timed out".into()))
}

/// tower has no default policy. This one makes three retries with its default backoff and budget.
fn tower_retry() -> impl Layer<Upstream, Service: Client> {
    let backoff = ExponentialBackoffMaker::default().make_backoff();
    tower::retry::RetryLayer::new(Budgeted { retries: 3, backoff, budget: Arc::default() })
}

#[derive(Clone)]
struct Budgeted {
    retries: u32,
    backoff: ExponentialBackoff,
    budget: Arc<TpsBudget>,
}

impl Policy<Request, Response, BoxError> for Budgeted {
    type Future = tokio::time::Sleep;

    fn retry(&mut self, _: &mut Request, outcome: &mut Outcome) -> Option<Self::Future> {
        if !has_failed(outcome) {
            self.budget.deposit();
            return None;
        }
        self.retries = self.retries.checked_sub(1)?;
        self.budget.withdraw().then(|| self.backoff.next_backoff())
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        Some(request.clone())
    }
}
