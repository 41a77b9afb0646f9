//! `headroom` holds calls back only on evidence that their own route has stalled.

use seawall_bulkhead::{BulkheadConfig, BulkheadLayer};
use tokio::{task::JoinHandle, time::sleep};

use crate::rig::*;

const HANGS: f64 = 1000.0;

/// A headroom of 160, in front of routes that have each answered once in 10 ms.
async fn knowing(paths: &[&str]) -> BulkheadLayer {
    let layer = BulkheadConfig::default().headroom(160).build().unwrap();
    for path in paths {
        assert!(spawn_call(&layer, path, 0.01).await.unwrap());
    }
    layer
}

/// Starts 50 calls a second, to each of `paths` in turn.
async fn flow(
    layer: &BulkheadLayer,
    paths: &[&str],
    seconds: usize,
    takes: f64,
) -> Vec<JoinHandle<bool>> {
    let mut calls = Vec::new();
    for path in paths.iter().cycle().take(50 * seconds) {
        calls.push(spawn_call(layer, path, takes));
        sleep(secs(0.02)).await;
    }
    calls
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_slow_calls_passes_and_so_do_the_calls_that_follow_it() {
    for known in [&[][..], &["/a"]] {
        let layer = knowing(known).await;
        let mut calls = Vec::from_iter((0..5000).map(|_| spawn_call(&layer, "/a", 12.0)));
        calls.extend(flow(&layer, &["/a"], 10, 12.0).await);
        assert_eq!(served(calls).await, 5500, "{known:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_is_new_or_always_slow_has_not_stalled() {
    let layer = knowing(&[]).await;
    for _ in 0..2 {
        assert_eq!(served(flow(&layer, &["/poll"], 30, 25.0).await).await, 1500);
    }
}

#[tokio::test(start_paused = true)]
async fn routes_that_stop_answering_share_the_headroom() {
    for paths in [&["/a"][..], &["/a", "/b", "/c", "/d"]] {
        let layer = knowing(paths).await;
        flow(&layer, paths, 10, HANGS).await;
        let snapshot = layer.snapshot();
        // Each route has had three probes. The others wait for 1.5 s.
        assert_eq!(snapshot.running, 160 + 3 * paths.len(), "{paths:?}");
        assert!((69..=76).contains(&snapshot.queued), "{paths:?}: {snapshot:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_route_does_not_hold_back_rare_calls_to_others() {
    let layer = knowing(&["/a", "/known"]).await;
    flow(&layer, &["/a"], 10, HANGS).await;
    let calls = ["/known", "/new"].map(|path| spawn_call(&layer, path, 0.01));
    assert_eq!(served(calls.into()).await, 2);
}

#[tokio::test(start_paused = true)]
async fn calls_that_hang_do_not_crowd_out_those_that_succeed() {
    let layer = knowing(&["/a"]).await;
    for _ in 0..20 {
        (0..100).for_each(|_| _ = spawn_call(&layer, "/a", HANGS));
        assert!(spawn_call(&layer, "/a", 0.5).await.unwrap());
    }
    assert_eq!(layer.snapshot().running, 2000);
}

#[tokio::test(start_paused = true)]
async fn the_first_success_frees_the_calls_that_were_held_back() {
    let layer = knowing(&["/a"]).await;
    // The headroom is used up after 3.2 s, and the first answer comes after 4.5 s.
    let calls = flow(&layer, &["/a"], 4, 4.5).await;
    assert_eq!(layer.snapshot().queued, 40);
    assert_eq!(served(calls).await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_probe_finds_that_a_route_is_back_while_its_old_calls_still_hang() {
    let layer = knowing(&["/a"]).await;
    flow(&layer, &["/a"], 10, HANGS).await;
    flow(&layer, &["/a"], 1, 0.01).await;
    assert_eq!(served(flow(&layer, &["/a"], 5, 0.01).await).await, 250);
}

#[tokio::test(start_paused = true)]
async fn held_calls_are_bounded_by_the_queue_and_leave_it_when_dropped() {
    let layer = BulkheadConfig::default().headroom(160).queue(5).build().unwrap();
    assert!(spawn_call(&layer, "/a", 0.01).await.unwrap());
    let calls = flow(&layer, &["/a"], 4, HANGS).await;
    assert_eq!(layer.snapshot().queued, 5);
    calls.iter().for_each(JoinHandle::abort);
    sleep(secs(0.01)).await;
    assert_eq!((layer.snapshot().running, layer.snapshot().queued), (0, 0));
}
