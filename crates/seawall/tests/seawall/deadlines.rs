use http::{Request, Response};
use seawall::{Body, BoxError};
use tokio::time::{Instant, sleep};
use tonic::Code;
use tower::{ServiceExt, service_fn};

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
    assert_eq!(told(quiet, &[], "x-timeout-ms").await.0, ["", "", ""]);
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

#[tokio::test(start_paused = true)]
async fn only_a_time_that_bounds_the_whole_call_is_sent_as_grpc_timeout() {
    let sent = async |total: &str, headers: &[_]| {
        let rest =
            "attempt_timeout = '200ms'\nretry = { retries = 2, delay = '0s' }\ndeadline = {}";
        told(&format!("timeout = {total}\n{rest}"), headers, "grpc-timeout").await.0
    };
    assert_eq!(sent("'500ms'", &[GRPC]).await, ["", "", ""]);
    let whole = "{ duration = '500ms', body = 'whole' }";
    assert_eq!(sent(whole, &[GRPC]).await, ["500m", "300m", "100m"]);
    assert_eq!(sent(whole, &[GRPC, ("grpc-timeout", "150000u")]).await, ["150m", "150m", "100m"]);
    assert_eq!(sent("{ duration = '2d', body = 'whole' }", &[GRPC]).await, ["172800S"; 3]);
}

#[tokio::test(start_paused = true)]
async fn an_accepted_grpc_deadline_reaches_the_handlers_own_calls() {
    let seen = Seen::new();
    let record = seen.clone();
    let handler = move |_| {
        let record = record.clone();
        async move {
            sleep(millis(100)).await;
            record.push(told("timeout = '1s'\ndeadline = {}", &[GRPC], "grpc-timeout").await.0);
            status(200)
        }
    };
    let request = Request::post("/").header(GRPC.0, GRPC.1).header("grpc-timeout", "5S");
    let server = pipeline("extends = 'server'\ndeadline = { accept = true }");
    send(&server, request.body(Body::empty()).unwrap(), handler).await.unwrap();
    assert_eq!(seen.take(), [["4900m"]]);
}

/// A client's gRPC call with this `grpc-timeout`, to a server that takes `delay` to answer with
/// `headers`. Gives the code, the milliseconds taken, and what each attempt was told.
async fn grpc_call(
    timeout: &str,
    delay: u64,
    headers: &'static [(&str, &str)],
) -> (Code, u128, Vec<String>) {
    let seen = Seen::new();
    let record = seen.clone();
    let server = service_fn(move |request: Request<tonic::body::Body>| {
        let told = ["grpc-timeout", "grpc-previous-rpc-attempts"]
            .map(|name| request.headers().get(name).map_or("-", |it| it.to_str().unwrap()));
        record.push(told.join(" "));
        async move {
            sleep(millis(delay)).await;
            let add =
                |response: http::response::Builder, &(name, value)| response.header(name, value);
            headers.iter().chain([&GRPC]).fold(Response::builder(), add).body(Body::empty())
        }
    });
    let retry = "retry = { assume_idempotent = true, delay = '50ms', jitter = false }";
    let channel = pipeline(&format!("extends = 'standard'\n{retry}")).grpc(server);
    let request = Request::post("/a.B/C").header(GRPC.0, GRPC.1).header("grpc-timeout", timeout);
    let start = Instant::now();
    let code = match channel.oneshot(request.body(Default::default()).unwrap()).await {
        Ok(response) => Code::from_bytes(response.headers()["grpc-status"].as_bytes()),
        Err(status) => status.code(),
    };
    (code, start.elapsed().as_millis(), seen.take())
}

const UNAVAILABLE: (&str, &str) = ("grpc-status", "14");

#[tokio::test(start_paused = true)]
async fn a_clients_grpc_timeout_is_one_deadline_for_all_attempts() {
    let (code, taken, told) = grpc_call("500m", 150, &[UNAVAILABLE]).await;
    assert_eq!((code, taken), (Code::DeadlineExceeded, 500));
    assert_eq!(told, ["500m -", "300m 1", "50m 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_clients_grpc_timeout_beats_the_presets_shorter_ones() {
    let (code, taken, told) = grpc_call("120S", 45_000, &[("grpc-status", "0")]).await;
    assert_eq!((code, taken, told.len()), (Code::Ok, 45_000, 1));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_cancels_at_the_deadline_is_deadline_exceeded() {
    assert_eq!(grpc_call("500m", 500, &[("grpc-status", "1")]).await.0, Code::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn pushback_replaces_the_backoff_or_ends_the_retries() {
    const PUSHBACK: &str = "grpc-retry-pushback-ms";
    let cases: [(&[_], _); 5] = [
        (&[UNAVAILABLE, (PUSHBACK, "10")], (30, 4)),
        (&[UNAVAILABLE, (PUSHBACK, "700")], (2100, 4)),
        (&[UNAVAILABLE, (PUSHBACK, "-1")], (0, 1)),
        (&[UNAVAILABLE, (PUSHBACK, "soon")], (0, 1)),
        (&[("grpc-status", "5"), (PUSHBACK, "10")], (0, 1)),
    ];
    for (headers, expected) in cases {
        let (_, taken, told) = grpc_call("9S", 0, headers).await;
        assert_eq!((taken, told.len()), expected, "{headers:?}");
    }
}
