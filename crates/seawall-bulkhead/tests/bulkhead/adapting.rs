//! The adaptive limit, against upstreams that are overloaded or merely slow.

use std::{
    io::{self, ErrorKind},
    sync::Arc,
    time::Duration,
};

use seawall_bulkhead::{BulkheadConfig, BulkheadLayer};
use seawall_core::{EventKind, Hooks, Settings};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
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
    /// How every call ends, if not well.
    failure: Option<ErrorKind>,
    /// How long callers wait.
    patience: Duration,
    /// The calls that come together, each 10 ms.
    at_once: usize,
}

impl Load {
    fn new(config: BulkheadConfig, workers: usize) -> Self {
        let (layer, workers) = (config.build().unwrap(), Arc::new(Semaphore::new(workers)));
        Self {
            layer,
            workers,
            dice: fastrand::Rng::with_seed(1),
            failure: None,
            patience: secs(3600.0),
            at_once: 1,
        }
    }

    /// Runs for `seconds` with work of this mean length. Gives the limit after each second.
    async fn run(&mut self, seconds: usize, work: f64) -> Vec<usize> {
        let mut limits = Vec::new();
        for _ in 0..seconds {
            for call in 1..=100 * self.at_once {
                let (workers, work) = (self.workers.clone(), secs(work * (0.5 + self.dice.f64())));
                let failure = self.failure;
                let upstream =
                    service_fn(move |request: http::Request<Arc<Semaphore>>| async move {
                        let _worker = request.body().acquire().await;
                        sleep(work).await;
                        failure.map_or(Ok(Response::default()), |kind| Err(io::Error::from(kind)))
                    });
                let answer = self.layer.layer(upstream).oneshot(http::Request::new(workers));
                tokio::spawn(timeout(self.patience, answer));
                if call % self.at_once == 0 {
                    sleep(Duration::from_millis(10)).await;
                }
            }
            limits.push(self.layer.snapshot().limit);
        }
        limits
    }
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
async fn a_mild_overload_is_left_alone_until_its_answers_are_late() {
    // 15 calls a second pile up in front of 85: the backlog is 9 s after 51 s, and answers take
    // 9.45 s after 63 s.
    let limits = Load::new(BulkheadConfig::default().max_limit(2000), 17).run(75, 0.2).await;
    assert!(limits[..58].iter().all(|&limit| limit >= 1000), "{limits:?}");
    assert!(limits[74] < 800, "{limits:?}");
}

#[tokio::test(start_paused = true)]
async fn a_surge_may_queue_for_longer_than_calls_to_an_upstream_that_has_slowed() {
    // Either way, calls come at twice the capacity, so the backlog grows by a second each second.
    for (at_once, work, falls) in [(3, 0.04, 25..32), (1, 0.12, 7..12)] {
        let mut load = Load::new(BulkheadConfig::default().surge_factor(3.0), 6);
        let ceiling = load.run(40, 0.04).await[39];
        load.at_once = at_once;
        let limits = load.run(32, work).await;
        let fell = limits.iter().position(|&limit| limit < ceiling);
        assert!(fell.is_some_and(|second| falls.contains(&second)), "{limits:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_surge_is_shed_once_a_caller_gives_up() {
    let mut load = Load::new(BulkheadConfig::default().surge_factor(3.0), 6);
    load.patience = secs(10.0);
    let ceiling = load.run(40, 0.04).await[39];
    load.at_once = 3;
    let limits = load.run(22, 0.04).await;
    assert!(limits[17] == ceiling && limits[21] < 600, "{limits:?}");
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_rose_in_a_lull_falls_when_the_overload_returns() {
    let mut load = Load::new(BulkheadConfig::default(), 8);
    load.run(30, 0.2).await;
    let mut raised = 0;
    for _ in 0..8 {
        if raised < 700 {
            raised = load.run(1, 0.02).await[0];
        }
    }
    let limits = load.run(16, 0.2).await;
    assert!((700..1000).contains(&raised) && limits[15] < 450, "{raised}, {limits:?}");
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

#[tokio::test(start_paused = true)]
async fn each_change_of_the_limit_is_one_event() {
    let (events, told) = std::sync::mpsc::channel();
    let config = capped().on_event(move |event| {
        if let EventKind::LimitChanged { limit } = event.kind {
            let _ = events.send(limit);
        }
    });
    let mut load = Load::new(config, 8);
    let last = load.run(15, 0.2).await[14];
    let told: Vec<_> = told.try_iter().collect();
    assert!(told.last() == Some(&last) && told.windows(2).all(|pair| pair[0] != pair[1]));
}

#[tokio::test(start_paused = true)]
async fn slow_failures_show_overload_and_timeouts_do_not() {
    for (kind, is_lowered) in [(ErrorKind::Other, true), (ErrorKind::TimedOut, false)] {
        let mut load = Load { failure: Some(kind), ..Load::new(capped(), 8) };
        assert_eq!(load.run(10, 0.2).await[9] < CEILING, is_lowered);
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_leave_a_queue_bring_the_limit_down_to_a_third_of_their_patience() {
    for patience in [1.0, 3.0, 6.0] {
        let mut load = Load { patience: secs(patience), ..Load::new(capped(), 4) };
        let limit = load.run(30, 0.1).await[29] as f64;
        // The workers answer 40 calls a second.
        assert!((0.25..0.5).contains(&(limit / 40.0 / patience)), "{patience}: {limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_leave_slow_work_do_not_lower_the_limit() {
    let mut load = Load { patience: secs(2.0), ..Load::new(capped(), UNLIMITED) };
    for work in [0.02, 1.5, 2.0] {
        assert_eq!(load.run(20, work).await, [CEILING; 20]);
    }
}

#[tokio::test(start_paused = true)]
async fn routes_that_skip_the_queue_neither_hide_an_overload_nor_are_shed_for_it() {
    let mut load = Load::new(BulkheadConfig::default().queue(0), 8);
    let others = [("/health", 0.0, 0.1), ("/search", 0.7, 0.1), ("/poll", 25.0, 0.01)];
    let others = others.map(|(path, takes, gap)| {
        let layer = load.layer.clone();
        tokio::spawn(async move {
            let mut calls = Vec::new();
            for _ in 0..(30.0 / gap) as usize {
                calls.push(spawn_call(&layer, path, takes));
                sleep(secs(gap)).await;
            }
            served(calls).await as f64 / (30.0 / gap).floor()
        })
    });
    let limit = load.run(30, 0.2).await[29];
    assert!((105..135).contains(&limit), "{limit}");
    for route in others {
        assert_eq!(route.await.unwrap(), 1.0);
    }
}
