use seawall_core::{ErrorKind, Plain, Verdict};
use tower::ServiceExt;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_full_burst_passes_at_the_start_and_after_a_lull_and_no_more() {
    let layer = RateLimitLayer::new(3, ms(10_000));
    assert_eq!(drain(&layer).await, 3);
    sleep(ms(3_600_000)).await;
    assert_eq!(drain(&layer).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_says_exactly_when_to_return_and_uses_nothing() {
    let layer = limit(2, 1000).burst(5).build().unwrap();
    assert_eq!(drain(&layer).await, 5);
    assert_eq!(call(&layer).await, Err(ms(500)));
    sleep(ms(499)).await;
    assert_eq!(call(&layer).await, Err(ms(1)));
    sleep(ms(1)).await;
    assert_eq!(drain(&layer).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_one_never_has_more_than_the_rate_in_any_span() {
    let layer = limit(3, 10_000).burst(1).build().unwrap();
    let mut passed = Vec::new();
    for _ in 0..30_000 {
        passed.extend(call(&layer).await.map(|_| Instant::now()));
        sleep(ms(1)).await;
    }
    assert_eq!(passed.len(), 9);
    assert!(passed.windows(4).all(|four| four[3] - four[0] > ms(10_000)));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_its_layer_and_says_nothing_about_the_upstream() {
    let layer = limit(1, 1000).name("quota").build().unwrap();
    let service = layer.layer(service_fn(async |call: Plain<u8>| Ok::<_, Error>(call)));
    service.clone().oneshot(Plain::new(1)).await.unwrap();
    let error = service.oneshot(Plain::new(2)).await.unwrap_err();
    assert_eq!((error.kind(), error.layer()), (ErrorKind::RateLimited, Some("quota")));
    assert_eq!((error.verdict(), error.attempts()), (Verdict::IGNORE, 0));
}

#[test]
fn threads_never_take_the_same_token() {
    let layer = limit(1000, 365 * 86_400_000).build().unwrap();
    let take =
        || tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(drain(&layer));
    let passed = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(take)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(passed.iter().sum::<u32>(), 1000);
}

#[tokio::test(start_paused = true)]
async fn a_lowered_rate_keeps_what_was_spent_and_refills_from_the_reload() {
    let layer = limit(5, 1000).build().unwrap();
    drain(&layer).await;
    let layer = reload(&layer, limit(2, 1000));
    assert_eq!(call(&layer).await, Err(ms(500)));
    sleep(ms(1000)).await;
    assert_eq!(drain(&layer).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_raised_rate_applies_at_once_and_an_unchanged_one_gives_nothing_back() {
    let layer = limit(2, 3_600_000).build().unwrap();
    drain(&layer).await;
    assert_eq!(drain(&reload(&layer, limit(2, 3_600_000))).await, 0);
    assert_eq!(drain(&reload(&layer, limit(10, 1000))).await, 8);
}

#[tokio::test(start_paused = true)]
async fn extreme_settings_work_or_are_refused_by_name() {
    let (config, year) = (RateLimitConfig::default, Duration::from_secs(366 * 86_400));
    for (config, name) in [
        (config().rate(0), "rate"),
        (config().per(Duration::ZERO), "per"),
        (config().per(Duration::MAX), "per"),
        (config().burst(0), "burst"),
        (config().rate(1).per(year).burst(11), "burst"),
        (config().max_keys(0), "max_keys"),
    ] {
        assert_eq!(config.build().unwrap_err().path(), name);
    }
    for config in [
        config().rate(u32::MAX).per(Duration::from_nanos(1)),
        config().rate(u32::MAX).per(year).max_keys(usize::MAX),
        config().rate(1).per(year).burst(10),
        config().burst(u32::MAX),
        config().burst(1).max_wait(Duration::MAX).queue(u32::MAX),
    ] {
        let layer = config.build().unwrap();
        assert!(call(&layer).await.is_ok() && call(&layer).await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn reloads_that_flip_the_burst_refill_nothing() {
    for drains_while_low in [true, false] {
        let mut layer = limit(10, 1000).burst(20).build().unwrap();
        let mut passed = 0;
        for _ in 0..30 {
            passed += drain(&layer).await;
            layer = reload(&layer, limit(10, 1000).burst(2));
            sleep(ms(200)).await;
            passed += if drains_while_low { drain(&layer).await } else { 0 };
            layer = reload(&layer, limit(10, 1000).burst(20));
        }
        // The first burst, and 6 s at 10 a second.
        assert_eq!(passed + drain(&layer).await, 80);
    }
}
