//! One caller's deadline, token or departure does not decide what the others that wait with it get.

use std::time::Duration;

use futures_util::future::join_all;
use http::{Request, Response};
use seawall::{
    Body, BoxError, CacheConfig, Overrides, Pipeline, PipelineConfig, TimeoutLayer,
    cache::aside::AsideConfig,
};
use seawall_core::context;
use tokio::time::{advance, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{Boxed, Seen, get, millis, origin, reqwest_client, secs, text, until};

const WAITERS: usize = 50;
const SHORT: Duration = millis(100);

/// A cache above a retry whose first pause is too long for a caller with `SHORT`.
fn pipeline() -> Pipeline {
    let cache = CacheConfig::default().stale_if_error(secs(600));
    let config = PipelineConfig::standard().cache(cache);
    config.edit_retry(|retry| retry.delay(millis(200)).jitter(false)).build().unwrap()
}

fn fresh(body: &'static str) -> Result<Response<Body>, BoxError> {
    Ok(Response::builder().header("cache-control", "max-age=60").body(body.into())?)
}

/// How the leader's call goes wrong. Every other call succeeds after 10 ms.
#[derive(Clone, Copy, Debug)]
enum Trouble {
    Unavailable,
    Slow,
    FailsWhenCancelled,
    PartialWhenCancelled,
}

/// The pipeline around an upstream whose first call has `trouble`, and the count of its calls.
async fn troubled(trouble: Trouble, has_stale: bool) -> (Boxed, Seen<()>) {
    let (pipeline, seen) = (pipeline(), Seen::new());
    if has_stale {
        let earlier = pipeline.layer(service_fn(async |_: Request<Body>| fresh("stale")));
        earlier.oneshot(get("/")).await.unwrap();
        advance(secs(61)).await;
    }
    let calls = seen.clone();
    let upstream = service_fn(move |_: Request<Body>| {
        let number = calls.push(());
        async move {
            sleep(millis(10)).await;
            match trouble {
                _ if number > 1 => {}
                Trouble::Unavailable => {
                    return Ok(Response::builder().status(503).body("".into())?);
                }
                Trouble::Slow => sleep(millis(300)).await,
                Trouble::FailsWhenCancelled => {
                    context::cancellation().cancelled().await;
                    return Err("cancelled".into());
                }
                Trouble::PartialWhenCancelled => {
                    context::cancellation().cancelled().await;
                    return fresh("partial");
                }
            }
            fresh("fresh")
        }
    });
    (Boxed::new(pipeline.layer(upstream)), seen)
}

#[tokio::test(start_paused = true)]
async fn one_patient_waiter_takes_over_from_a_leader_with_little_time() {
    use Trouble::*;
    for trouble in [Unavailable, Slow, FailsWhenCancelled, PartialWhenCancelled] {
        for (is_outside, has_stale) in [(true, true), (true, false), (false, true), (false, false)]
        {
            let case = format!("{trouble:?}, timeout outside: {is_outside}, stale: {has_stale}");
            let (service, calls) = troubled(trouble, has_stale).await;
            let leader = async {
                let mut request = get("/");
                if is_outside {
                    return TimeoutLayer::new(SHORT).layer(service.clone()).oneshot(request).await;
                }
                request.extensions_mut().insert(Overrides::new().timeout(SHORT));
                service.clone().oneshot(request).await
            };
            let waiter = async |_| text(service.clone().oneshot(get("/")).await.unwrap()).await;
            let (_, bodies) = tokio::join!(biased; leader, join_all((0..WAITERS).map(waiter)));
            assert_eq!(bodies, ["fresh"; WAITERS], "{case}");
            assert!(calls.count() <= 2, "{case}: {} calls", calls.count());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_waiter_takes_over_from_a_load_that_stopped_because_its_caller_left() {
    for has_stale in [true, false] {
        let (pipeline, calls) = (CacheConfig::default().build().unwrap(), Seen::new());
        if has_stale {
            let earlier = pipeline.layer(service_fn(async |_: Request<Body>| fresh("stale")));
            earlier.oneshot(get("/")).await.unwrap();
            advance(secs(61)).await;
        }
        let upstream = service_fn({
            let calls = calls.clone();
            move |_: Request<Body>| {
                let (calls, token) = (calls.clone(), context::cancellation());
                async move {
                    calls.push(());
                    let work = token.run_until_cancelled(sleep(secs(1))).await;
                    work.map_or(Err("cancelled".into()), |()| fresh("fresh"))
                }
            }
        });
        let service = TimeoutLayer::new(secs(30)).layer(pipeline.layer(upstream));
        let leader = timeout(SHORT, service.clone().oneshot(get("/")));
        let waiter = async |_| text(service.clone().oneshot(get("/")).await.unwrap()).await;
        let (_, bodies) = tokio::join!(biased; leader, join_all((0..WAITERS).map(waiter)));
        assert_eq!((bodies, calls.count()), (vec!["fresh".to_owned(); WAITERS], 2), "{has_stale}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_still_speaks_for_waiters_that_had_no_more_time() {
    let (service, calls) = troubled(Trouble::Unavailable, true).await;
    let service = TimeoutLayer::new(SHORT).layer(service);
    let caller = async |_| text(service.clone().oneshot(get("/")).await.unwrap()).await;
    assert_eq!(join_all((0..WAITERS).map(caller)).await, ["stale"; WAITERS]);
    assert_eq!(calls.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn one_waiter_loads_a_value_again_after_a_leader_that_was_short_of_time_or_left() {
    // The load gives up at once for want of time, or fails when its caller's token is cancelled.
    for (leader_has, leaves_after) in [(SHORT, secs(60)), (secs(30), SHORT)] {
        let (cache, calls) = (AsideConfig::default().build().unwrap(), Seen::new());
        let load = service_fn({
            let calls = calls.clone();
            move |_: Request<Body>| {
                let calls = calls.clone();
                async move {
                    calls.push(());
                    let token = context::cancellation();
                    sleep(millis(10)).await;
                    if context::time_left().is_some_and(|left| left < secs(1)) {
                        return Err("too little time");
                    }
                    token.run_until_cancelled(sleep(secs(1))).await.ok_or("cancelled")?;
                    Ok("value")
                }
            }
        });
        let cached = cache.keyed_by(|_: &Request<Body>| Some(0)).layer(load);
        let cached = cached.map_response(|value| Response::new(Body::from(value)));
        let call = |time| TimeoutLayer::new(time).layer(cached.clone()).oneshot(get("/"));
        let leader = timeout(leaves_after, async { call(leader_has).await });
        let waiter = async |_| text(call(secs(30)).await.unwrap()).await;
        let (_, values) = tokio::join!(biased; leader, join_all((0..WAITERS).map(waiter)));
        assert_eq!((values, calls.count()), (vec!["value".to_owned(); WAITERS], 2));
    }
}

#[tokio::test]
async fn under_middleware_one_waiter_takes_over_from_a_leader_that_leaves() {
    for has_stale in [true, false] {
        let leaders_call = 1 + usize::from(has_stale);
        let (url, seen) = origin(move |number, _| async move {
            if number < leaders_call {
                return ([("cache-control", "max-age=0, stale-if-error=600")], "stale");
            } else if number == leaders_call {
                std::future::pending::<()>().await;
            }
            ([("cache-control", "max-age=60")], "fresh")
        })
        .await;
        let client = reqwest_middleware::ClientBuilder::new(reqwest_client().build().unwrap());
        let client = client.with(pipeline().middleware()).build();
        let call = async || client.get(&url).send().await.unwrap().text().await.unwrap();
        if has_stale {
            call().await;
        }
        let mut leader = Box::pin(call());
        tokio::select! {
            _ = &mut leader => unreachable!("the leader's call is never answered"),
            () = until(|| seen.count() == leaders_call) => {}
        }
        let waiters = join_all((0..10).map(|_| call()));
        let (bodies, ()) = tokio::join!(biased; waiters, async { drop(leader) });
        assert_eq!(bodies, ["fresh"; 10], "stale: {has_stale}");
        assert_eq!(seen.count(), leaders_call + 1, "stale: {has_stale}");
    }
}
