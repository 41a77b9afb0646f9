use std::{pin::pin, time::Duration};

use futures_util::{FutureExt, future::join_all};
use seawall_cache::CacheConfig;
use tokio::time::{Instant, advance, sleep, timeout};

use crate::rig::*;

fn slow(delay: Duration, headers: Headers<'_>) -> Rig {
    Rig::slow(CacheConfig::default(), delay, 200, headers)
}

async fn crowd(rig: &Rig, callers: usize) -> (Vec<Got>, Duration) {
    let start = Instant::now();
    (join_all((0..callers).map(|_| rig.get(&[]))).await, start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_thousand_misses_make_one_call_and_only_its_caller_gets_the_cookie() {
    let rig = slow(secs(1), &[FRESH, ("set-cookie", "id=a")]);
    for calls in 1..=2 {
        let (answers, took) = crowd(&rig, 1000).await;
        assert_eq!((rig.calls(), took), (calls, secs(1)));
        assert!(answers.iter().all(|got| got.body == calls.to_string()));
        assert_eq!(answers.iter().filter(|got| got.header("set-cookie").is_some()).count(), 1);
        assert!(answers[1].header("cache-status").unwrap().ends_with("; collapsed"));
        advance(secs(60)).await;
    }
    assert_eq!(rig.layer.snapshot().flights, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn misses_on_many_threads_make_one_call() {
    for _ in 0..20 {
        let rig = slow(Duration::ZERO, &[FRESH]);
        let call = |rig: Rig| tokio::spawn(async move { rig.get(&[]).await.body });
        let bodies = join_all((0..200).map(|_| call(rig.clone()))).await;
        assert!(bodies.into_iter().all(|body| body.unwrap() == "1"));
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_shared_is_waited_for_once_and_then_not_at_all() {
    let cases: [Headers<'_>; 3] =
        [&[], &[cc("private, max-age=60")], &[cc("no-cache"), ("etag", "\"a\"")]];
    for headers in cases {
        let rig = slow(secs(1), headers);
        assert_eq!(crowd(&rig, 100).await.1, secs(2), "{headers:?}");
        assert_eq!(crowd(&rig, 100).await.1, secs(1), "{headers:?}");
        assert_eq!(rig.calls(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn collapsing_resumes_when_responses_can_be_shared_again() {
    let rig = Rig::new(CacheConfig::default(), async |_, number| {
        sleep(secs(1)).await;
        reply(200, &[if number == 1 { cc("no-store") } else { FRESH }], "")
    });
    rig.get(&[]).await;
    rig.get(&[]).await;
    advance(secs(60)).await;
    crowd(&rig, 10).await;
    assert_eq!(rig.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn waiters_get_their_own_variant_with_one_call_for_each() {
    for (config, headers) in [
        (CacheConfig::default(), &[FRESH, ("vary", "x-user")][..]),
        (CacheConfig::default().ttl(secs(60)), &[]),
    ] {
        let rig = Rig::new(config, move |request, _| async move {
            sleep(secs(1)).await;
            reply(200, headers, request.headers()["x-user"].as_bytes().to_vec())
        });
        let start = Instant::now();
        join_all((0..100).map(async |caller| {
            let user = (caller % 10).to_string();
            assert_eq!(rig.get(&[("x-user", &user)]).await.body, user);
        }))
        .await;
        assert_eq!((rig.calls(), start.elapsed()), (10, secs(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_not_shared_but_the_stale_response_that_covers_it_is() {
    let rig = Rig::new(CacheConfig::default(), async |_, number| {
        sleep(secs(1)).await;
        if number % 10 == 1 { Err("down".into()) } else { reply(200, &[FRESH], "") }
    });
    let results = join_all((0..10).map(|_| rig.send(request("GET", "/", &[])))).await;
    assert_eq!(results.iter().filter(|result| result.is_err()).count(), 1);
    advance(secs(60)).await;
    crowd(&rig, 10).await;
    assert_eq!(rig.calls(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_load_slower_than_every_callers_timeout_still_fills_the_cache() {
    let rig = slow(secs(2), &[FRESH]);
    let answers = join_all((0..4).map(async |caller| {
        sleep(600 * caller * MS).await;
        timeout(secs(1), rig.get(&[])).await.is_ok()
    }));
    assert_eq!((answers.await, rig.calls()), (vec![false, false, true, true], 1));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_nobody_waits_for_is_cancelled_and_stores_nothing() {
    for callers in [1, 2] {
        let rig = slow(secs(2), &[FRESH]);
        join_all((0..callers).map(|_| timeout(secs(1), rig.get(&[])))).await;
        sleep(secs(2)).await;
        let snapshot = rig.layer.snapshot();
        assert_eq!((snapshot.flights, snapshot.stored_bytes), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_panics_takes_nobody_with_it() {
    let rig = Rig::new(CacheConfig::default(), async |_, number| {
        sleep(secs(1)).await;
        assert!(number > 1, "the first call panics");
        reply(200, &[FRESH], "")
    });
    let leader = std::panic::AssertUnwindSafe(rig.get(&[])).catch_unwind();
    let (leader, (_, took)) = tokio::join!(biased; leader, crowd(&rig, 9));
    assert!(leader.is_err());
    assert_eq!((took, rig.calls(), rig.layer.snapshot().flights), (secs(2), 2, 0));
}

#[tokio::test(start_paused = true)]
async fn one_waiter_takes_over_from_a_leader_that_is_no_longer_polled() {
    let rig = slow(secs(1), &[FRESH]);
    let mut leader = pin!(rig.get(&[]));
    assert!(leader.as_mut().now_or_never().is_none());
    assert_eq!(crowd(&rig, 9).await.1, secs(6));
    assert_eq!((rig.calls(), rig.layer.snapshot().flights), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn no_call_starts_after_the_deadline() {
    let rig = slow(secs(2), &[]);
    let mut late = pin!(rig.send(request("GET", "/", &[])));
    let mut limit = seawall_core::context::DeadlineScope::until(Instant::now() + secs(2));
    let late = std::future::poll_fn(|cx| limit.enter(|| late.as_mut().poll(cx)));
    let (_, late) = tokio::join!(biased; rig.get(&[]), late);
    assert!(late.unwrap_err().is_timeout());
    assert_eq!(rig.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn waiting_counts_against_a_timeout_beneath() {
    // The waiter runs out of time while it waits, during its own call, or not at all.
    for (timeout, took, calls, is_ok) in [(1, 1, 1, false), (3, 3, 2, false), (5, 4, 2, true)] {
        let rig =
            Rig::slow(CacheConfig::default().timeout_beneath(secs(timeout)), secs(2), 200, &[]);
        let start = Instant::now();
        let waiter =
            rig.send(request("GET", "/", &[])).map(|result| (result.is_ok(), start.elapsed()));
        let (_, waiter) = tokio::join!(biased; rig.get(&[]), waiter);
        assert_eq!((waiter, rig.calls()), ((is_ok, secs(took)), calls));
    }
}
