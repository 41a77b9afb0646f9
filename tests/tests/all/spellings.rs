//! What a newcomer writes first compiles, and means what it seems to.

use std::{
    rc::Rc,
    sync::{Arc, LazyLock},
};

use axum::extract::State;
use http::StatusCode;
use reqwest::Client;
use seawall::*;
use tower::ServiceBuilder;

use crate::support::{Seen, millis, origin, quick, standard};

/// This names reqwest in a path, and the imports above in a `use`, beside all of Seawall's names.
fn client() -> Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

#[test]
fn a_glob_import_hides_no_crate_called_redis() {
    mod redis {
        pub(super) const IS_THE_USERS: bool = true;
    }
    let seen = {
        use seawall::*;
        let _: Option<(Redis, RedisSnapshot, RedisUrl)> = None;
        redis::IS_THE_USERS
    };
    assert!(seen);
}

#[tokio::test]
async fn send_with_sees_through_pointers() {
    static GLOBAL: LazyLock<Pipeline> = LazyLock::new(standard);
    let (url, _) = origin(async |n, _| StatusCode::from_u16([200, 503][n % 2]).unwrap()).await;
    let (pipeline, client) = (standard(), client());
    let (borrowed, shared) = (&pipeline, Arc::new(standard()));
    let (borrowed_arc, state) = (&shared, State(shared.clone()));
    let get = || client.get(&url);
    let calls = [
        get().send_with(&borrowed),
        get().send_with(&shared),
        get().send_with(&borrowed_arc),
        get().send_with(&state),
        get().send_with(&State(standard())),
        get().send_with(&Rc::new(standard())),
        get().send_with(&Box::new(standard())),
        get().send_with(&GLOBAL),
        get().send_with(&Arc::new(ServiceBuilder::new().layer(standard()))),
    ];
    for (case, call) in calls.into_iter().enumerate() {
        let response = call.await.unwrap();
        assert_eq!(Report::of(response.extensions()).attempts, 2, "case {case}");
    }
}

#[tokio::test]
async fn a_pipeline_behind_a_pointer_keeps_its_rule_for_the_cache() {
    let (url, seen) = origin(async |_, _| [("cache-control", "max-age=60")]).await;
    let pipeline = quick().cache(true).build().unwrap();
    for (pipeline, requests) in [(pipeline.for_one_client(), 1), (pipeline, 1 + 2)] {
        let state = State(Arc::new(pipeline));
        for _ in 0..2 {
            client().get(&url).send_with(&state).await.unwrap().bytes().await.unwrap();
        }
        assert_eq!(seen.count(), requests);
    }
}

#[tokio::test]
async fn statuses_take_an_array_and_a_budget_takes_false() {
    let (url, seen) =
        origin(async |n, _| StatusCode::from_u16(if n <= 120 { 529 } else { 503 }).unwrap()).await;
    // The default budget would end this after 100 retries.
    let retry = RetryConfig::default().statuses([429, 529]).budget(false).retries(200);
    let pipeline = Pipeline::builder().retry(retry.delay(millis(1)).max_delay(millis(1)));
    let response = client().get(&url).send_with(&pipeline.build().unwrap()).await.unwrap();
    assert_eq!((response.status().as_u16(), seen.count()), (503, 121));
}

#[test]
fn setters_take_the_usual_forms() {
    const LISTED: &[u16] = &[429, 529];
    assert_eq!(RetryConfig::default().statuses(LISTED).statuses, Some([429, 529].into()));
    assert_eq!(RetryConfig::default().statuses([]).statuses, Some([].into()));
    assert_eq!(CacheConfig::default().ignore_headers(["x-id"]).ignore_headers, ["x-id"]);
    assert_eq!(CacheConfig::default().ignore_headers(vec!["x-id".into()]).ignore_headers, ["x-id"]);
    assert_eq!(FallbackConfig::default().status(StatusCode::ACCEPTED).status, 202);
    let text = String::from("later");
    assert_eq!(FallbackConfig::default().body(&text).body, text);
    let config = PipelineConfig::standard().bulkhead(false).cache(true);
    assert!(config.bulkhead.is_none() && config.cache.is_some());
}

#[tokio::test]
async fn a_judge_reads_the_headers() {
    let (url, _) = origin(async |n, _| [("x-state", ["ready", "warming"][n % 2])]).await;
    let states = Seen::new();
    let log = states.clone();
    let judge = move |outcome: Outcome<'_>| {
        let state = outcome.headers()?.get("x-state")?;
        log.push(state.clone());
        (state == "warming").then_some(Verdict::TRANSIENT)
    };
    let response = client().get(&url).send_with(&quick().judge(judge).build().unwrap()).await;
    assert_eq!(response.unwrap().headers()["x-state"], "ready");
    assert_eq!(states.all()[0], "warming");
    assert!(Outcome::Error(&ErrorKind::Timeout.into()).headers().is_none());
}
