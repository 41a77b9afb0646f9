//! What an operator can tell from the log.

use std::{io, sync::Arc};

use http::{Method, Request};
use http_body_util::BodyExt;
use seawall::{Body, EndpointsConfig, Error, FallbackConfig, Pipeline};
use tokio::{sync::Semaphore, time::sleep};
use tonic::Status;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

const URL: &str = "https://ann:hunter2@Stock.test:8443/hunter2?key=hunter2";
const ORIGIN: &str = r#"origin="https://stock.test:8443""#;

/// The lines of events, without those of spans.
fn events(logs: &Seen<String>) -> Vec<String> {
    let lines = logs.take();
    assert!(!lines.concat().contains("hunter2"), "{lines:#?}");
    lines.into_iter().filter(|line| !line.contains("seawall::attempt")).collect()
}

#[track_caller]
fn assert_one(logs: &Seen<String>, parts: &[&str]) {
    let lines = events(logs);
    assert!(lines.len() == 1 && parts.iter().all(|it| lines[0].contains(it)), "{lines:#?}");
}

#[tokio::test(start_paused = true)]
async fn every_event_about_an_upstream_names_its_origin() {
    let (logs, _guard) = logs();
    for (settings, code, delay, event) in [
        ("retry = {}", 503, 0, "retry"),
        ("retry = {}", 503, 0, "gave_up"),
        ("hedge.delay = '1s'", 200, 2, "hedge"),
        ("timeout = '1s'", 200, 2, "timeout"),
        ("attempt_timeout = '1s'", 200, 2, "timeout"),
        ("circuit_breaker = { key = 'origin', consecutive_failures = 1 }", 503, 0, "circuit"),
        ("circuit_breaker.consecutive_failures = 1", 503, 0, "refused"),
        ("bulkhead = { limit = 1, key = 'header:x-tenant' }", 200, 9, "refused"),
        ("rate_limit.rate = 1", 200, 0, "refused"),
        ("throttle = {}", 429, 0, "slowed_down"),
        ("fallback = {}", 503, 0, "fallback"),
        ("max_response_size = 1", 200, 0, "refused"),
    ] {
        let heard = Seen::new();
        let record = heard.clone();
        let registry = builder().on_event(move |it| {
            record.push((it.kind.labels().0, it.origin.map(str::to_owned)));
        });
        let config = format!("[pipelines.p]\n{settings}").parse().unwrap();
        let pipeline = registry.build(&config).unwrap().get("p").unwrap();
        for _ in 0..2 {
            let upstream = move |_| async move {
                sleep(secs(delay)).await;
                Ok(status(code)?.map(|_| Body::from("text")))
            };
            let request = || Request::get(URL).header("x-tenant", "hunter2").body(Body::empty());
            let calls = (0..10).map(|_| send(&pipeline, request().unwrap(), upstream));
            futures_util::future::join_all(calls).await;
        }

        let mut lines = events(&logs);
        lines.retain(|line| line.contains(&format!("event={event:?}")));
        assert!(
            !lines.is_empty() && lines.iter().all(|it| it.contains(ORIGIN)),
            "{settings}: {:?}",
            lines.first()
        );
        assert!(
            heard.take().contains(&(event, Some("https://stock.test:8443".into()))),
            "{settings}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_a_limit_names_its_origin() {
    let (logs, _guard) = logs();
    let pipeline = pipeline("bulkhead.key = 'origin'");
    // The upstream gets 100 calls a second, and can answer 40.
    let workers = Arc::new(Semaphore::new(8));
    for _ in 0..1000 {
        let workers = workers.clone();
        tokio::spawn(send(&pipeline, get(URL), move |_| {
            let worker = workers.clone().acquire_owned();
            async {
                let _worker = worker.await;
                sleep(millis(200)).await;
                status(200)
            }
        }));
        sleep(millis(10)).await;
    }
    let line = events(&logs).into_iter().find(|line| line.contains("limit changed")).unwrap();
    assert!(line.contains(ORIGIN), "{line}");
}

#[tokio::test(start_paused = true)]
async fn no_key_and_nothing_that_a_remote_caller_chose_passes_for_an_origin() {
    let (logs, _guard) = logs();
    let long = format!("http://{}hunter2/", "a".repeat(300));
    for (key, url, is_inbound) in [
        ("origin", "http://hunter2.test/", true),
        ("origin", "http://ann:hunter2/x@a.test/", false),
        ("origin", &long, false),
        ("header:x-tenant", "/", false),
    ] {
        let breaker = format!("circuit_breaker = {{ key = '{key}', consecutive_failures = 1 }}");
        let pipeline = pipeline(&format!("retry = {{}}\n{breaker}"));
        let request = Request::get(url).header("x-tenant", "http://hunter2.test");
        let (request, upstream) = (request.body(Body::empty()).unwrap(), async |_| status(503));
        if is_inbound {
            pipeline.respond().layer(service_fn(upstream)).oneshot(request).await.unwrap();
        } else {
            send(&pipeline, request, upstream).await.unwrap();
        }
        let shown = logs.take().into_iter().filter(|line| !line.contains("seawall::attempt"));
        let shown = format!("{} {:?}", String::from_iter(shown), pipeline.snapshot());
        assert!(shown.contains("circuit changed") && !shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_has_one_line_with_its_cause() {
    let (logs, _guard) = logs();
    for settings in ["", "extends = 'standard'", "extends = 'hedged'"] {
        let pipeline = pipeline(settings);
        let post = || Request::builder().method(Method::POST).uri(URL).body(Body::empty()).unwrap();

        send(&pipeline, post(), async |_| status(503)).await.unwrap();
        assert_one(&logs, &["WARN", ORIGIN, "cause=503 Service Unavailable"]);

        let odd = async |_| Err(io::Error::other(format!("no route to {URL}")).into());
        // A handler's `?` makes a status of the error, which must not be logged again.
        let _ = Status::from(send(&pipeline, post(), odd).await.unwrap_err());
        assert_one(&logs, &["WARN", ORIGIN, "caused by: no route to https://Stock.test:8443"]);

        let body = send(&pipeline, post(), async |_| cut_download()).await.unwrap().into_body();
        let _ = Status::from(Error::new(io::Error::other(body.collect().await.unwrap_err())));
        assert_one(&logs, &["WARN", ORIGIN, "body broke", "the line was cut"]);

        for code in [200, 404] {
            send(&pipeline, post(), move |_| async move { status(code) }).await.unwrap();
        }
        assert_eq!(events(&logs), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_a_fallback_and_a_call_that_is_not_http_add_no_second_line() {
    let (logs, _guard) = logs();
    let _ = Status::from(call(&pipeline("timeout = '1s'"), 200, secs(2)).await.unwrap_err());
    assert_one(&logs, &["timed out"]);

    let pipeline = Pipeline::builder().fallback(FallbackConfig::default()).build().unwrap();
    send(&pipeline, get(URL), async |_| status(503)).await.unwrap();
    assert_one(&logs, &["falling back", "cause=503"]);

    let full = async || Err::<(), _>(io::Error::other("disk full"));
    Pipeline::server().run(full).await.unwrap_err();
    assert_one(&logs, &["call failed", "disk full"]);
}

#[tokio::test(start_paused = true)]
async fn a_download_that_cannot_be_resumed_says_where_and_why() {
    let (logs, _guard) = logs();
    let upstream = async |_| if seawall::attempt() == 1 { cut_download() } else { status(503) };
    let response = send(&pipeline("retry.retries = 1"), get(URL), upstream).await.unwrap();
    response.into_body().collect().await.unwrap_err();
    let lines = events(&logs);
    assert!(
        lines.iter().all(|line| line.contains(ORIGIN) && line.contains("cause=")),
        "{lines:#?}"
    );
    for part in ["resuming", r#"reason="exhausted" cause=503"#, "body broke"] {
        assert!(lines.concat().contains(part), "{lines:#?}");
    }
}

#[tokio::test]
async fn a_handlers_own_error_is_logged_and_shown_with_its_cause() {
    let (logs, _guard) = logs();
    let mismatch = || Error::new(serde_json::from_str::<u32>(r#""hunter2""#).unwrap_err());
    let cause = r#"invalid type: string "***", expected u32 at line 1 column 9"#;
    assert!(format!("{:?}", mismatch()).contains(cause), "{:?}", mismatch());

    let _ = Status::from(mismatch());
    assert_one(&logs, &["WARN", cause]);

    let handler = service_fn(move |_| std::future::ready(Answer::Err(mismatch())));
    Pipeline::server().respond().layer(handler).oneshot(get("/")).await.unwrap();
    assert_one(&logs, &["WARN", cause]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_among_endpoints_names_the_endpoint() {
    let (logs, _guard) = logs();
    let pipeline = pipeline("retry = {}\nendpoints = ['http://10.0.0.1', 'http://10.0.0.2']");
    send(&pipeline, get("http://stock/"), async |_| status(503)).await.unwrap();
    let lines = events(&logs);
    assert!(lines.concat().contains("no further attempt"), "{lines:#?}");
    assert!(lines.iter().all(|line| line.contains(r#"origin="http://10.0.0."#)), "{lines:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_timeout_a_broken_body_and_an_outage_name_the_endpoint_and_the_cause() {
    const ENDPOINT: &str = r#"origin="http://10.0.0.1""#;
    let (logs, _guard) = logs();
    let with = |settings| pipeline(&format!("{settings}\nendpoints = ['http://10.0.0.1']"));
    let post = || Request::builder().method(Method::POST).uri(URL).body(Body::empty()).unwrap();
    for settings in ["timeout = '1s'", "extends = 'standard'", "extends = 'hedged'"] {
        send(&with(settings), post(), |_| std::future::pending()).await.unwrap_err();
        assert_one(&logs, &["timed out", ENDPOINT]);

        let silence = || futures_util::stream::pending::<io::Result<http_body::Frame<&[u8]>>>();
        let stall = move |_| async move {
            Ok(status(200)?.map(|_| Body::new(http_body_util::StreamBody::new(silence()))))
        };
        send(&with(settings), post(), stall).await.unwrap().collect().await.unwrap_err();
        assert_one(&logs, &["timed out", "stall", ENDPOINT]);

        let cut = |_| std::future::ready(cut_download());
        send(&with(settings), post(), cut).await.unwrap().collect().await.unwrap_err();
        assert_one(&logs, &["body broke", "the line was cut", ENDPOINT]);

        // A read is resumed, or if it is small, sent again.
        let small = |_| async {
            let reset = Error::new(io::Error::from(io::ErrorKind::ConnectionReset));
            Ok(status(200)?.map(|_| Body::failing(reset)))
        };
        let calls = [send(&with(settings), get(URL), cut), send(&with(settings), get(URL), small)];
        for call in calls {
            assert!(async { call.await?.collect().await }.await.is_err());
            let lines = events(&logs);
            assert!(
                !lines.is_empty() && lines.iter().all(|it| it.contains(ENDPOINT)),
                "{lines:#?}"
            );
        }
    }
    let pipeline = with("");
    for _ in 0..4 {
        call(&pipeline, 503, secs(0)).await.unwrap();
    }
    let line = events(&logs).into_iter().find(|line| line.contains("endpoint is down")).unwrap();
    assert!(line.contains(ENDPOINT) && line.contains("cause=503"), "{line}");
}

#[tokio::test(start_paused = true)]
async fn a_handlers_timeout_names_the_upstream_that_it_was_waiting_for() {
    let (logs, _guard) = logs();
    for (settings, origin) in [
        ("", ORIGIN),
        ("extends = 'standard'", ORIGIN),
        ("extends = 'standard'\nendpoints = ['http://10.0.0.1']", r#"origin="http://10.0.0.1""#),
    ] {
        let client = pipeline(settings);
        let handler = move |_| {
            let client = client.clone();
            async move {
                send(&client, get("http://prompt.test/"), async |_| status(200)).await?;
                let post = Request::post(URL).body(Body::empty())?;
                Ok(send(&client, post, |_| std::future::pending()).await?)
            }
        };
        send(&pipeline("timeout = '1s'"), get("/"), handler).await.unwrap_err();
        assert_one(&logs, &["timed out", "after=1s", origin]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handlers_timeout_names_the_upstream_whose_body_it_was_reading() {
    let (logs, _guard) = logs();
    let handler = async |_| {
        let silence = || futures_util::stream::pending::<io::Result<http_body::Frame<&[u8]>>>();
        let stall = move |_| async move {
            Ok(status(200)?.map(|_| Body::new(http_body_util::StreamBody::new(silence()))))
        };
        send(&Pipeline::standard(), get(URL), stall).await?.collect().await?;
        status(200)
    };
    send(&pipeline("timeout = '1s'"), get("/"), handler).await.unwrap_err();
    assert_one(&logs, &["timed out", "after=1s", ORIGIN]);
}

#[tokio::test(start_paused = true)]
async fn a_handlers_timeout_does_not_name_an_upstream_that_it_had_given_up_on() {
    let (logs, _guard) = logs();
    let handler = async |_| {
        let client = pipeline("timeout = '1s'\nendpoints = ['http://10.0.0.1']");
        send(&client, get(URL), |_| std::future::pending()).await.unwrap_err();
        std::future::pending().await
    };
    send(&pipeline("timeout = '2s'"), get("/"), handler).await.unwrap_err();
    let line = events(&logs).into_iter().find(|line| line.contains("after=2s")).unwrap();
    assert!(!line.contains("origin"), "{line}");
}

#[tokio::test(start_paused = true)]
async fn an_authority_that_came_through_an_axum_router_is_shown_nowhere() {
    let (logs, _guard) = logs();
    let pipeline = pipeline("circuit_breaker = { key = 'origin', consecutive_failures = 1 }");
    let mut request = get("http://hunter2.router.test/");
    let received = axum::extract::OriginalUri(request.uri().clone());
    request.extensions_mut().insert(received);
    send(&pipeline, request, async |_| status(503)).await.unwrap();
    let shown = format!("{} {:?}", logs.take().concat(), pipeline.snapshot());
    assert!(shown.contains("circuit changed") && !shown.contains("hunter2"), "{shown}");
}

#[tokio::test(start_paused = true)]
async fn a_line_makes_up_no_port_and_no_name_for_a_status() {
    let (logs, _guard) = logs();
    send(&pipeline(""), get("library://client-1/"), async |_| status(529)).await.unwrap();
    let shown = logs.take().concat();
    assert!(shown.contains("server.address") && !shown.contains("server.port"), "{shown}");
    assert!(shown.contains("cause=529") && !shown.contains("unknown"), "{shown}");
}

#[test]
fn an_endpoints_base_path_is_not_in_debug_output() {
    let endpoints = EndpointsConfig::ordered(["https://a.test/v3/hunter2"]);
    let shown = format!("{:?}", Pipeline::builder().endpoints(endpoints).build().unwrap());
    assert!(shown.contains("a.test") && !shown.contains("hunter2"), "{shown}");
}
