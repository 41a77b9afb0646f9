//! A resend that meets its own earlier attempt does not turn "unknown" into a refusal.

use std::io;

use http::{Method, Request, Response};
use seawall::{Body, Error, ErrorKind, FallbackConfig, Pipeline, PipelineConfig, RetryLayer};
use tokio::time::{Instant, sleep, sleep_until};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

fn status(status: u16) -> Result<Response<Body>, Error> {
    Ok(Response::builder().status(status).header("retry-after", 2).body(Body::empty()).unwrap())
}

/// A server whose first request takes `seconds` and is applied even if its caller leaves. It answers
/// a repeat with `meanwhile` until then, and with `afterwards` from then on.
fn server(seconds: u64, meanwhile: u16, afterwards: u16) -> Boxed {
    let (seen, done) = (Seen::new(), Instant::now() + secs(seconds));
    Boxed::new(service_fn(move |_| {
        let is_first = seen.push(()) == 1;
        async move {
            if is_first {
                sleep_until(done).await;
                return status(201);
            }
            status(if Instant::now() < done { meanwhile } else { afterwards })
        }
    }))
}

fn with(method: Method, header: &str) -> Request<Body> {
    Request::builder().method(method).header(header, "\"7\"").body("order".into()).unwrap()
}

/// The status that the caller gets, which for an error is the one that stands for it.
async fn outcome(pipeline: &Pipeline, server: Boxed, request: Request<Body>) -> u16 {
    let result = pipeline.layer(server).oneshot(request).await;
    result.map_or_else(|error| error.status(), |response| response.status()).as_u16()
}

