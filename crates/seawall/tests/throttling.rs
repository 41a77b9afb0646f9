//! What one call learns from a 429 paces the other calls of a preset.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use http::{Request, Response};
use seawall::{Body, BudgetConfig, Error, ErrorKind, Pipeline, PipelineConfig};
use tokio::time::{Instant, sleep};
use tower::{Layer, service_fn};

type Headers = &'static [(&'static str, &'static str)];
type Rule = dyn FnMut(&Request<Body>, Duration) -> (u16, Headers) + Send;

const OK: (u16, Headers) = (200, &[]);
const IN_A_SECOND: (u16, Headers) = (429, &[("retry-after", "1")]);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A pipeline before an upstream that decides when a request arrives, and answers 20 ms later.
#[derive(Clone)]
struct Client {
    pipeline: Pipeline,
    rule: Arc<Mutex<Box<Rule>>>,
    arrivals: Arc<Mutex<Vec<Duration>>>,
    began: Instant,
}

impl Client {
    fn new(
        pipeline: Pipeline,
        rule: impl FnMut(&Request<Body>, Duration) -> (u16, Headers) + Send + 'static,
    ) -> Self {
        // The layers draw their jitter from this thread's generator.
        fastrand::seed(0);
        let rule = Arc::new(Mutex::new(Box::new(rule) as Box<Rule>));
        Self { pipeline, rule, arrivals: Arc::default(), began: Instant::now() }
    }

    async fn send(&self, request: http::request::Builder) -> Result<u16, ErrorKind> {
        let Self { rule, arrivals, began, .. } = self.clone();
        let upstream = service_fn(move |request: Request<Body>| {
            arrivals.lock().unwrap().push(began.elapsed());
            let (status, headers) = rule.lock().unwrap()(&request, began.elapsed());
            let response = Response::builder().status(status);
            let response =
                headers.iter().fold(response, |it, (name, value)| it.header(*name, *value));
            async move {
                sleep(ms(20)).await;
                Ok::<_, Error>(response.body(Body::empty()).unwrap())
            }
        });
        let reply = self.pipeline.layer(upstream).oneshot(request.body(Body::empty()).unwrap());
        reply.await.map(|response| response.status().as_u16()).map_err(|error| error.kind())
    }

    async fn get(&self) -> Result<u16, ErrorKind> {
        self.send(Request::get("http://api.test/items")).await
    }

    /// Has each worker make `each` calls in a row, and counts those that were served.
    async fn work(&self, workers: usize, each: usize) -> usize {
        let worker = async || {
            let mut served = 0;
            for _ in 0..each {
                served += usize::from(self.get().await == Ok(200));
            }
            served
        };
        join_all((0..workers).map(|_| worker())).await.into_iter().sum()
    }

    fn attempts(&self) -> usize {
        self.arrivals.lock().unwrap().len()
    }
}

/// Accepts `most` requests in each second, and answers the rest with `refusal`.
fn quota(
    most: u32,
    refusal: (u16, Headers),
) -> impl FnMut(&Request<Body>, Duration) -> (u16, Headers) {
    let (mut second, mut used) = (0, 0);
    move |_, now| {
        (second, used) = (now.as_secs(), if now.as_secs() == second { used + 1 } else { 1 });
        if used <= most { OK } else { refusal }
    }
}

