use std::collections::BTreeSet;

use http::Request;
use metrics_exporter_prometheus::PrometheusBuilder;
use seawall::{Body, BoxError};
use tracing::Instrument;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_attempt_has_a_span_under_the_callers() {
    let (logs, _guard) = logs();
    let upstream = |_| async {
        match seawall::attempt() {
            1 => status(503),
            2 => std::future::pending().await,
            _ => status(200),
        }
    };
    let pipeline = pipeline("retry = {}\nattempt_timeout = '1s'");
    let call = send(&pipeline, get("https://example.com/a"), upstream);
    call.instrument(tracing::info_span!("caller")).await.unwrap();

    let spans: Vec<_> =
        logs.take().into_iter().filter(|line| line.contains("caller:attempt{")).collect();
    let expected = [
        r#"http.response.status_code=503 error.type="503" otel.status_code="ERROR""#,
        r#"http.request.resend_count=1 server.address="example.com" server.port=443 url.scheme="https" error.type="timeout""#,
        r#"resend_count=2 server.address="example.com" server.port=443 url.scheme="https" http.response.status_code=200}"#,
    ];
    assert_eq!(spans.len(), 3, "{spans:#?}");
    for (span, expected) in spans.iter().zip(expected) {
        assert!(span.contains(expected) && span.contains(r#"http.request.method="GET""#), "{span}");
    }
}

const EVERYTHING: &str = "[pipelines.p]\ncache = { key = 'header:x-tenant' }\ntimeout = '9s'\nretry = { retries = 1, budget = false }
    circuit_breaker = { key = 'header:x-tenant', consecutive_failures = 3, open_for = '1h' }\nbulkhead = { key = 'origin' }";

fn marked(marker: &str) -> Request<Body> {
    let request = Request::get(format!(
        "http://me:{marker}@h{}.example.com/{marker}?q={marker}",
        marker.len()
    ));
    let headers = ["authorization", "cookie", "x-tenant"];
    headers
        .iter()
        .fold(request, |request, name| request.header(*name, marker))
        .body(Body::empty())
        .unwrap()
}

async fn fail_quoting(request: Request<Body>) -> Result<http::Response<Body>, BoxError> {
    Err(std::io::Error::new(std::io::ErrorKind::ConnectionReset, request.uri().to_string()).into())
}

#[tokio::test(start_paused = true)]
async fn no_secret_reaches_logs_spans_metrics_snapshots_or_errors() {
    let (logs, _guard) = logs();
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let record = logs.clone();
    let builder = builder().edit("p", move |config| {
        let record = record.clone();
        config.with_metrics().after(move |call| _ = record.push(format!("{call:?}")))
    });
    let redis = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = redis.local_addr().unwrap();
    let text = format!("redis.url = 'redis://:hunter2@{address}'\n{EVERYTHING}");
    let config = text.parse().unwrap();
    let registry = builder.build(&config).unwrap();
    let pipeline = registry.get("p").unwrap();
    for _ in 0..3 {
        let error = send(&pipeline, marked("hunter2"), fail_quoting).await.unwrap_err();
        logs.push(format!("{error} {error:?}"));
    }
    logs.push(format!("{config:?} {registry:?} {pipeline:?} {}", recorder.handle().render()));
    logs.push(serde_json::to_string(&registry.snapshot()).unwrap());
    let all = logs.take().concat();
    assert!(
        all.contains("circuit_open") && all.contains("retrying") && !all.contains("hunter2"),
        "{all}"
    );
}

#[tokio::test(start_paused = true)]
async fn traffic_adds_no_series_and_a_reload_resets_none() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let config = EVERYTHING.parse().unwrap();
    let registry = builder().edit_all(|config| config.with_metrics()).build(&config).unwrap();
    let pipeline = registry.get("p").unwrap();
    let series = || -> BTreeSet<_> {
        pipeline.record_gauges();
        let text = recorder.handle().render();
        text.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned())).collect()
    };
    let call = async |index: u32| {
        let mut request = marked(&index.to_string());
        *request.uri_mut() = format!("http://h{index}.example.com/{index}").parse().unwrap();
        send(&pipeline, request, fail_quoting).await.unwrap_err();
    };

    call(0).await;
    let after_one = series();
    registry.apply(&config).unwrap();
    for index in 1..10_000 {
        call(index).await;
    }
    assert_eq!(series(), after_one);
    let text = recorder.handle().render();
    for line in [
        r#"seawall_calls_total{pipeline="p",outcome="inner"} 10000"#,
        r#"seawall_call_duration_seconds_count{pipeline="p"} 10000"#,
        r#"seawall_events_total{pipeline="p",layer="retry",event="retry",detail=""} 10000"#,
        r#"seawall_bulkhead_running{pipeline="p"} 0"#,
    ] {
        assert!(text.contains(line), "{line} in {text}");
    }
}
