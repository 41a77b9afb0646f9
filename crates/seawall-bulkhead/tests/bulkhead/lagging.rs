//! `max_lag`, on a paused clock that the tests move while the runtime's timers wait.

use seawall_bulkhead::{BulkheadConfig, BulkheadLayer};
use tokio::{
    task::yield_now,
    time::{advance, sleep},
};

use crate::rig::*;

/// A bulkhead that has seen a call of 5 ms to `/work`, and an instant one to `/health`.
async fn warm(config: BulkheadConfig) -> BulkheadLayer {
    let layer = config.build().unwrap();
    for (path, takes) in [("/health", 0.0), ("/work", 0.005)] {
        assert!(spawn_call(&layer, path, takes).await.unwrap());
    }
    layer
}

/// Makes the runtime's timers 400 ms late this many times, each with a call in progress.
async fn fall_behind(layer: &BulkheadLayer, times: usize) {
    for _ in 0..times {
        let call = spawn_call(layer, "/long", 0.4);
        yield_now().await;
        advance(secs(0.41)).await;
        call.await.unwrap();
    }
}

async fn admits(layer: &BulkheadLayer, path: &str) -> bool {
    spawn_call(layer, path, 0.0).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_lasting_lag_refuses_calls_that_cost_something_until_the_runtime_catches_up() {
    let layer = warm(BulkheadConfig::default().max_lag(secs(0.05))).await;
    fall_behind(&layer, 4).await;
    assert_eq!((admits(&layer, "/work").await, admits(&layer, "/health").await), (false, true));
    sleep(secs(0.02)).await;
    assert!(admits(&layer, "/work").await);
}

#[tokio::test(start_paused = true)]
async fn a_short_lag_refuses_nobody() {
    let layer = warm(BulkheadConfig::default().max_lag(secs(0.05))).await;
    fall_behind(&layer, 2).await;
    assert!(admits(&layer, "/work").await);
}

#[tokio::test(start_paused = true)]
async fn the_timer_runs_only_if_asked_for_and_only_while_there_is_work() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let _plain = warm(BulkheadConfig::default()).await;
    assert_eq!(tasks(), 0);
    let _watching = warm(BulkheadConfig::default().max_lag(secs(0.05))).await;
    assert_eq!(tasks(), 1);
    sleep(secs(1.1)).await;
    assert_eq!(tasks(), 0);
}