#[tokio::test(start_paused = true)]
async fn workers_get_through_a_quota_with_few_refusals() {
    for preset in [Pipeline::standard, Pipeline::hedged] {
        for (workers, most) in [(10, 10), (40, 10), (4, 2), (20, 200)] {
            let client = Client::new(preset(), quota(most, IN_A_SECOND));
            let items = most as usize * 60;
            let served = client.work(workers, items / workers).await;
            let (attempts, took) = (client.attempts(), client.began.elapsed());
            let is_good =
                served * 1000 >= items * 995 && attempts < items * 3 / 2 && took < ms(75_000);
            assert!(is_good, "{workers} at {most}: {served} of {items}, {attempts} in {took:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_names_no_wait_is_found() {
    let client = Client::new(Pipeline::standard(), quota(10, (429, &[])));
    let (served, took) = (client.work(10, 60).await, client.began.elapsed());
    assert!(served >= 594 && took < ms(90_000), "{served} in {took:?}, {}", client.attempts());
}

#[tokio::test(start_paused = true)]
async fn a_wait_holds_other_calls_but_not_those_to_another_origin_or_of_another_caller() {
    let client = Client::new(Pipeline::standard(), |_, now| match now.is_zero() {
        true => (429, &[("retry-after", "5")]),
        false => OK,
    });
    assert_eq!(client.send(Request::post("http://api.test/orders")).await, Ok(429));
    let tenant = Request::get("http://api.test/items").header("authorization", "Bearer other");
    for request in [Request::get("http://other.test/items"), tenant] {
        assert_eq!(client.send(request).await, Ok(200));
    }
    assert_eq!(client.pipeline.snapshot().throttle.unwrap().paced, 1);
    assert_eq!((client.began.elapsed(), client.get().await), (ms(60), Ok(200)));
    assert_eq!(client.began.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_wait_past_the_deadline_fails_only_the_route_that_was_refused() {
    let client = Client::new(Pipeline::standard(), |request, _| match request.uri().path() {
        "/search" => (429, &[("retry-after", "3600")]),
        _ => OK,
    });
    let search = async || client.send(Request::get("http://api.test/search")).await;
    assert_eq!([search().await, search().await], [Ok(429), Err(ErrorKind::RateLimited)]);
    assert_eq!((client.get().await, client.attempts()), (Ok(200), 2));
    // A minute later, one call asks whether that still holds.
    sleep(ms(60_000)).await;
    assert_eq!(search().await, Ok(429));
}

#[tokio::test(start_paused = true)]
async fn a_success_that_uses_up_the_quota_holds_the_next_call_until_the_reset() {
    let client = Client::new(Pipeline::standard(), |_, now| match now.is_zero() {
        true => (200, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "7")]),
        false => (200, &[("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "7")]),
    });
    assert_eq!(client.work(1, 3).await, 3);
    assert_eq!(*client.arrivals.lock().unwrap(), [0, 7020, 7040].map(ms));
}

#[tokio::test(start_paused = true)]
async fn a_stray_429_holds_up_only_its_own_call() {
    let mut count = 0;
    let client = Client::new(Pipeline::standard(), move |_, _| {
        count += 1;
        if count % 100 == 0 { IN_A_SECOND } else { OK }
    });
    let client = &client;
    let calls = (0..2000).map(|number| async move {
        sleep(ms(5 * number)).await;
        let began = Instant::now();
        assert_eq!(client.get().await, Ok(200));
        began.elapsed()
    });
    assert_eq!(join_all(calls).await.into_iter().filter(|&took| took > ms(20)).count(), 20);
}

#[tokio::test(start_paused = true)]
async fn pacing_stops_where_refusals_do_not_depend_on_the_rate() {
    let mut count = 0;
    let client = Client::new(Pipeline::standard(), move |_, _| {
        count += 1;
        if count % 4 == 0 { IN_A_SECOND } else { OK }
    });
    // Unpaced, each worker sleeps for about 33 retries.
    let (served, took) = (client.work(50, 100).await, client.began.elapsed());
    assert!(served > 4900 && took < ms(75_000), "{served} in {took:?}");
}

#[tokio::test(start_paused = true)]
async fn only_a_retry_that_was_invited_is_free() {
    for (failure, expected) in
        [(IN_A_SECOND, 4), ((429, &[]), 2), ((503, &[("retry-after", "1")]), 2)]
    {
        let budget = BudgetConfig::default().tokens(1);
        let pipeline = PipelineConfig::standard().edit_retry(|it| it.budget(budget)).build();
        let client = Client::new(pipeline.unwrap(), move |_, _| failure);
        assert_eq!((client.get().await, client.attempts()), (Ok(failure.0), expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_client_adds_at_most_half_to_the_load() {
    for (gap, failing) in [(30, 9), (30, 6), (5, 9), (600, 9)] {
        let mut count = 0;
        let client = Client::new(Pipeline::standard(), move |_, _| {
            count += 1;
            if count % 10 < failing { (503, &[]) } else { OK }
        });
        for _ in 0..300 {
            let _ = client.get().await;
            sleep(ms(gap * 1000)).await;
        }
        let load = client.attempts() as f64 / 300.0;
        assert!((1.1..1.55).contains(&load), "{load} at {gap} s, {failing} in 10 failing");
    }
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_bounded_and_a_caller_that_leaves_frees_its_place() {
    let pipeline = PipelineConfig::standard().retry(None).edit_throttle(|it| it.queue(2)).build();
    let client = Client::new(pipeline.unwrap(), quota(0, IN_A_SECOND));
    assert_eq!(client.get().await, Ok(429));
    let impatient = async || tokio::time::timeout(ms(100), client.get()).await.ok();
    let replies = join_all([(); 3].map(|()| impatient())).await;
    assert_eq!(replies, [None, None, Some(Err(ErrorKind::RateLimited))]);
    assert_eq!(client.pipeline.snapshot().throttle.unwrap().waiting, 0);
}

#[tokio::test(start_paused = true)]
async fn after_a_pause_a_retry_goes_ahead_of_a_new_call_that_has_waited_longer() {
    let paths = Arc::new(Mutex::new(String::new()));
    let log = paths.clone();
    let client = Client::new(Pipeline::standard(), move |request, now| {
        let path = request.uri().path();
        log.lock().unwrap().push_str(path);
        match path {
            "/failed" if now.is_zero() => (503, &[]),
            "/refused" if now.is_zero() => IN_A_SECOND,
            _ => OK,
        }
    });
    let calls = [("failed", 0), ("refused", 0), ("new", 21)].map(async |(path, start)| {
        sleep(ms(start)).await;
        client.send(Request::get(format!("http://api.test/{path}"))).await
    });
    assert_eq!(join_all(calls).await, [Ok(200); 3]);
    assert_eq!(*paths.lock().unwrap(), "/failed/refused/failed/new/refused");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_slow_because_it_waits_for_its_turn_gets_no_twin() {
    let hedged = PipelineConfig::hedged().edit_hedge(|hedge| hedge.delay(ms(100)));
    let client =
        Client::new(hedged.build().unwrap(), |request, _| match request.method().as_str() {
            "POST" => IN_A_SECOND,
            _ => OK,
        });
    assert_eq!(client.send(Request::post("http://api.test/items")).await, Ok(429));
    assert_eq!((client.get().await, client.attempts()), (Ok(200), 2));
}
