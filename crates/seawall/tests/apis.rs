//! The server's word, `not_processed`, judges that read a body, and the preset for APIs.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream};
use http::{Method, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use seawall::{
    Body, CircuitBreakerConfig, Error, FallbackConfig, HedgeConfig, Overrides, Pipeline,
    PipelineConfig, RetryConfig, Verdict,
};
use tokio::time::{Instant, sleep};
use tower::{Layer, service_fn};

type Reply = Result<Response<Body>, Error>;

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// Reads an answer as the manual's table writes it: a status and headers, each in backticks.
fn answer(text: &str) -> Reply {
    let mut parts = text.split('`').map(str::trim).filter(|part| !part.is_empty());
    let status = parts.next().unwrap();
    if status == "lost" {
        return Err(Error::new(io::Error::from(io::ErrorKind::TimedOut)));
    }
    // The date is Unix time 1,700,000,000.
    let response =
        Response::builder().status(status).header("date", "Tue, 14 Nov 2023 22:13:20 GMT");
    let response = parts
        .map(|header| header.split_once(": ").unwrap())
        .fold(response, |it, (name, value)| it.header(name, value.replace("NOW+45", "1700000045")));
    Ok(response.body(Body::empty()).unwrap())
}

fn request(method: Method) -> Request<Body> {
    Request::builder().method(method).uri("http://api.test/v1").body(Body::empty()).unwrap()
}

/// Makes a call whose first attempt gets `first`, and any other a 200. Gives when each was made.
async fn call(pipeline: &Pipeline, request: Request<Body>, first: Reply) -> (Reply, Vec<Duration>) {
    let (began, first) = (Instant::now(), Arc::new(Mutex::new(Some(first))));
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let log = attempts.clone();
    let upstream = service_fn(move |_| {
        log.lock().unwrap().push(began.elapsed());
        std::future::ready(first.lock().unwrap().take().unwrap_or_else(|| answer("200")))
    });
    let reply = pipeline.layer(upstream).oneshot(request).await;
    (reply, attempts.lock().unwrap().clone())
}

async fn attempts(config: PipelineConfig, method: Method, first: Reply) -> usize {
    call(&config.build().unwrap(), request(method), first).await.1.len()
}

#[tokio::test(start_paused = true)]
async fn the_preset_does_what_each_row_of_the_manuals_table_says() {
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/apis.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    let table = manual.split_once("| Answer |").unwrap().1;
    let rows: Vec<_> = table.lines().filter(|line| line.starts_with("| `")).collect();
    assert!(rows.len() > 20);
    for row in rows {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let mut keyed = request(Method::POST);
        keyed.headers_mut().insert("idempotency-key", 1.into());
        for (request, cell) in [(request(Method::GET), 6), (keyed, 6), (request(Method::POST), 7)] {
            let (_, made) = call(&Pipeline::api(), request, answer(cells[1])).await;
            let wait = cells[cell].trim_matches(|it: char| !it.is_ascii_digit()).parse::<f64>();
            let is_right = match (cells[cell], &made[..], wait) {
                ("no", [_], _) => true,
                ("retry", &[_, at], _) => at < secs(0.2),
                (_, &[_, at], Ok(wait)) => (secs(wait)..=secs(wait * 1.101)).contains(&at),
                _ => false,
            };
            assert!(is_right, "cell {cell} of {row}: {made:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn standard_obeys_the_server_but_repeats_no_write_on_its_word() {
    for (first, reads) in [
        ("429", 2),
        ("400`x-should-retry: TRUE", 2),
        ("503`x-should-retry: false", 1),
        ("503`x-should-retry: true`stripe-should-retry: false", 1),
        ("503`x-should-retry: perhaps", 2),
        ("200`x-should-retry: true", 1),
        ("403`x-ratelimit-remaining: 0`x-ratelimit-reset: 3", 2),
    ] {
        for (method, expected) in [(Method::GET, reads), (Method::POST, 1)] {
            let made = attempts(PipelineConfig::standard(), method.clone(), answer(first)).await;
            assert_eq!(made, expected, "{method} {first}");
        }
    }
    let listed = Pipeline::builder().retry(RetryConfig::default().statuses([503]));
    assert_eq!(attempts(listed, Method::GET, answer("503`x-should-retry: false")).await, 1);
}

fn backup() -> FallbackConfig {
    FallbackConfig::default().service(service_fn(async |_| answer("202")))
}

async fn status(config: PipelineConfig, request: Request<Body>, first: Reply) -> Option<u16> {
    Some(call(&config.build().unwrap(), request, first).await.0.ok()?.status().as_u16())
}

#[tokio::test(start_paused = true)]
async fn not_processed_is_said_once_for_every_layer_and_covers_nothing_else() {
    let retry = || RetryConfig::default().not_processed([425, 503]);
    let hedge = HedgeConfig::default().not_processed([425, 503]);
    for (config, served) in [
        (Pipeline::builder().retry(retry()), 200),
        (Pipeline::builder().hedge(hedge), 200),
        (Pipeline::builder().retry(retry().retries(0)).fallback(backup()), 202),
        (Pipeline::builder().fallback(backup().not_processed([425, 503])), 202),
        (PipelineConfig::standard().fallback(backup().not_processed([425, 503])), 200),
    ] {
        let mut redirected = answer("503");
        redirected.as_mut().unwrap().extensions_mut().insert(seawall_core::Redirected);
        for (first, expected) in [
            (answer("503"), Some(served)),
            (answer("425"), Some(served)),
            (answer("500"), Some(500)),
            (answer("lost"), None),
            (redirected, Some(503)),
        ] {
            assert_eq!(status(config.clone(), request(Method::POST), first).await, expected);
        }
    }
    let wrong = Pipeline::builder().retry(RetryConfig::default().not_processed([42])).build();
    assert!(wrong.unwrap_err().to_string().contains("not_processed"));
}

#[tokio::test(start_paused = true)]
async fn a_fallback_takes_a_write_that_the_retry_assumes_idempotent() {
    let retry = RetryConfig::default().retries(0).assume_idempotent(true);
    let config = Pipeline::builder().retry(retry).fallback(backup());
    assert_eq!(status(config.clone(), request(Method::POST), answer("lost")).await, Some(202));
    let (mut once, mut overrides) = (request(Method::POST), Overrides::default());
    overrides.retry = Some(false);
    once.extensions_mut().insert(overrides);
    assert_eq!(status(config, once, answer("lost")).await, None);
}

/// A response whose body has these chunks, each after its seconds.
fn streaming(head: &str, chunks: &[(f64, &'static str)]) -> Reply {
    let frames = stream::iter(chunks.to_vec()).then(|(gap, chunk)| async move {
        sleep(secs(gap)).await;
        Ok::<_, Error>(Frame::data(chunk.as_bytes()))
    });
    Ok(answer(head)?.map(|_| Body::new(StreamBody::new(frames))))
}

fn by_body(_: seawall::Outcome<'_>, body: &[u8]) -> Option<Verdict> {
    let has = |text| String::from_utf8_lossy(body).contains(text);
    (has("insufficient_quota").then_some(Verdict::IGNORE))
        .or(has("InternalError").then_some(Verdict::TRANSIENT))
}

const EVENTS: &str = "200`content-type: text/event-stream";

#[tokio::test(start_paused = true)]
async fn a_judge_decides_by_the_body_or_by_the_first_event() {
    let whole = |head, body| answer(head).map(|it| it.map(|_| Body::from(body)));
    for (number, (first, expected)) in [
        (whole("429", "insufficient_quota"), 1),
        (streaming("429", &[(0.1, "insufficient"), (0.1, "_quota")]), 1),
        (whole("429", "slow down"), 2),
        (whole("200", "<Code>InternalError</Code>"), 2),
        (streaming("200", &[(0.5, " "), (0.5, "<Code>InternalError</Code>")]), 2),
        (streaming(EVENTS, &[(0.0, ": hi\n\n"), (1.0, "data: InternalError\n\n"), (99.0, "")]), 2),
        (streaming(EVENTS, &[(0.0, "data: a\n\ndata: InternalError\n\n")]), 1),
    ]
    .into_iter()
    .enumerate()
    {
        let config = PipelineConfig::api().judge_body(by_body);
        assert_eq!(attempts(config, Method::GET, first).await, expected, "case {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_judge_holds_a_response_only_within_its_bounds_and_the_caller_gets_all_of_it() {
    for (head, chunks, seen, held) in [
        (EVENTS, [(0.25, "data: a\n\nda"), (9.0, "ta: b\n\n")], "data: a\n\n", 0.25),
        ("200", [(0.25, "0123456789abcdef"), (9.0, "g")], "0123456789ab", 0.25),
        ("200", [(0.25, "01"), (9.0, "23")], "01", 1.0),
        ("500", [(0.25, "01"), (0.25, "23")], "0123", 0.5),
    ] {
        let judged = Arc::new(Mutex::new(Vec::new()));
        let log = judged.clone();
        let config = Pipeline::builder().judge_body_within(12, secs(1.0), move |_, body| {
            log.lock().unwrap().push(String::from_utf8_lossy(body).into_owned());
            None
        });
        let (began, first) = (Instant::now(), streaming(head, &chunks));
        let (reply, _) = call(&config.build().unwrap(), request(Method::GET), first).await;
        assert_eq!(
            (began.elapsed(), judged.lock().unwrap().clone()),
            (secs(held), vec![seen.into()])
        );
        let body = reply.unwrap().into_body().collect().await.unwrap().to_bytes();
        assert_eq!(body, chunks.map(|(_, chunk)| chunk).concat());
    }
}

#[tokio::test(start_paused = true)]
async fn reading_for_a_judge_does_not_time_a_call_out() {
    let config = Pipeline::builder().timeout(secs(1.0)).judge_body(by_body);
    let quiet = streaming(EVENTS, &[(60.0, "data: a\n\n")]);
    assert_eq!(status(config, request(Method::GET), quiet).await, Some(200));
}

#[tokio::test(start_paused = true)]
async fn the_breaker_and_the_fallback_go_by_the_verdict_on_the_body() {
    let breaker = CircuitBreakerConfig::default().consecutive_failures(1);
    let config = Pipeline::builder().circuit_breaker(breaker).fallback(backup());
    let pipeline = config.judge_body(by_body).build().unwrap();
    let first = streaming("200", &[(0.1, "InternalError")]);
    assert_eq!(call(&pipeline, request(Method::GET), first).await.0.unwrap().status(), 202);
    assert_eq!(pipeline.snapshot().circuit_breaker.unwrap().open, 1);
}

/// Makes calls at once to an upstream that answers by the time since they began. Gives how many were
/// served, and the attempts.
async fn job(
    method: Method,
    calls: usize,
    upstream: impl FnMut(Duration) -> (f64, &'static str) + Send + 'static,
) -> (usize, usize) {
    let (began, state) = (Instant::now(), Arc::new(Mutex::new((upstream, 0))));
    let shared = state.clone();
    let client = Pipeline::api().layer(service_fn(move |_| {
        let (upstream, attempts) = &mut *shared.lock().unwrap();
        *attempts += 1;
        let (took, reply) = upstream(began.elapsed());
        async move {
            sleep(secs(took)).await;
            answer(reply)
        }
    }));
    let calls = (0..calls).map(|_| tokio::spawn(client.clone().oneshot(request(method.clone()))));
    let replies = join_all(calls).await.into_iter().flatten().flatten();
    (replies.filter(|response| response.status() == 200).count(), state.lock().unwrap().1)
}

#[tokio::test(start_paused = true)]
async fn an_answer_may_take_minutes() {
    assert_eq!(job(Method::POST, 3, |_| (590.0, "200")).await, (3, 3));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_starts_in_an_outage_waits_for_its_end_and_spares_the_upstream() {
    for (calls, length) in [(1, 90.0), (16, 90.0), (300, 240.0)] {
        let outage = move |now| (0.05, if now < secs(length) { "503" } else { "200" });
        let (served, attempts) = job(Method::GET, calls, outage).await;
        // Each call fails once and succeeds once, and the rest are the circuit's probes.
        assert!(served == calls && attempts < 2 * calls + 700, "{served} of {calls}, {attempts}");
    }
}

#[tokio::test(start_paused = true)]
async fn writes_wait_their_turn_for_a_quota() {
    for refusal in ["429`retry-after: 1", "429"] {
        let (mut second, mut used) = (0, 0);
        let quota = move |now: Duration| {
            (second, used) = (now.as_secs(), if now.as_secs() == second { used + 1 } else { 1 });
            (0.02, if used <= 10 { "200" } else { refusal })
        };
        let (served, attempts) = job(Method::POST, 1000, quota).await;
        assert!(served == 1000 && attempts < 2600, "{refusal}: {served}, {attempts}");
    }
}
