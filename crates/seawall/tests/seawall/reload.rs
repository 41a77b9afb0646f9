use std::{fs, path::Path};

use http::Response;
use seawall::{Body, ErrorKind, Registry, Report, Source};
use tokio::time::{advance, sleep};
use tower::{Layer, service_fn};

use crate::support::*;

fn apply(registry: &Registry, text: &str) {
    registry.apply(&text.parse().unwrap()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn services_made_earlier_follow_new_settings_and_routes() {
    let registry = registry("pipelines.p.timeout = '9s'");
    let slow = service_fn(|_| async {
        sleep(secs(2)).await;
        status(200)
    });
    let services = [registry.get("p").unwrap().layer(slow), registry.router().layer(slow)];
    for service in services.clone() {
        assert!(service.oneshot(get("/")).await.is_ok());
    }
    apply(&registry, "pipelines.p.timeout = '1s'\nroutes.'/' = 'p'");
    drop(registry);
    for service in services {
        assert!(service.oneshot(get("/")).await.unwrap_err().is_timeout());
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_that_is_removed_keeps_its_settings_until_its_name_returns() {
    let registry = registry("pipelines.p.timeout = '1s'");
    let pipeline = registry.get("p").unwrap();
    apply(&registry, "[pipelines]");
    assert!(registry.get("p").is_err() && call(&pipeline, 200, secs(2)).await.is_err());
    apply(&registry, "pipelines.p.timeout = '3s'");
    assert!(call(&pipeline, 200, secs(2)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_circuit_keeps_its_count_its_break_and_its_listeners() {
    let text = |failures| {
        format!(
            "pipelines.p.circuit_breaker = {{ consecutive_failures = {failures}, open_for = '30s' }}"
        )
    };
    let events = Seen::new();
    let record = events.clone();
    let builder = builder().on_event(move |event| _ = record.push(event.kind.labels().0));
    let registry = builder.build(&text(5).parse().unwrap()).unwrap();
    let pipeline = registry.get("p").unwrap();

    call(&pipeline, 500, secs(0)).await.unwrap();
    apply(&registry, &text(2));
    call(&pipeline, 500, secs(0)).await.unwrap();
    advance(secs(10)).await;
    apply(&registry, &text(9));
    assert_eq!(call(&pipeline, 200, secs(0)).await.unwrap_err().retry_after(), Some(secs(20)));
    assert_eq!(events.take(), ["reloaded", "circuit", "reloaded", "refused"]);
}

#[tokio::test(start_paused = true)]
async fn spent_tokens_cached_entries_and_functions_carry_over() {
    let text = "[pipelines.p]\ncache = { ttl = '1h' }\nretry = { retries = 2, budget = { tokens = 10, per_success = 0, per_second = 0 } }";
    let builder = builder().edit("p", |config| {
        config.edit_fallback(|it| it.function(|_, _| async { Ok(Response::new(Body::empty())) }))
    });
    let registry = builder.build(&text.parse().unwrap()).unwrap();
    let pipeline = registry.get("p").unwrap();
    let source = async |path, code| {
        let response = send(&pipeline, get(path), move |_| async move { status(code) }).await;
        Report::of(response.unwrap().extensions()).source
    };
    assert_eq!(
        [source("/a", 200).await, source("/b", 503).await],
        [Source::Upstream, Source::Fallback]
    );
    let left = pipeline.snapshot().retry_tokens.filter(|tokens| *tokens < 10).unwrap();
    apply(&registry, &text.replace("1h", "2h"));
    assert_eq!(pipeline.snapshot().retry_tokens, Some(left));
    assert_eq!(
        [source("/a", 200).await, source("/b", 503).await],
        [Source::Cache, Source::Fallback]
    );
}

#[tokio::test(start_paused = true)]
async fn a_lowered_bulkhead_lets_calls_finish_and_admits_nobody_until_it_has_room() {
    let text = |limit| format!("pipelines.p.bulkhead = {{ limit = {limit}, queue = 0 }}");
    let registry = registry(&text(10));
    let pipeline = registry.get("p").unwrap();
    let spawn = |(pipeline, seconds)| {
        tokio::spawn(async move { call(&pipeline, 200, secs(seconds)).await })
    };
    let running: Vec<_> = std::iter::repeat(pipeline.clone()).zip(1..=8).map(spawn).collect();
    sleep(millis(500)).await;
    apply(&registry, &text(2));
    sleep(secs(6)).await;
    assert_eq!(call(&pipeline, 200, secs(0)).await.unwrap_err().kind(), ErrorKind::BulkheadFull);
    sleep(secs(1)).await;
    assert!(call(&pipeline, 200, secs(0)).await.is_ok());
    for call in running {
        assert!(call.await.unwrap().is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_lowered_rate_keeps_refilling() {
    let registry = registry("pipelines.p.rate_limit.rate = 5");
    let pipeline = registry.get("p").unwrap();
    let admitted = async || {
        let mut count = 0;
        for _ in 0..10 {
            count += u32::from(call(&pipeline, 200, secs(0)).await.is_ok());
        }
        count
    };
    assert_eq!(admitted().await, 5);
    apply(&registry, "pipelines.p.rate_limit.rate = 2");
    assert_eq!(admitted().await, 0);
    for _ in 0..3 {
        advance(secs(1)).await;
        assert_eq!(admitted().await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn bad_settings_are_refused_whole() {
    let registry = registry("pipelines.a.bulkhead.limit = 10");
    for mistake in ["pipelines.z.timeout = 5", "routes.'/' = 'missing'", "redis.url = 'nowhere'"] {
        assert!(
            registry
                .apply(&format!("pipelines.a.bulkhead.limit = 1\n{mistake}").parse().unwrap())
                .is_err()
        );
        assert_eq!(registry.snapshot().pipelines["a"].bulkhead.unwrap().limit, 10);
    }
}

fn limit(limit: usize) -> String {
    format!("pipelines.p.bulkhead.limit = {limit}")
}

/// Watches `path`, and gives a function that tells the limit and the events a second later.
fn watch(path: &Path) -> impl AsyncFn() -> (usize, Vec<&'static str>) + use<> {
    let events = Seen::new();
    let record = events.clone();
    let builder = builder().on_event(move |event| _ = record.push(event.kind.labels().0));
    let pipeline = builder.load(path).unwrap().watched().get("p").unwrap();
    async move || {
        sleep(secs(1)).await;
        (pipeline.snapshot().bulkhead.unwrap().limit, events.take())
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_file_is_reported_once_and_the_next_good_one_loads() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, limit(1)).unwrap();
    let later = watch(file.path());
    assert_eq!(later().await, (1, vec![]));
    for bad in ["[[", "", &limit(0)] {
        fs::write(&file, bad).unwrap();
        assert_eq!(later().await, (1, vec!["reload_failed"]));
    }
    fs::remove_file(&file).unwrap();
    assert_eq!(later().await, (1, vec!["reload_failed"]));
    fs::write(&file, limit(2)).unwrap();
    assert_eq!(later().await, (2, vec!["reloaded"]));
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_rename_and_a_swapped_symlink_are_seen() {
    let directory = tempfile::tempdir().unwrap();
    let at = |name| directory.path().join(name);
    fs::write(at("first"), limit(1)).unwrap();
    std::os::unix::fs::symlink("first", at("link")).unwrap();
    let later = watch(&at("link"));

    fs::write(at("draft"), limit(2)).unwrap();
    fs::rename(at("draft"), at("first")).unwrap();
    assert_eq!(later().await.0, 2);
    fs::write(at("second"), limit(3)).unwrap();
    std::os::unix::fs::symlink("second", at("draft")).unwrap();
    fs::rename(at("draft"), at("link")).unwrap();
    assert_eq!(later().await.0, 3);
}

#[test]
fn a_call_reloads_the_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, limit(1)).unwrap();
    let loaded = builder().load(&file).unwrap();
    fs::write(&file, limit(2)).unwrap();
    loaded.reload().unwrap();
    assert_eq!(loaded.snapshot().pipelines["p"].bulkhead.unwrap().limit, 2);
    assert!(registry("").reload().is_err());
}

#[tokio::test(start_paused = true)]
async fn the_watch_sees_a_file_that_is_put_back_after_a_reload_by_a_call() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let write = |layer| std::fs::write(&file, format!("pipelines.p.{layer} = {{}}")).unwrap();
    write("cache");
    let registry = builder().load(&file).unwrap().watched();
    write("chaos");
    registry.reload().unwrap();
    write("cache");
    tokio::time::sleep(secs(1)).await;
    assert!(registry.get("p").unwrap().cache().is_some());
}
