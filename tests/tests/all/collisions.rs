//! A resend that meets its own earlier attempt does not turn "unknown" into a refusal.

use http::{Method, Request, Response};
use seawall::{Body, Error, FallbackConfig, Pipeline, PipelineConfig};
use tokio::time::{Instant, sleep, sleep_until};
use tower::{Layer, service_fn};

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
        let pay = || with(Method::POST, "idempotency-key");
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
