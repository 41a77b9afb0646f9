use futures_util::{FutureExt, future::join_all};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use seawall_core::context::DeadlineScope;

use super::*;

fn patient(max_wait: u64) -> RateLimitConfig {
    limit(1, 1000).max_wait(ms(max_wait))
}

#[tokio::test(start_paused = true)]
async fn waiters_pass_in_order_one_for_each_token() {
    let layer = patient(9000).build().unwrap();
    let calls: Vec<_> = (0..11).map(|_| call(&layer)).collect();
    assert_eq!(layer.snapshot().waiting, 9);
    let expected = (0..10).map(|second| Ok(ms(second * 1000))).chain([Err(ms(10_000))]);
    assert_eq!(join_all(calls).await, expected.collect::<Vec<_>>());
    assert_eq!(layer.snapshot().waiting, 0);
}

#[tokio::test(start_paused = true)]
async fn a_hopeless_wait_is_refused_at_once() {
    let layer = limit(1, 10_000).max_wait(ms(2000)).build().unwrap();
    call(&layer).await.unwrap();
    assert_eq!(call(&layer).now_or_never(), Some(Err(ms(10_000))));
    sleep(ms(8000)).await;
    assert_eq!(call(&layer).await, Ok(ms(2000)));
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_reaches_the_deadline_is_refused_at_once() {
    let layer = patient(60_000).build().unwrap();
    call(&layer).await.unwrap();
    assert_eq!(
        DeadlineScope::start(ms(1000), || call(&layer)).1.now_or_never(),
        Some(Err(ms(1000)))
    );
    assert_eq!(DeadlineScope::start(ms(1001), || call(&layer)).1.await, Ok(ms(1000)));
}

#[tokio::test(start_paused = true)]
async fn waiters_that_leave_use_up_nothing() {
    let layer = patient(1_000_000).build().unwrap();
    call(&layer).await.unwrap();
    let mut waiters: Vec<_> = (0..100).map(|_| call(&layer).boxed()).collect();
    assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    let last = waiters.pop().unwrap();
    drop(waiters);
    assert_eq!(tokio::join!(last, call(&layer)), (Ok(ms(1000)), Ok(ms(2000))));
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_does_not_take_a_waiters_token() {
    let layer = patient(5000).build().unwrap();
    call(&layer).await.unwrap();
    let waiter = call(&layer);
    sleep(ms(1000)).await;
    assert_eq!(tokio::join!(waiter, call(&layer)), (Ok(ms(1000)), Ok(ms(1000))));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses() {
    for queue in [0, 1, 3] {
        let layer = patient(60_000).queue(queue).build().unwrap();
        let results = join_all((0..6).map(|_| call(&layer))).await;
        assert_eq!(results.iter().flatten().count(), queue as usize + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_outlast_a_reload_and_follow_the_new_rate() {
    let layer = patient(10_000).build().unwrap();
    let calls: Vec<_> = (0..3).map(|_| call(&layer)).collect();
    let reloaded = reload(&layer, patient(10_000).per(ms(2000)));
    drop(layer);
    assert_eq!(reloaded.snapshot().waiting, 2);
    assert_eq!(join_all(calls).await, [0, 2000, 4000].map(|wait| Ok(ms(wait))));
}

#[tokio::test(start_paused = true)]
async fn a_raised_rate_wakes_the_queue() {
    let layer = patient(10_000).build().unwrap();
    let calls = tokio::spawn(join_all((0..3).map(|_| call(&layer)).collect::<Vec<_>>()));
    sleep(ms(100)).await;
    reload(&layer, patient(10_000).per(ms(10)));
    assert_eq!(calls.await.unwrap(), [0, 109, 119].map(|wait| Ok(ms(wait))));
}

/// When calls were admitted, given each one's gap from the last and how long it stays.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn admissions(config: RateLimitConfig, calls: Vec<(u64, u64)>) -> Vec<Instant> {
    let (layer, mut tasks) = (config.build().unwrap(), Vec::new());
    for (gap, patience) in calls {
        sleep(ms(gap)).await;
        let call = tokio::time::timeout(ms(patience), call(&layer));
        tasks
            .push(tokio::spawn(async { call.await.ok()?.ok().map(|wait| (wait, Instant::now())) }));
    }
    let admitted: Vec<_> = join_all(tasks).await.into_iter().flatten().flatten().collect();
    assert!(admitted.iter().all(|(wait, _)| *wait <= ms(300)));
    assert_eq!(layer.snapshot().waiting, 0);
    admitted.into_iter().map(|(_, time)| time).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_span_admits_more_than_the_burst_and_its_share_of_the_rate(
        rate in 1..200_u32,
        burst in 1..8_u32,
        calls in vec((0..30_u64, 0..400_u64), 1..100),
    ) {
        let times = admissions(limit(rate, 1000).burst(burst).max_wait(ms(300)), calls);
        prop_assert!(times.is_sorted());
        for (first, start) in times.iter().enumerate() {
            for (count, end) in (1..).zip(&times[first..]) {
                prop_assert!(count <= burst + rate * (*end - *start).as_millis() as u32 / 1000);
            }
        }
    }
}
