use http_body_util::BodyExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use seawall::PipelineConfig;
use serde_json::json;

use crate::support::*;

const BREAKER: &str = "circuit_breaker = { key = 'origin', consecutive_failures = 1 }";

#[tokio::test(start_paused = true)]
async fn circuits_are_listed_with_their_origin_and_state() {
    let pipeline = pipeline(BREAKER);
    send(&pipeline, get("http://me:pw@B.test:80/a?b"), async |_| status(503)).await.unwrap();
    send(&pipeline, get("https://a.test:8443/"), async |_| status(200)).await.unwrap();
    pipeline.circuit_breaker().unwrap().handle().isolate_key("http://c.test/x");
    let expected = json!([
        { "origin": "http://b.test", "state": "open" },
        { "origin": "http://c.test", "state": "isolated" },
        { "origin": "https://a.test:8443", "state": "closed" },
    ]);
    assert_eq!(json!(pipeline.snapshot())["circuits"], expected);
}

#[tokio::test(start_paused = true)]
async fn a_router_reports_every_pipeline_that_it_routes_to() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let pipelines = ["a", "b", "unrouted"].map(|name| format!("pipelines.{name}.{BREAKER}\n"));
    let routes = "routes = { '/a' = 'a', '/b' = 'b', '/b2' = 'b' }";
    let registry = registry(&(pipelines.concat() + routes));
    let router = registry.router();
    for (pipeline, path) in
        [(&router, "a"), (&router, "b"), (&registry.get("unrouted").unwrap(), "")]
    {
        send(pipeline, get(&format!("http://x.test/{path}")), async |_| status(503)).await.unwrap();
    }

    let snapshot = router.snapshot();
    assert_eq!((snapshot.circuit_breaker.unwrap().open, snapshot.circuits.unwrap().len()), (2, 2));
    router.record_gauges();
    let text = recorder.handle().render();
    for (name, open) in [("a", 1), ("b", 1), ("standard", 0)] {
        assert!(
            text.contains(&format!("seawall_circuits_open{{pipeline={name:?}}} {open}")),
            "{text}"
        );
    }
}

#[test]
fn a_router_reports_the_longest_hedge_delay_as_a_pipeline_does() {
    let pipelines = "pipelines = { a.hedge.delay = '1s', b.hedge.delay = '2s' }";
    let registry = registry(&format!("{pipelines}\nroutes = {{ '/a' = 'a', '/b' = 'b' }}"));
    assert_eq!(registry.router().snapshot().hedge.unwrap().delay, secs(2));
}

#[tokio::test(start_paused = true)]
async fn an_edited_preset_keeps_its_name_until_it_is_given_another() {
    for (config, name) in [
        (PipelineConfig::standard(), "standard"),
        (PipelineConfig::hedged(), "hedged"),
        (PipelineConfig::api(), "api"),
        (PipelineConfig::server(), "server"),
        (PipelineConfig::api().name("models"), "models"),
    ] {
        let pipeline = config.timeout(secs(1)).build().unwrap();
        assert_eq!(call(&pipeline, 200, secs(2)).await.unwrap_err().pipeline(), Some(name));
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_counts_as_a_failure_and_one_that_is_left_unread_does_not() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let pipeline = PipelineConfig::server().with_metrics().build().unwrap();
    let download = async || send(&pipeline, get("/"), async |_| cut_download()).await.unwrap();
    download().await.into_body().collect().await.unwrap_err();
    drop(download().await);
    let text = recorder.handle().render();
    for outcome in ["broken_body", "2xx"] {
        let line = format!(r#"seawall_calls_total{{pipeline="server",outcome="{outcome}"}} 1"#);
        assert!(text.contains(&line), "{text}");
    }
}
