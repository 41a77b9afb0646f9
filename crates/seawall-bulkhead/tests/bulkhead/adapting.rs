//! The adaptive limit, against upstreams that are overloaded or merely slow.

use std::{convert::Infallible, sync::Arc, time::Duration};

use seawall_bulkhead::{BulkheadConfig, BulkheadLayer};
use seawall_core::{Hooks, Settings};
use tokio::{sync::Semaphore, time::sleep};
use tower::{Layer, ServiceExt, service_fn};

use crate::rig::*;

const CEILING: usize = 1000;
const UNLIMITED: usize = 1 << 20;

fn capped() -> BulkheadConfig {
    BulkheadConfig::default().max_limit(CEILING)
}

/// An upstream with workers behind a queue, called 100 times a second.
struct Load {
    layer: BulkheadLayer,
    workers: Arc<Semaphore>,
    dice: fastrand::Rng,
}

impl Load {
    fn new(config: BulkheadConfig, workers: usize) -> Self {
        let (layer, workers) = (config.build().unwrap(), Arc::new(Semaphore::new(workers)));
        Self { layer, workers, dice: fastrand::Rng::with_seed(1) }
    }

    /// Runs for `seconds` with work of this mean length. Gives the limit after each second.
    async fn run(&mut self, seconds: usize, work: f64) -> Vec<usize> {
        let mut limits = Vec::new();
        for _ in 0..seconds {
            for _ in 0..100 {
                let (workers, work) = (self.workers.clone(), secs(work * (0.5 + self.dice.f64())));
                let upstream =
                    service_fn(move |request: http::Request<Arc<Semaphore>>| async move {
                        let _worker = request.body().acquire().await;
                        sleep(work).await;
                        Ok::<_, Infallible>(Response::default())
                    });
                tokio::spawn(self.layer.layer(upstream).oneshot(http::Request::new(workers)));
                sleep(Duration::from_millis(10)).await;
            }
            limits.push(self.layer.snapshot().limit);
        }
        limits
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_hang_do_not_crowd_out_those_that_succeed() {
    let rig = Rig::new(BulkheadConfig::default().headroom(10).max_limit(25).queue(0));
    let mut hung = rig.start_many(9);
    rig.start().reply(Err("failed".into())).await.unwrap_err();
    for limit in [10, 20, 25] {
        assert_eq!(rig.layer.snapshot().limit, limit);
        hung.extend(rig.start_many(limit - 1 - hung.len()));
        rig.start().succeed().await;
    }
    drop(hung);
    rig.start().succeed().await;
    assert_eq!(rig.layer.snapshot().limit, 11);
}

#[tokio::test(start_paused = true)]
async fn overload_lowers_the_limit_to_three_seconds_of_work_and_its_end_lifts_it() {
    let mut load = Load::new(capped(), 8);
    let limits = load.run(30, 0.2).await;
    // 60 calls a second pile up in front of 40, so the backlog is 9 s long after 6 s.
    assert_eq!(limits[4], CEILING);
    assert!((300..420).contains(&limits[7]), "{limits:?}");
    assert!((105..135).contains(&limits[29]), "{limits:?}");
    assert_eq!(load.run(8, 0.02).await[7], CEILING);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_that_stays_under_the_bound_is_left_alone() {
    assert_eq!(Load::new(capped(), 16).run(25, 0.2).await, [CEILING; 25]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_upstream_with_room_to_spare_keeps_its_limit() {
    let mut load = Load::new(capped(), UNLIMITED);
    for work in [0.02, 6.0, 0.5, 9.0] {
        assert_eq!(load.run(20, work).await, [CEILING; 20]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_costs_throughput_is_lifted() {
    let mut load = Load::new(capped(), 8);
    load.run(20, 0.2).await;
    load.workers.add_permits(UNLIMITED);
    assert_eq!(load.run(40, 6.0).await[39], CEILING);
}

#[tokio::test(start_paused = true)]
async fn a_pause_in_traffic_does_not_lift_the_limit() {
    let mut load = Load::new(capped(), 8);
    load.run(20, 0.2).await;
    sleep(secs(60.0)).await;
    let limits = load.run(20, 0.2).await;
    assert!(limits.iter().all(|&limit| limit < 300), "{limits:?}");
}

#[tokio::test(start_paused = true)]
async fn the_limit_stops_at_its_floor() {
    let limits = Load::new(capped().min_limit(200), 8).run(30, 0.2).await;
    assert_eq!(limits[29], 200);
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_a_lowered_limit_unless_it_fixes_one() {
    let mut load = Load::new(capped(), 8);
    let lowered = load.run(10, 0.2).await[9];
    load.layer = capped().assemble(&Hooks::default(), Some(&load.layer));
    assert_eq!(load.layer.snapshot().limit, lowered);
    load.layer = fixed(900, 0).assemble(&Hooks::default(), Some(&load.layer));
    assert_eq!(load.run(20, 0.2).await, [900; 20]);
}

#[tokio::test(start_paused = true)]
async fn the_largest_and_smallest_settings_serve() {
    for (backlog, limit) in [(Duration::MAX, usize::MAX), (Duration::from_nanos(1), 1)] {
        let config = capped().max_backlog(backlog).max_wait(backlog);
        Load::new(config.headroom(limit).max_limit(limit).min_limit(limit), 8).run(3, 0.2).await;
    }
}
