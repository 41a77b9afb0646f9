//! Handlers that stop early, and do not say so in what they return.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, channel::Channel};
use seawall_cache::{CacheConfig, CacheLayer, aside::AsideConfig};
use seawall_core::{Body, BoxError, Plain, context};
use seawall_timeout::{TimeoutConfig, TimeoutLayer};
use tokio::time::{sleep, sleep_until, timeout};
use tower::{Layer, ServiceExt, service_fn};

use crate::rig::*;

fn with_grace() -> TimeoutLayer {
    TimeoutConfig::from(secs(1)).grace(secs(1)).build().unwrap()
}

/// Works until it is told to stop: by the clock at `/clock`, and otherwise by its token.
async fn stops_early(request: Request<Body>) -> Reply {
    match request.uri().path() {
        "/clock" => sleep_until(context::deadline().unwrap()).await,
        _ => context::cancellation().cancelled().await,
    }
    reply(200, &[FRESH, ("content-location", request.uri().path())], "partial")
}

const CALLS: [(&str, &str); 3] = [("GET", "/token"), ("GET", "/clock"), ("POST", "/token")];

#[tokio::test(start_paused = true)]
async fn a_late_result_from_a_timeout_beneath_is_not_stored() {
    for (method, path) in CALLS {
        let cache = CacheLayer::default();
        let service = cache.layer(with_grace().layer(service_fn(stops_early)));
        assert_eq!(service.oneshot(request(method, path, &[])).await.unwrap().status(), 200);
        assert_eq!(cache.snapshot().stored_bytes, 0, "{method} {path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_result_under_a_timeout_above_is_not_stored() {
    for (method, path) in CALLS {
        let cache = CacheLayer::default();
        let service = with_grace().layer(cache.layer(service_fn(stops_early)));
        assert_eq!(service.oneshot(request(method, path, &[])).await.unwrap().status(), 200);
        assert_eq!(cache.snapshot().stored_bytes, 0, "{method} {path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_result_from_another_thread_is_not_stored() {
    let cache = CacheLayer::default();
    let work = TimeoutLayer::abandoning(secs(9)).layer(with_grace().layer(service_fn(stops_early)));
    cache.layer(work).oneshot(request("GET", "/token", &[])).await.unwrap();
    assert_eq!(cache.snapshot().stored_bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn a_late_value_is_not_stored_aside() {
    let cache = AsideConfig::default().build().unwrap();
    let work = with_grace().layer(service_fn(async |_: Plain<()>| {
        context::cancellation().cancelled().await;
        Ok::<_, BoxError>(Plain::new("partial"))
    }));
    assert!(cache.get_or_load(1, || work.oneshot(Plain::new(()))).await.is_ok());
    assert!(cache.get(&1).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_ends_because_its_caller_left_does_not_go_to_a_waiter() {
    let rig = Rig::new(CacheConfig::default(), async |_, _| {
        let (mut sender, body) = Channel::<Bytes, Infallible>::new(2);
        let token = context::cancellation();
        tokio::spawn(async move {
            let _ = sender.send_data("first ".into()).await;
            if timeout(100 * MS, token.cancelled()).await.is_err() {
                let _ = sender.send_data("second".into()).await;
            }
        });
        reply(200, &[FRESH], Body::new(body))
    });
    let leader = async {
        let call = with_grace().layer(rig.service()).oneshot(request("GET", "/", &[]));
        let mut body = call.await.unwrap().into_body();
        body.frame().await;
        sleep(10 * MS).await;
    };
    let ((), waiter) = tokio::join!(leader, rig.get(&[]));
    assert_eq!(waiter.body, "first second");
}

#[tokio::test(start_paused = true)]
async fn a_load_that_outlives_its_caller_is_stored_only_if_it_never_took_the_token() {
    for (takes_token, expected) in [(true, "2"), (false, "1")] {
        let rig = Rig::new(CacheConfig::default(), move |_, number| async move {
            let token = takes_token.then(context::cancellation).unwrap_or_default();
            let _ = timeout(secs(2), token.cancelled()).await;
            sleep(MS).await;
            reply(200, &[FRESH], number.to_string())
        });
        let leader = TimeoutLayer::new(secs(1)).layer(rig.service());
        let (_, waiter) = tokio::join!(leader.oneshot(request("GET", "/", &[])), rig.get(&[]));
        assert_eq!(waiter.body, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn only_so_many_loads_outlive_their_callers() {
    let running = Arc::new(());
    let count = Arc::downgrade(&running);
    let rig = Rig::new(CacheConfig::default(), move |_, _| {
        let running = count.upgrade();
        async move {
            let _running = running;
            std::future::pending().await
        }
    });
    let (mut leaders, mut waiters) = (Vec::new(), Vec::new());
    for key in 0..1100 {
        for calls in [&mut leaders, &mut waiters] {
            let call = rig.service().oneshot(request("GET", &format!("/{key}"), &[]));
            let mut call = Box::pin(call);
            assert!(futures_util::FutureExt::now_or_never(&mut call).is_none());
            calls.push(call);
        }
    }
    drop(leaders);
    assert_eq!(Arc::strong_count(&running) - 1, 1024);
}