#[tokio::test(start_paused = true)]
async fn a_payment_that_is_still_in_progress_is_waited_for() {
    for (pipeline, seconds) in [(Pipeline::standard(), 11), (Pipeline::hedged(), 9)] {
        assert_eq!(outcome(&pipeline, server(seconds, 409, 201), pay()).await, 201);
        assert_eq!(outcome(&pipeline, server(600, 409, 201), pay()).await, 504);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_own_effect_fails_its_precondition_is_not_reported_as_refused() {
    for (method, header, refusal) in [
        (Method::PUT, "if-match", 412),
        (Method::PUT, "if-none-match", 412),
        (Method::PUT, "accept", 409),
        (Method::DELETE, "accept", 404),
    ] {
        let write = || with(method.clone(), header);
        assert_eq!(outcome(&Pipeline::hedged(), server(5, refusal, refusal), write()).await, 201);
        assert_eq!(
            outcome(&Pipeline::standard(), server(600, refusal, refusal), write()).await,
            504
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_backup_that_meets_the_first_attempt_leaves_the_caller_with_the_timeout() {
    for (method, header, refusal) in
        [(Method::POST, "idempotency-key", 409), (Method::PUT, "if-match", 412)]
    {
        let server = server(600, refusal, refusal);
        let backup = FallbackConfig::default().service(server.clone());
        let pipeline =
            PipelineConfig::default().timeout(secs(10)).fallback(backup).build().unwrap();
        assert_eq!(outcome(&pipeline, server, with(method, header)).await, 504);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_no_earlier_attempt_can_explain_reaches_the_caller() {
    for pipeline in [Pipeline::standard(), Pipeline::hedged()] {
        // The first is throttled and so was not applied. In the second, every attempt is refused.
        for (first, seconds) in [(429, 0), (412, 5)] {
            let seen = Seen::new();
            let server = Boxed::new(service_fn(move |_| {
                let code = if seen.push(()) == 1 { first } else { 412 };
                async move { (sleep(secs(seconds)).await, status(code)).1 }
            }));
            assert_eq!(outcome(&pipeline, server, with(Method::PUT, "if-match")).await, 412);
        }
        assert_eq!(
            outcome(&pipeline, server(600, 404, 404), with(Method::GET, "accept")).await,
            404
        );
    }
}

/// Stands for a timeout among the answers of a [`script`].
const HANGS: u16 = 1;
/// Stands for a connection that was refused.
const UNSENT: u16 = 2;

/// A server that gives these answers in turn, and then the last one for ever.
fn script(answers: &'static [u16]) -> Boxed {
    let seen = Seen::new();
    Boxed::new(service_fn(move |_| {
        std::future::ready(match answers[seen.push(()).min(answers.len()) - 1] {
            HANGS => Err(Error::from(ErrorKind::Timeout).with_attempts(1)),
            UNSENT => {
                Err(Error::new(io::Error::from(io::ErrorKind::ConnectionRefused)).secondhand(false))
            }
            code => status(code),
        })
    }))
}

fn pay() -> Request<Body> {
    with(Method::POST, "idempotency-key")
}

#[tokio::test(start_paused = true)]
async fn a_later_attempt_that_had_no_effect_does_not_hide_one_that_is_in_doubt() {
    for answers in [&[HANGS, 429][..], &[HANGS, 429, 409], &[429, HANGS, 429], &[HANGS, UNSENT]] {
        for pipeline in [Pipeline::standard(), Pipeline::hedged()] {
            assert_eq!(outcome(&pipeline, script(answers), pay()).await, 504, "{answers:?}");
        }
    }
    let read = with(Method::GET, "accept");
    assert_eq!(outcome(&Pipeline::standard(), script(&[HANGS, 429]), read).await, 429);
}

#[tokio::test(start_paused = true)]
async fn a_write_stays_in_doubt_when_its_failed_response_is_too_large_to_keep() {
    let seen = Seen::new();
    let server = Boxed::new(service_fn(move |_| {
        let (code, len) = if seen.push(()) == 1 { (500, 1 << 20) } else { (429, 0) };
        std::future::ready(status(code).map(|it| it.map(|_| Body::from("x".repeat(len)))))
    }));
    assert_eq!(outcome(&Pipeline::standard(), server, pay()).await, 502);
}

#[tokio::test(start_paused = true)]
async fn doubt_passes_from_a_retry_to_a_fallback() {
    let backup = FallbackConfig::default().service(script(&[409]));
    let pipeline = PipelineConfig::standard().fallback(backup).build().unwrap();
    assert_eq!(outcome(&pipeline, script(&[HANGS, 429]), pay()).await, 504);
}

#[tokio::test(start_paused = true)]
async fn doubt_passes_from_a_fallback_to_a_retry() {
    for answers in [&[UNSENT], &[429]] {
        let backup = FallbackConfig::default().service(script(answers)).build().unwrap();
        let service = RetryLayer::default().layer(backup.layer(script(&[HANGS, 412])));
        let result = service.oneshot(with(Method::PUT, "if-match")).await;
        assert!(result.is_err_and(|error| error.is_timeout()), "{answers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_that_sends_a_write_on_and_meets_the_first_attempt_leaves_it_unknown() {
    let send_on = FallbackConfig::default().function(async |_, _| Ok(status(409)?));
    let pipeline = PipelineConfig::default().fallback(send_on).build().unwrap();
    for (answers, expected) in [(&[HANGS], 504), (&[503], 502), (&[UNSENT], 409), (&[429], 409)] {
        assert_eq!(outcome(&pipeline, script(answers), pay()).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn no_client_error_wins_the_race_against_a_write_that_is_still_running() {
    // Many servers say "that exists already" with one of these.
    for refusal in [400, 403, 404, 405, 422] {
        for (pipeline, seconds) in [(Pipeline::standard(), 11), (Pipeline::hedged(), 9)] {
            let (server, create) = (server(seconds, refusal, refusal), with(Method::PUT, "accept"));
            assert_eq!(outcome(&pipeline, server, create).await, 201, "{refusal}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_grpc_write_whose_own_effect_fails_its_precondition_is_not_reported_as_refused() {
    for code in [6, 9, 10] {
        let seen = Seen::new();
        let server = Boxed::new(service_fn(move |_| {
            let code = if seen.push(()) == 1 { 14 } else { code };
            let response = Response::builder().header("content-type", "application/grpc");
            std::future::ready(Ok(response
                .header("grpc-status", code)
                .body(Body::empty())
                .unwrap()))
        }));
        let response = Pipeline::standard().layer(server).oneshot(pay()).await.unwrap();
        assert_eq!(response.headers()["grpc-status"], "14", "{code}");
    }
}
