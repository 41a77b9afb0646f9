//! A loop on calls that end at once lets the other tasks on its thread run.

use std::time::Duration;

use seawall_cache::{CacheConfig, aside::AsideConfig};
use seawall_core::context::DeadlineScope;
use tower::{Layer, ServiceExt, service_fn};

use crate::rig::*;

/// Whether a spawned task gets to run during 1,000 calls. Tokio's budget is 128 steps.
async fn lets_others_run(mut call: impl AsyncFnMut()) -> bool {
    call().await;
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        call().await;
    }
    other.is_finished()
}

#[tokio::test(start_paused = true)]
async fn a_loop_on_the_http_cache_lets_other_tasks_run() {
    let cases: [(&str, Headers<'_>); 5] = [
        ("GET", &[]),
        ("GET", &[cc("no-cache")]),
        ("GET", &[cc("no-store")]),
        ("GET", &[cc("only-if-cached, max-age=0")]),
        ("POST", &[]),
    ];
    for (method, headers) in cases {
        let rig = Rig::saying(&[FRESH]);
        let call = async || drop(rig.send(request(method, "/", headers)).await.unwrap());
        assert!(lets_others_run(call).await, "{method} {headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_loop_on_misses_that_are_out_of_time_lets_other_tasks_run() {
    let rig = Rig::with(CacheConfig::default(), &[FRESH]);
    let call = async || {
        let mut late = Box::pin(rig.send(request("GET", "/", &[])));
        let mut scope = DeadlineScope::after(Duration::ZERO);
        let late = std::future::poll_fn(|cx| scope.enter(|| late.as_mut().poll(cx)));
        assert!(late.await.unwrap_err().is_timeout());
    };
    assert!(lets_others_run(call).await);
}

#[tokio::test(start_paused = true)]
async fn a_loop_on_cache_aside_lets_other_tasks_run() {
    // A value is a hit from the second call on, and an error is a miss each time.
    for result in [Ok(1), Err(())] {
        let cache = AsideConfig::default().build().unwrap();
        let call = async || assert_eq!(cache.get_or_load(0, async || result).await, result);
        assert!(lets_others_run(call).await, "{result:?}");
        for key in [Some(0), None] {
            let service =
                cache.keyed_by(move |()| key).layer(service_fn(move |()| async move { result }));
            let call = async || assert_eq!(service.clone().oneshot(()).await, result);
            assert!(lets_others_run(call).await, "{result:?} by {key:?}");
        }
    }
}
