//! With no pipeline, each figure can be worked out by hand.

use std::time::Duration;

use http::StatusCode;
use seawall_sim::{
    Behaviour, HopLayer, NoPipeline, Pick, Request, Scenario, Score, Target, Upstream, standard,
    sweep,
};
use tower::{ServiceBuilder, ServiceExt, layer::layer_fn, service_fn, timeout::TimeoutLayer};

use crate::secs;

fn bare(scenario: &Scenario) -> Score {
    scenario.run(1, NoPipeline::new).score()
}

fn quiet() -> Scenario {
    Scenario::new("quiet").rate(10.0)
}

#[track_caller]
fn assert_near(got: f64, expected: f64, tolerance: f64) {
    assert!((got - expected).abs() <= tolerance, "{got} is not within {tolerance} of {expected}");
}

#[test]
fn no_pipeline_serves_what_the_upstream_does() {
    for (scenario, served) in [
        (standard::brownout(), 0.7),
        (standard::dead_shard(), 0.8),
        (standard::blip(), 0.9),
        (standard::throttled(), 6100.0 / 12_000.0),
    ] {
        let score = bare(&scenario.duration(secs(91)));
        assert_near(score.served, served, 0.012);
        assert_near(score.wait.as_secs_f64(), 0.020, 0.0002);
        assert_eq!((score.load, score.recovery), (1.0, Duration::ZERO));
    }
}

#[test]
fn an_overloaded_queue_outlasts_the_fault() {
    // The backlog grows by 120 a second: waits pass 10 s after 6.5 s, and it drains as slowly.
    let score = bare(&standard::overload());
    assert_near(score.served, 0.108, 0.01);
    assert_near(score.recovery.as_secs_f64(), 57.5, 2.5);
}

#[test]
fn workers_do_the_work_of_callers_that_left() {
    let work = Behaviour::answering_in(secs(1));
    let scenario = Scenario::new("backlog").rate(0.0).workers(1).healthy(work);
    let scenario = scenario.burst(secs(0), 100).burst(secs(50), 1).burst(secs(200), 1);
    let run = scenario.run(1, || TimeoutLayer::new(secs(2)));
    let statuses: Vec<_> = run.calls()[100..].iter().map(|call| call.status).collect();
    assert_eq!(statuses, [None, Some(StatusCode::OK)]);
}

#[test]
fn callers_give_up_on_silence() {
    let score = bare(&standard::black_hole().rate(10.0));
    assert_eq!((score.served, score.wait, score.recovery), (0.0, secs(30), Duration::ZERO));
}

#[test]
fn a_late_answer_is_not_served() {
    let scenario = quiet().fault(Behaviour::answering_in(secs(10)));
    assert_near(bare(&scenario).served, 0.5, 0.06);
    assert_eq!(bare(&scenario.served_within(secs(15))).served, 1.0);
}

#[test]
fn recovery_runs_to_the_last_call_that_failed_or_was_slow() {
    let normal = Behaviour::default;
    for behaviour in [normal().resetting(Pick::All), normal().slow(Pick::All, secs(4))] {
        let score = bare(&quiet().spell(secs(95)..secs(100), behaviour));
        assert_near(score.recovery.as_secs_f64(), 9.75, 0.25);
    }
}

#[test]
fn p99_sees_a_tail_of_two_percent() {
    let score = bare(&standard::long_tail().rate(50.0));
    assert_near(score.p99.as_secs_f64(), 2.0, 0.5);
}

#[test]
fn a_seed_repeats_a_run_jitter_and_all() {
    let jittery = || {
        layer_fn(|upstream: Upstream| {
            service_fn(move |request: Request| {
                let upstream = upstream.clone();
                async move {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..100))).await;
                    upstream.oneshot(request).await
                }
            })
        })
    };
    let runs = standard::brownout().rate(10.0).runs([3, 3, 4], jittery);
    assert_eq!(runs[0].calls(), runs[1].calls());
    assert_ne!(runs[0].calls(), runs[2].calls());
}

