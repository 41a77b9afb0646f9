//! How an open circuit finds out that the upstream is back.

use std::{
    panic::AssertUnwindSafe,
    sync::Barrier,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::FutureExt;
use seawall_circuit_breaker::CircuitBreakerConfig as Config;
use seawall_core::{BoxError, CircuitState::*, ErrorKind};
use tower::{Layer, Service, ServiceExt};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn a_break_refuses_with_the_time_left_and_then_admits_a_probe() {
    let rig = Rig::opened(hair_trigger()).await;
    assert_eq!(rig.refused().await, Some(secs(1.0)));
    pass(0.999).await;
    assert_eq!(rig.refused().await, Some(TICK));
    pass(0.001).await;
    rig.calls(1, 500).await;
    assert_eq!(rig.refused().await, Some(secs(1.0)));
    pass(1.0).await;
    rig.calls(2, 200).await;
    assert_eq!(rig.events("circuit"), ["open", "half_open", "open", "half_open", "closed"]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_of_the_users_own_comes_with_a_break() {
    let base = Config::default;
    for config in [base().consecutive_failures(2), base().failure_rate(0.5)] {
        assert_eq!(Rig::opened(config.hold(secs(2.5))).await.refused().await, Some(secs(5.0)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_break_doubles_to_its_cap_and_starts_afresh_after_a_close() {
    let rig = Rig::opened(hair_trigger().max_open_for(secs(5.0))).await;
    for (expected, status) in [(1.0, 500), (2.0, 500), (4.0, 500), (5.0, 500), (5.0, 200)] {
        assert_eq!(rig.refused().await, Some(secs(expected)));
        pass(expected).await;
        rig.calls(1, status).await;
    }
    rig.calls(1, 500).await;
    assert_eq!(rig.refused().await, Some(secs(1.0)));
}

#[tokio::test(start_paused = true)]
async fn a_probe_with_no_verdict_gives_its_place_to_the_next() {
    let rig = Rig::opened(hair_trigger()).await;
    pass(1.0).await;
    drop(rig.start());
    let mut polled = rig.start();
    assert!(polled.is_admitted().await);
    drop(polled);
    let panicking = { rig.start() }.future;
    assert!(AssertUnwindSafe(panicking).catch_unwind().await.is_err());
    rig.calls(1, 429).await;
    assert_eq!(rig.state(), HalfOpen);
    rig.calls(1, 200).await;
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_hangs_is_replaced_and_its_late_result_is_not_counted() {
    for (open_for, patience) in [(1.0, 30.0), (60.0, 60.0)] {
        let rig = Rig::opened(hair_trigger().open_for(secs(open_for))).await;
        pass(open_for).await;
        let hung = rig.start();
        pass(patience - 0.001).await;
        assert_eq!(rig.refused().await, None);
        pass(0.001).await;
        let next = rig.start();
        hung.answer(200).await.unwrap();
        assert_eq!(rig.state(), HalfOpen);
        next.answer(200).await.unwrap();
        assert_eq!(rig.events("circuit"), ["open", "half_open", "closed"]);
    }
}

#[tokio::test(start_paused = true)]
async fn one_slow_probe_decides_whatever_the_minimum_volume() {
    let config = Config::default().failure_rate(0.5).min_calls(10).window(secs(1.0));
    let rig = Rig::opened(config.open_for(secs(1.0))).await;
    for (status, state) in [(500, Open), (200, Closed)] {
        pass(1.0).await;
        let probe = rig.start();
        pass(5.0).await;
        rig.refused().await;
        probe.answer(status).await.unwrap();
        assert_eq!(rig.state(), state);
    }
    rig.assert_opens_after(10).await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_probe_fails_where_slow_calls_count() {
    let rig = Rig::opened(hair_trigger().slow_after(secs(2.0))).await;
    pass(1.0).await;
    let probe = rig.start();
    pass(2.0).await;
    probe.answer(200).await.unwrap();
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn of_a_hundred_threads_only_the_allowed_probes_pass_and_all_must_succeed() {
    let rig = Rig::opened(hair_trigger().probes(2)).await;
    pass(1.0).await;
    let (barrier, runtime) = (Barrier::new(100), tokio::runtime::Handle::current());
    let calls = std::thread::scope(|scope| {
        let start = || {
            let _clock = runtime.enter();
            barrier.wait();
            rig.start()
        };
        [(); 100].map(|()| scope.spawn(start)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(rig.events("refused").len(), 98);
    assert_eq!(rig.events("circuit"), ["open", "half_open"]);
    let mut states = Vec::new();
    for call in calls {
        states.extend(call.answer(200).await.ok().map(|_| rig.state()));
    }
    assert_eq!(states, [HalfOpen, Closed]);
}

#[tokio::test(start_paused = true)]
async fn paced_probes_grow_apart_with_the_age_of_the_outage() {
    let rig = Rig::opened(Config::default().probe_interval(secs(1.0))).await;
    assert_eq!(rig.refused().await, Some(10 * TICK));
    for (later, interval) in
        [(0.01, 0.01), (1.59, 0.1), (2.4, 0.25), (4.0, 0.5), (4.0, 0.75), (5.0, 1.0)]
    {
        pass(later).await;
        rig.calls(1, 500).await;
        assert_eq!(rig.refused().await, Some(secs(interval)));
    }
    assert_eq!(rig.events("circuit"), ["open"]);
}

#[tokio::test(start_paused = true)]
async fn paced_probes_do_not_wait_for_each_other_and_any_success_closes() {
    let rig = Rig::opened(Config::default()).await;
    pass(1.0).await;
    let first = rig.start();
    pass(1.0).await;
    rig.calls(1, 500).await;
    first.answer(200).await.unwrap();
    assert_eq!(rig.events("circuit"), ["open", "closed"]);
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_never_asks_the_inner_service() {
    #[derive(Clone)]
    struct Untouchable;

    impl Service<http::Request<()>> for Untouchable {
        type Response = Response;
        type Error = BoxError;
        type Future = std::future::Pending<Reply>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
            panic!("polled")
        }

        fn call(&mut self, _: http::Request<()>) -> Self::Future {
            panic!("called")
        }
    }

    let rig = Rig::opened(hair_trigger()).await;
    let call = rig.layer.layer(Untouchable).oneshot(http::Request::new(()));
    assert_eq!(call.now_or_never().unwrap().unwrap_err().kind(), ErrorKind::CircuitOpen);
}

#[tokio::test(start_paused = true)]
async fn from_any_state_time_and_successes_close_it() {
    for seed in 0..300 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut config =
            Config::default().consecutive_failures(dice.bool().then(|| dice.u32(1..4)));
        if dice.bool() {
            config = config.failure_rate(0.5).min_calls(2);
        }
        if dice.bool() {
            config = config.open_for(secs(1.0)).probes(dice.u32(1..4));
        }
        let rig = Rig::new(config);
        let mut out = Vec::new();
        for _ in 0..60 {
            match dice.u8(..8) {
                0..3 => out.push(rig.start()),
                3 => tokio::time::advance(Duration::from_millis(dice.u64(..2000))).await,
                _ if out.is_empty() => {}
                4 => drop(out.swap_remove(dice.usize(..out.len()))),
                _ => {
                    let status = [200, 429, 500, 500][dice.usize(..4)];
                    let _ = out.swap_remove(dice.usize(..out.len())).answer(status).await;
                }
            }
        }
        pass(30.0).await;
        rig.calls(3, 200).await;
        assert_eq!(rig.state(), Closed, "seed {seed}");
    }
}
