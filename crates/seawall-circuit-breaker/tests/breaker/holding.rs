//! Callers that wait out a short outage.

use std::time::Duration;

use futures_util::FutureExt;
use seawall_circuit_breaker::CircuitBreakerConfig as Config;
use seawall_core::{ErrorKind, Hooks, Settings, context::DeadlineScope};
use tokio::time::Instant;
use tower::{Layer, Service, service_fn};

use crate::rig::*;

fn holding(open_for: f64) -> Config {
    hair_trigger().open_for(secs(open_for)).hold(secs(3.0))
}

/// A half-open circuit that opened a second ago, and its probe.
async fn probing(config: Config) -> (Rig, Pending) {
    let rig = Rig::opened(config).await;
    pass(1.0).await;
    let probe = rig.start();
    (rig, probe)
}

async fn time_to_refusal(call: Pending) -> Duration {
    let began = Instant::now();
    assert_eq!(call.answer(200).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    began.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_held_call_becomes_the_probe() {
    let (rig, began) = (Rig::opened(holding(1.025)).await, Instant::now());
    rig.calls(1, 200).await;
    assert_eq!(began.elapsed(), secs(1.025));
    assert!(rig.events("refused").is_empty());
}

#[tokio::test(start_paused = true)]
async fn held_calls_go_soon_after_the_circuit_closes() {
    let (rig, probe) = probing(holding(1.0)).await;
    let (held, began) = (rig.start(), Instant::now());
    probe.answer(200).await.unwrap();
    held.answer(200).await.unwrap();
    assert_eq!((began.elapsed(), rig.layer.snapshot().held), (50 * TICK, 0));
}

#[tokio::test(start_paused = true)]
async fn holding_ends_when_the_circuit_is_no_longer_young() {
    let (rig, _probe) = probing(holding(1.0)).await;
    assert_eq!(time_to_refusal(rig.start()).await, secs(2.0));
    rig.refused().await;
}

#[tokio::test(start_paused = true)]
async fn a_break_as_long_as_the_hold_refuses_at_once_throughout() {
    let rig = Rig::opened(holding(3.0)).await;
    rig.refused().await;
    pass(2.999).await;
    rig.refused().await;
}

#[tokio::test(start_paused = true)]
async fn no_call_is_held_or_sent_past_its_deadline() {
    let (rig, probe) = probing(holding(1.0)).await;
    let (mut limit, mut held) = DeadlineScope::start(20 * TICK, || rig.start());
    probe.answer(200).await.unwrap();
    let began = Instant::now();
    let result = std::future::poll_fn(|cx| limit.enter(|| held.future.as_mut().poll(cx))).await;
    assert_eq!((result.unwrap_err().kind(), began.elapsed()), (ErrorKind::CircuitOpen, 20 * TICK));
}

#[tokio::test(start_paused = true)]
async fn only_so_many_are_held_and_one_that_leaves_makes_room() {
    let rig = Rig::opened(holding(1.0).max_held(2)).await;
    let [first, _second] = [(); 2].map(|()| rig.start());
    rig.refused().await;
    assert_eq!(rig.layer.snapshot().held, 2);
    drop(first);
    rig.calls(1, 200).await;
}

#[tokio::test(start_paused = true)]
async fn isolating_refuses_those_that_are_held() {
    let rig = Rig::opened(holding(1.0)).await;
    let held = rig.start();
    rig.layer.handle().isolate();
    assert_eq!(time_to_refusal(held).await, 50 * TICK);
    rig.refused().await;
}

#[tokio::test(start_paused = true)]
async fn callers_of_a_slow_upstream_are_held_while_a_probe_could_bring_news() {
    let rig = Rig::new(Config::default().hold(secs(3.0)));
    let slow = rig.start();
    pass(6.0).await;
    slow.answer(200).await.unwrap();
    rig.calls(20, 500).await;
    rig.stay_down(60.0).await;
    let held = rig.start();
    let began = Instant::now();
    held.answer(200).await.unwrap();
    // Probes of an upstream four times slower than is prompt go sixteen times as often.
    assert_eq!(began.elapsed(), 47 * TICK);
}

#[tokio::test(start_paused = true)]
async fn for_a_while_after_the_hold_callers_wait_for_the_next_probe() {
    let rig = Rig::opened(Config::default().hold(secs(2.0))).await;
    rig.stay_down(7.999).await;
    let held = rig.start();
    assert_eq!(rig.layer.snapshot().held, 1);
    drop(held);
    pass(0.001).await;
    rig.refused().await;
}

#[tokio::test(start_paused = true)]
async fn a_refusal_allocates_nothing() {
    let rig = Rig::opened(holding(30.0)).await;
    let quiet = holding(30.0).assemble(&Hooks::default(), Some(&rig.layer));
    let mut service = quiet.layer(service_fn(|_| async { Reply::Ok(response(200)) }));
    let mut refuse = || {
        assert!(service.call(http::Request::new(())).now_or_never().unwrap().is_err());
    };
    refuse();
    assert_eq!(allocation_counter::measure(refuse).count_total, 0);
}

#[tokio::test(start_paused = true)]
async fn a_caller_waits_for_a_paced_probe_that_is_out_though_the_next_is_far_off() {
    let rig = Rig::opened(Config::default().hold(secs(3.0))).await;
    pass(1.0).await;
    let probe = rig.start();
    let (_limit, held) = DeadlineScope::start(60 * TICK, || rig.start());
    probe.answer(200).await.unwrap();
    held.answer(200).await.unwrap();
}
