//! What opens a circuit, and what does not.

use seawall_circuit_breaker::CircuitBreakerConfig as Config;
use seawall_core::{CircuitState::*, Error, ErrorKind, Verdict, context::DeadlineScope};

use crate::rig::*;

fn half_of_four() -> Config {
    Config::default().failure_rate(0.5).min_calls(4).window(secs(10.0))
}

#[tokio::test(start_paused = true)]
async fn twenty_server_errors_open_it_and_client_errors_never_do() {
    let rig = Rig::new(Config::default());
    rig.calls(100, 404).await;
    rig.calls(100, 429).await;
    rig.assert_opens_after(20).await;
}

#[tokio::test(start_paused = true)]
async fn five_failures_open_it_once_they_span_a_second() {
    let rig = Rig::new(Config::default());
    rig.calls(1, 500).await;
    pass(1.0).await;
    rig.assert_opens_after(4).await;

    let rig = Rig::new(Config::default());
    rig.calls(1, 500).await;
    pass(0.999).await;
    rig.assert_opens_after(19).await;
}

#[tokio::test(start_paused = true)]
async fn a_run_must_be_longer_while_runs_are_common() {
    let rig = Rig::new(Config::default());
    rig.calls(8, 500).await;
    rig.calls(1, 200).await;
    rig.assert_opens_after(40).await;
}

#[tokio::test(start_paused = true)]
async fn a_short_run_lowers_the_bar_less_than_no_run_does() {
    for (short, bar) in [(1, 58), (0, 50)] {
        let rig = Rig::new(Config::default());
        for run in [16, short] {
            rig.calls(run, 500).await;
            rig.calls(1, 200).await;
        }
        rig.assert_opens_after(bar).await;
    }
}

#[tokio::test(start_paused = true)]
async fn failures_from_an_earlier_state_only_raise_the_bar() {
    let rig = Rig::new(Config::default());
    let earlier = [(); 24].map(|()| rig.start());
    rig.layer.handle().reset();
    for call in earlier {
        call.answer(500).await.unwrap();
    }
    rig.calls(1, 200).await;
    rig.assert_opens_after(80).await;
}

#[tokio::test(start_paused = true)]
async fn successes_make_it_forget_that_runs_were_common() {
    let rig = Rig::new(Config::default());
    rig.calls(19, 500).await;
    rig.calls(20, 200).await;
    rig.assert_opens_after(20).await;
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_serves_one_call_in_ten_stays_in_use() {
    let rig = Rig::new(Config::default());
    for _ in 0..100 {
        rig.calls(9, 500).await;
        rig.calls(1, 200).await;
        pass(0.5).await;
    }
    assert!(rig.events("circuit").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_count_is_exact_however_slowly_or_often_it_is_approached() {
    let rig = Rig::new(Config::default().consecutive_failures(30));
    for _ in 0..29 {
        rig.calls(1, 500).await;
        pass(5.0).await;
    }
    rig.calls(1, 200).await;
    rig.assert_opens_after(30).await;
}

#[tokio::test(start_paused = true)]
async fn a_rate_replaces_the_rule_for_outages() {
    Rig::new(Config::default().failure_rate(1.0).min_calls(50)).assert_opens_after(50).await;
}

#[tokio::test(start_paused = true)]
async fn the_rate_and_the_minimum_are_both_inclusive() {
    for (successes, state) in [(8, Closed), (9, Open), (10, Closed)] {
        let rig = Rig::new(Config::default().failure_rate(0.1).min_calls(10));
        rig.calls(successes, 200).await;
        rig.calls(1, 500).await;
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_counts_until_it_is_exactly_a_window_old() {
    for (age, more) in [(9.999, 1), (10.0, 4)] {
        let rig = Rig::new(half_of_four());
        rig.calls(3, 500).await;
        pass(age).await;
        rig.assert_opens_after(more).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_window_rolls_and_keeps_its_newer_calls() {
    for (statuses, state) in [(&[200, 200, 500][..], Open), (&[500, 500], Closed)] {
        let rig = Rig::new(half_of_four());
        rig.calls(1, 200).await;
        pass(9.999).await;
        for &status in statuses {
            rig.calls(1, status).await;
        }
        assert_eq!(rig.state(), Closed);
        pass(0.001).await;
        rig.calls(1, 500).await;
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_count_window_holds_the_last_calls_whatever_their_age() {
    let rig = Rig::new(Config::default().failure_rate(0.75).window_calls(4));
    rig.calls(2, 500).await;
    rig.calls(9, 200).await;
    rig.calls(1, 500).await;
    pass(3600.0).await;
    rig.assert_opens_after(2).await;
}

#[tokio::test(start_paused = true)]
async fn slow_successes_open_it() {
    let rig = Rig::new(Config::default().slow_after(secs(2.0)).min_calls(4));
    for (latency, state) in [(2.0, Closed), (1.999, Closed), (0.0, Closed), (2.0, Open)] {
        let call = rig.start();
        pass(latency).await;
        call.answer(200).await.unwrap();
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn local_refusals_count_neither_way() {
    let rig = Rig::new(Config::default().consecutive_failures(2));
    rig.calls(1, 500).await;
    for kind in [ErrorKind::BulkheadFull, ErrorKind::RateLimited].repeat(50) {
        let error = rig.start().reply(Err(Error::from(kind).into())).await.unwrap_err();
        assert_eq!(error.kind(), kind);
    }
    rig.assert_opens_after(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_judge_decides_what_is_a_failure() {
    let rig = Rig::new(hair_trigger().judge(|outcome| {
        Some(if outcome.status()? == 404 { Verdict::FAILURE } else { Verdict::IGNORE })
    }));
    rig.calls(3, 500).await;
    rig.calls(1, 404).await;
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_is_a_failure_only_past_its_deadline() {
    let rig = Rig::new(hair_trigger());
    drop(rig.start());
    for (waited, state) in [(0.999, Closed), (1.0, Open)] {
        let (_limit, call) = DeadlineScope::start(secs(1.0), || rig.start());
        pass(waited).await;
        drop(call);
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn results_from_an_earlier_state_change_nothing() {
    let rig = Rig::new(hair_trigger());
    let [failure, success, dropped] = [(); 3].map(|()| rig.start());
    rig.calls(1, 500).await;
    pass(0.5).await;
    assert_eq!(failure.answer(503).await.unwrap().status(), 503);
    assert_eq!(rig.refused().await, Some(secs(0.5)));

    pass(0.5).await;
    let _probe = rig.start();
    success.answer(200).await.unwrap();
    drop(dropped);
    rig.refused().await;
    assert_eq!(rig.events("circuit"), ["open", "half_open"]);
    assert_eq!(rig.events("stale_result"), ["failure", "other"]);
}
