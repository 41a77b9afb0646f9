use http::{Request, Response};
use seawall::{Body, BoxError};
use tokio::time::Instant;

use crate::support::*;

const GRPC: (&str, &str) = ("content-type", "application/grpc");

/// What a hung upstream is told in `header` at each attempt, and how many milliseconds the call takes.
async fn told(
    settings: &str,
    headers: &[(&str, &str)],
    header: &'static str,
) -> (Vec<String>, u128) {
    let seen = Seen::new();
    let record = seen.clone();
    let upstream = move |request: Request<Body>| {
        record.push(request.headers().get(header).map_or("", |it| it.to_str().unwrap()).to_owned());
        std::future::pending::<Result<Response<Body>, BoxError>>()
    };
    let request = headers
        .iter()
        .fold(Request::get("/"), |request, (name, value)| request.header(*name, *value));
    let start = Instant::now();
    let answer = send(&pipeline(settings), request.body(Body::empty()).unwrap(), upstream).await;
    assert!(answer.unwrap_err().is_timeout());
    (seen.take(), start.elapsed().as_millis())
}

#[tokio::test(start_paused = true)]
async fn each_attempt_advertises_what_it_really_has() {
    let quiet =
        "timeout = '500ms'\nattempt_timeout = '200ms'\nretry = { retries = 9, delay = '0s' }";
    let sending = format!("{quiet}\ndeadline = {{}}");
    assert_eq!(told(&sending, &[], "x-timeout-ms").await.0, ["200", "200", "100"]);
    assert_eq!(told(&sending, &[GRPC], "grpc-timeout").await.0, ["200m", "200m", "100m"]);
    assert_eq!(
        told(&sending, &[GRPC, ("grpc-timeout", "150000u")], "grpc-timeout").await.0,
        ["150m", "150m", "100m"]
    );
    assert_eq!(told(quiet, &[], "x-timeout-ms").await.0, ["", "", ""]);
    assert_eq!(told("timeout = '2d'\ndeadline = {}", &[GRPC], "grpc-timeout").await.0, ["172800S"]);
}

#[tokio::test(start_paused = true)]
async fn a_callers_deadline_only_ever_shortens_the_call() {
    let accepting = "timeout = '1s'\ndeadline = { accept = true, header = 'x-left' }";
    for (given, expected) in
        [("300", 300), ("5000", 1000), ("soon", 1000), ("-1", 1000), (&u64::MAX.to_string(), 1000)]
    {
        assert_eq!(
            told(accepting, &[("x-left", given)], "x-left").await,
            (vec![expected.to_string()], expected)
        );
    }
    for (given, expected) in [("300m", 300), ("99999999H", 1000), ("3", 1000), ("m", 1000)] {
        assert_eq!(told(accepting, &[GRPC, ("grpc-timeout", given)], "x-left").await.1, expected);
    }
    assert_eq!(told(accepting, &[("x-left", "0")], "x-left").await, (vec![], 0));
    assert_eq!(
        told("timeout = '1s'\ndeadline = {}", &[("x-timeout-ms", "300")], "x-left").await.1,
        1000
    );
}
