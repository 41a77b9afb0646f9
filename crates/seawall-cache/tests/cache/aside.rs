use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use seawall_cache::aside::{AsideConfig, CacheAside, Expiry};
use seawall_core::Verdict;
use tokio::time::{Instant, advance, sleep, timeout};
use tower::{ServiceBuilder, ServiceExt};

use crate::rig::{MS, secs};

type Events = Arc<Mutex<Vec<&'static str>>>;

fn recorded() -> (AsideConfig, Events) {
    let events = Events::default();
    let log = events.clone();
    (
        AsideConfig::default()
            .on_event(move |event| log.lock().unwrap().push(event.kind.labels().1)),
        events,
    )
}

/// The value for key 0, where a load would give `value`.
async fn get(cache: &CacheAside<u8, u32>, value: u32) -> u32 {
    cache.get_or_load(0, async || Ok::<_, ()>(value)).await.unwrap()
}

async fn slowly<T>(result: T) -> T {
    sleep(secs(2)).await;
    result
}

#[tokio::test(start_paused = true)]
async fn a_value_even_zero_is_kept_for_its_ttl() {
    let cache = AsideConfig::default().ttl(secs(1800)).build().unwrap();
    assert_eq!(get(&cache, 0).await, 0);
    advance(secs(1800) - MS).await;
    assert_eq!(get(&cache, 1).await, 0);
    advance(MS).await;
    assert_eq!(get(&cache, 2).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_sliding_ttl_starts_again_at_each_hit() {
    let cache = AsideConfig::default().ttl(secs(10)).sliding(true).build().unwrap();
    for (wait, loaded, expected) in [(0, 1, 1), (9, 2, 1), (9, 3, 1), (10, 4, 4)] {
        advance(secs(wait)).await;
        assert_eq!(get(&cache, loaded).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_ttl_can_come_from_the_result() {
    let cache = AsideConfig::default()
        .build_with(|&value: &u32| Expiry::After(secs(value.into())))
        .unwrap();
    get(&cache, 5).await;
    advance(secs(4)).await;
    assert_eq!(cache.get(&0), Some(5));
    advance(secs(1)).await;
    assert_eq!(cache.get(&0), None);
}

#[tokio::test(start_paused = true)]
async fn a_value_with_no_time_left_is_returned_and_not_stored() {
    let now = SystemTime::now();
    for (expiry, expected) in [
        (Expiry::After(Duration::ZERO), &["miss"][..]),
        (Expiry::At(now), &["miss"]),
        (Expiry::At(now - secs(1)), &["miss"]),
        (Expiry::At(now + secs(3600)), &["miss", "stored"]),
        (Expiry::Sliding(Duration::MAX), &["miss", "stored"]),
    ] {
        let (config, events) = recorded();
        assert_eq!(get(&config.build_with(move |_| expiry).unwrap(), 7).await, 7);
        assert_eq!(*events.lock().unwrap(), expected, "{expiry:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn errors_judged_failures_and_cancelled_loads_are_not_stored() {
    let config = AsideConfig::default()
        .judge(|outcome| (outcome.value() == Some(&500_u32)).then_some(Verdict::FAILURE));
    let cache = config.build().unwrap();
    assert_eq!(cache.get_or_load(0, async || Err("down")).await, Err("down"));
    get(&cache, 500).await;
    timeout(secs(1), cache.get_or_load_owned(0, || slowly(Ok::<_, ()>(1)))).await.unwrap_err();
    sleep(secs(5)).await;
    assert_eq!(get(&cache, 200).await, 200);
}

#[tokio::test(start_paused = true)]
async fn concurrent_callers_share_one_load_but_not_its_failure() {
    for (fails, loads, took) in [(false, 1, 2), (true, 100, 4)] {
        let cache = AsideConfig::default().build::<u8, u32>().unwrap();
        let (count, start) = (AtomicU32::new(0), Instant::now());
        let load = || {
            slowly(Ok(count.fetch_add(1, SeqCst)).and_then(|n| if fails { Err(()) } else { Ok(n) }))
        };
        join_all((0..100).map(|_| cache.get_or_load(0, load))).await;
        assert_eq!((count.load(SeqCst), start.elapsed()), (loads, secs(took)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_under_way_cannot_undo_an_invalidation() {
    for clears in [false, true] {
        let cache = AsideConfig::default().build().unwrap();
        let invalidate = || if clears { cache.clear() } else { cache.invalidate(&0) };
        let (loaded, ()) = tokio::join!(biased; cache.get_or_load(0, || slowly(Ok::<_, ()>(1))), async { invalidate() });
        assert_eq!((loaded, get(&cache, 2).await), (Ok(1), 2));
        invalidate();
        assert_eq!(cache.get(&0), None);
    }
}

#[tokio::test(start_paused = true)]
async fn no_more_values_are_kept_than_allowed() {
    assert_eq!(
        AsideConfig::default().max_entries(0).build::<u8, u8>().unwrap_err().path(),
        "max_entries"
    );
    AsideConfig::default().max_entries(usize::MAX).build::<u8, u8>().unwrap();
    for most in [1, 10] {
        let cache = AsideConfig::default().max_entries(most).build().unwrap();
        for key in 0..100 {
            cache.get_or_load(key, async || Ok::<_, ()>(key)).await.unwrap();
        }
        assert_eq!((0..100).filter_map(|key| cache.get(&key)).count(), most);
    }
}

#[tokio::test(start_paused = true)]
async fn the_layer_caches_by_key_readies_its_service_and_outlasts_impatient_callers() {
    let (config, events) = recorded();
    let count = Arc::new(AtomicU32::new(0));
    let service = ServiceBuilder::new()
        .layer(config.build().unwrap().keyed_by(|key: &Option<u8>| *key))
        .concurrency_limit(1)
        .service_fn(move |_| slowly(Ok::<_, ()>(count.fetch_add(1, SeqCst))));
    for expected in 0..2 {
        assert_eq!(service.clone().oneshot(None).await, Ok(expected));
    }
    assert!(events.lock().unwrap().is_empty());

    let callers = (0..3).map(async |caller| {
        sleep(600 * caller * MS).await;
        timeout(secs(1), service.clone().oneshot(Some(7))).await.ok()
    });
    assert_eq!(join_all(callers).await, [None, None, Some(Ok(2))]);
    assert_eq!(service.oneshot(Some(7)).await, Ok(2));
}
