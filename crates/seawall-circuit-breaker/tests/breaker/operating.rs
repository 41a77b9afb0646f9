//! Handles, keys, settings and reloads.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use seawall_circuit_breaker::{CircuitBreakerConfig as Config, CircuitBreakerHandle};
use seawall_core::{CircuitState::*, Hooks, Key, Settings};

use crate::rig::*;

const A: &str = "https://a.test";
const B: &str = "https://b.test";

#[tokio::test(start_paused = true)]
async fn isolation_covers_keys_not_yet_seen_and_lasts_until_a_reset() {
    let rig = Rig::new(hair_trigger().key(Key::origin()));
    let handle = rig.layer.handle();
    rig.start_at(A).answer(200).await.unwrap();
    handle.isolate();
    pass(3600.0).await;
    assert_eq!(rig.refused().await, None);
    assert!(rig.start_at(B).answer(200).await.is_err());
    assert_eq!((handle.state(), handle.state_of(B)), (Isolated, Isolated));
    handle.reset();
    rig.start_at(B).answer(200).await.unwrap();
    assert_eq!(rig.events("circuit"), ["isolated", "closed"]);
}

#[tokio::test(start_paused = true)]
async fn each_key_opens_and_is_operated_alone() {
    let rig = Rig::new(hair_trigger().key(Key::origin()));
    let handle = rig.layer.handle();
    rig.start_at(A).answer(500).await.unwrap();
    rig.start_at(B).answer(200).await.unwrap();
    assert_eq!([handle.state_of(A), handle.state_of(B), handle.state()], [Open, Closed, Open]);
    handle.isolate_key(B);
    let snapshot = handle.snapshot();
    assert_eq!((snapshot.open, snapshot.half_open, snapshot.isolated, snapshot.keys), (1, 0, 1, 2));
    handle.reset_key(A);
    rig.start_at(A).answer(200).await.unwrap();
    assert!(rig.start_at(B).answer(200).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_churn_of_keys_is_bounded_and_spares_an_open_circuit_until_it_is_deserted() {
    let rig = Rig::new(hair_trigger().key(Key::origin()).max_keys(8));
    rig.start_at(A).answer(500).await.unwrap();
    for host in 0..2000 {
        rig.start_at(&format!("https://{host}.test")).answer(200).await.unwrap();
    }
    assert_eq!((rig.layer.snapshot().keys, rig.layer.handle().state_of(A)), (8, Open));

    for (later, state) in [(300.0, Open), (1.0, Closed)] {
        pass(later).await;
        for host in 0..20 {
            rig.start_at(&format!("https://{host}.{state:?}")).answer(500).await.unwrap();
        }
        assert_eq!(rig.layer.handle().state_of(A), state);
    }
}

#[tokio::test(start_paused = true)]
async fn observing_changes_state_and_refuses_nothing() {
    let rig = Rig::opened(hair_trigger().observe_only(true)).await;
    rig.calls(3, 200).await;
    assert_eq!((rig.state(), rig.events("would_refuse").len()), (Open, 3));
    pass(1.0).await;
    rig.calls(1, 200).await;
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_listener_can_reset_the_breaker_and_panic() {
    let handle = Arc::new(OnceLock::<CircuitBreakerHandle>::new());
    let shared = handle.clone();
    let rig = Rig::new(hair_trigger().on_event(move |_| {
        if shared.wait().snapshot().open == 1 {
            shared.wait().reset();
            panic!("a careless listener");
        }
    }));
    handle.set(rig.layer.handle()).unwrap();
    rig.calls(2, 500).await;
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_the_counts_the_break_and_the_calls_in_flight() {
    let config = || hair_trigger().open_for(secs(30.0));
    let mut rig = Rig::new(config().consecutive_failures(5));
    rig.calls(1, 500).await;
    let in_flight = rig.start();
    rig.layer = config().consecutive_failures(3).assemble(&Hooks::default(), Some(&rig.layer));
    in_flight.answer(500).await.unwrap();
    rig.assert_opens_after(1).await;

    pass(10.0).await;
    rig.layer = Config::default().assemble(&Hooks::default(), Some(&rig.layer));
    assert_eq!(rig.refused().await, Some(secs(20.0)));
    pass(20.0).await;
    rig.calls(1, 200).await;
    assert_eq!(rig.state(), Closed);
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    let (base, zero) = (Config::default, Duration::ZERO);
    for (config, name) in [
        (base().consecutive_failures(0), "consecutive_failures"),
        (base().failure_rate(0.0), "failure_rate"),
        (base().failure_rate(f64::NAN), "failure_rate"),
        (base().slow_rate(1.01), "slow_rate"),
        (base().slow_after(zero), "slow_after"),
        (base().window(zero), "window"),
        (base().window_calls(0), "window_calls"),
        (base().window_calls(10_001), "window_calls"),
        (base().min_calls(0), "min_calls"),
        (base().open_for(zero), "open_for"),
        (base().max_open_for(secs(9.0)), "max_open_for"),
        (hair_trigger().max_open_for(secs(0.9)), "max_open_for"),
        (base().probes(0), "probes"),
        (base().probe_timeout(zero), "probe_timeout"),
        (base().probe_interval(zero), "probe_interval"),
        (base().hold(zero), "hold"),
        (base().max_held(0), "max_held"),
        (base().max_keys(0), "max_keys"),
    ] {
        assert_eq!(config.build().unwrap_err().path(), name);
    }
}

#[tokio::test(start_paused = true)]
async fn the_largest_and_smallest_settings_serve() {
    for (time, count) in [(Duration::MAX, u32::MAX), (Duration::from_nanos(1), 1)] {
        let fixed = Config::default().open_for(time).max_open_for(time).slow_after(time);
        let fixed = fixed.window(time).min_calls(count).probes(count).probe_timeout(time);
        for config in [Config::default().probe_interval(time), fixed] {
            let rig =
                Rig::opened(config.hold(time).max_held(usize::MAX).max_keys(usize::MAX)).await;
            for status in [500, 500, 200, 500] {
                pass(1.0).await;
                let _ = rig.start().answer(status).await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_host_is_refused_because_others_are_dead() {
    for config in [hair_trigger(), hair_trigger().max_keys(100)] {
        let rig = Rig::new(config.key(Key::origin()));
        for host in 0..40_000 {
            rig.start_at(&format!("https://{host}.dead")).answer(500).await.unwrap();
        }
        for host in 0..100 {
            rig.start_at(&format!("https://{host}.well")).answer(200).await.unwrap();
        }
        assert_eq!(rig.layer.handle().state_of("https://50.dead"), Open);
    }
}

#[tokio::test(start_paused = true)]
async fn reading_or_resetting_a_key_adds_none() {
    let handle = Rig::new(hair_trigger().key(Key::origin())).layer.handle();
    assert_eq!(handle.state_of(A), Closed);
    handle.reset_key(B);
    assert_eq!(handle.snapshot().keys, 0);
}

#[tokio::test(start_paused = true)]
async fn an_origin_is_one_circuit_however_it_is_spelled() {
    let spellings =
        [A, "https://a.test/", "https://a.test:443", "HTTPS://A.Test/x?y", "https://u:p@a.test."];
    for isolated in spellings {
        let rig = Rig::new(hair_trigger().key(Key::origin()));
        rig.layer.handle().isolate_key(isolated);
        for called in spellings {
            assert!(rig.start_at(called).answer(200).await.is_err(), "{isolated}, {called}");
            assert_eq!(rig.layer.handle().state_of(called), Isolated);
        }
        rig.start_at("http://a.test:443").answer(200).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_no_call_can_have_is_remarked_on() {
    for (key, text) in [
        ("none", A),
        ("origin", "a.test"),
        ("origin", "a.test:443"),
        ("origin", "https://a.test:https"),
        ("origin", "https://*.test"),
        ("peer", "10.0.0.0/8"),
        ("header:x-tenant", "two\nlines"),
    ] {
        let rig = Rig::new(hair_trigger().key(key.parse::<Key>().unwrap()));
        rig.layer.handle().isolate_key(text);
        assert_eq!((rig.events("remark").len(), rig.layer.snapshot().keys), (1, 0), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handle_reads_keys_as_the_latest_reload_does() {
    let mut rig = Rig::new(hair_trigger());
    let handle = rig.layer.handle();
    rig.layer = hair_trigger().key(Key::origin()).assemble(&Hooks::default(), Some(&rig.layer));
    handle.isolate_key("https://a.test/");
    assert!(rig.start_at(A).answer(200).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn only_a_key_that_was_isolated_by_name_is_never_forgotten() {
    let rig = Rig::new(hair_trigger().key(Key::origin()).max_keys(8));
    let handle = rig.layer.handle();
    handle.isolate_key(A);
    for host in 0..100 {
        let _ = rig.start_at(&format!("https://{host}.test")).answer(500).await;
        handle.isolate();
    }
    assert_eq!(handle.snapshot().keys, 8);
    handle.reset();
    handle.isolate_key(A);
    for host in 0..100 {
        rig.start_at(&format!("https://{host}.test")).answer(500).await.unwrap();
    }
    assert_eq!(handle.state_of(A), Isolated);
}

#[tokio::test(start_paused = true)]
async fn the_callers_held_by_all_circuits_have_a_bound() {
    let rig = Rig::new(hair_trigger().hold(secs(5.0)).key(Key::origin()));
    let mut calls = Vec::new();
    for host in 0..20 {
        let uri = format!("https://{host}.test");
        rig.start_at(&uri).answer(500).await.unwrap();
        calls.extend((0..4096).map(|_| rig.start_at(&uri)));
    }
    assert!((60_000..=65_536).contains(&rig.layer.snapshot().held));
}