#[test]
fn first_attempts_meet_the_same_luck_under_any_pipeline() {
    let twice = || {
        layer_fn(|upstream: Upstream| {
            service_fn(move |request: Request| {
                let first = upstream.clone().oneshot(request.clone());
                let second = upstream.clone().oneshot(request);
                async { tokio::join!(biased; first, second).0 }
            })
        })
    };
    let scenario = standard::heavy().rate(10.0);
    let (plain, doubled) = (scenario.run(5, NoPipeline::new), scenario.run(5, twice));
    assert_eq!(doubled.score().load, 2.0);
    for (plain, doubled) in plain.calls().iter().zip(doubled.calls()) {
        assert_eq!((plain.start, plain.status), (doubled.start, doubled.status));
    }
}

#[test]
fn a_hop_passes_on_the_status_and_turns_errors_into_503() {
    let fault = Behaviour::default()
        .failing(Pick::EveryNthUrl(2), StatusCode::NOT_FOUND)
        .resetting(Pick::All);
    let scenario = Scenario::new("hop").rate(0.0).burst(secs(30), 2).fault(fault);
    let run = scenario.run(1, || ServiceBuilder::new().layer(HopLayer).layer(HopLayer));
    let statuses: Vec<_> = run.calls().iter().map(|call| call.status.unwrap().as_u16()).collect();
    assert_eq!(statuses, [404, 503]);
}

#[test]
fn real_time_passes_on_the_system_clock() {
    let scenario = Scenario::new("real").rate(0.0).burst(Duration::from_millis(30), 1);
    let began = tokio::time::Instant::now();
    let run = scenario.in_real_time().run(1, NoPipeline::new);
    assert_eq!(run.calls()[0].status, Some(StatusCode::OK));
    assert!(began.elapsed() >= Duration::from_millis(40));
}

#[tokio::test]
async fn runs_inside_an_async_test() {
    assert_eq!(bare(&quiet()).served, 1.0);
}

#[test]
#[should_panic = "the layer broke"]
fn a_panic_in_the_layer_fails_the_run() {
    let broken = |_: Request| -> Request { panic!("the layer broke") };
    quiet().run(1, || ServiceBuilder::new().map_request(broken));
}

#[test]
fn a_target_is_met_at_its_figures_and_missed_past_them() {
    let score = bare(
        &quiet()
            .window(secs(30)..secs(40))
            .spell(secs(35)..secs(45), Behaviour::default().resetting(Pick::All)),
    );
    let target = |slack: f64| Target {
        served: Some(score.served / slack),
        load: Some(score.load * slack),
        wait: Some(score.wait.mul_f64(slack)),
        recovery: Some(score.recovery.mul_f64(slack)),
    };
    score.assert_meets(target(1.0));
    assert_eq!(score.misses(target(0.999)).len(), 4);
}

#[test]
fn the_sweep_blames_a_pipeline_only_for_its_own_harm() {
    let quiet = |number: &u64| sweep::case(*number).run(0, NoPipeline::new).calls().len() < 5000;
    let number = (0..).step_by(sweep::KINDS as usize).find(quiet).unwrap();
    let harmless = sweep::trial(number, NoPipeline::new);
    assert_eq!(harmless.score.served, harmless.bare_served);
    assert_eq!(harmless.misses(), [""; 0]);
    assert_eq!(sweep::trial(number, || TimeoutLayer::new(Duration::ZERO)).misses().len(), 2);
}

#[test]
#[should_panic = "the window must begin"]
fn a_run_that_ends_before_its_window_is_refused() {
    let short = seawall_sim::Scenario::new("short").duration(std::time::Duration::from_secs(20));
    short.run(1, seawall_sim::NoPipeline::new);
}

#[test]
#[should_panic = "the target is empty"]
fn a_target_that_asks_for_nothing_is_refused() {
    let scenario = seawall_sim::Scenario::new("no target").rate(1.0);
    scenario.run(1, seawall_sim::NoPipeline::new).score().assert_meets(scenario.target());
}
