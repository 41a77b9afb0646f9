//! What Seawall's presets promise.

use std::time::Duration;

use http::StatusCode;
use seawall::Pipeline;
use seawall_sim::{Behaviour, HopLayer, NoPipeline, Pick, Scenario, standard, sweep};
use tower::ServiceBuilder;

macro_rules! rows {
    ($($row:ident),*) => {
        mod preset_meets {
            use super::*;
            $(
                #[test]
                fn $row() {
                    let scenario = standard::$row();
                    scenario.score(|| scenario.preset().build_for(&scenario)).assert_meets(scenario.target());
                }
            )*
        }

        #[test]
        fn every_row_has_a_test() {
            let rows = standard::all().into_iter().chain(standard::balancing());
            let names = rows.map(|row| row.name().replace('-', "_"));
            assert_eq!(Vec::from_iter(names), [$(stringify!($row)),*]);
        }
    };
}

rows! {
    flaky, brownout, heavy, dead_shard, blip, outage, quiet_outage, black_hole, overload,
    mild_overload, throttled, burst, mixed, slow, broken_route, cron, batch, fan_out,
    queued_fan_out, slow_read, slow_write, quota, stray_429, fleet, hedged_fleet, impatient,
    health_checks, long_polls, uneven, slow_503, fast_503, fast_400, short_outage, slowdown, all_500,
    hung_node, split_routes, spike, slow_replica
}

/// Three cases of each kind. `scorecard --sweep` runs any number, from any seed.
///
/// Recovery is held to 3 s, with one exception. Where no pipeline rides out a mild overload by
/// queueing, serving as many leaves a backlog that cannot clear in 3 s. Served comes first, so the
/// bound there is no pipeline's own recovery.
#[track_caller]
fn assert_keeps_the_rule(kind: &str) {
    let numbers = (0..3 * sweep::KINDS).filter(|&number| sweep::kind(number) == kind);
    let trial = |number| {
        let case = sweep::case(number);
        sweep::trial(number, || case.preset().build_for(&case))
    };
    let trials = Vec::from_iter(numbers.map(trial));
    assert_eq!(trials.len(), 3, "there is no kind `{kind}`");
    let broken: Vec<_> = (trials.iter().filter(|trial| !trial.misses().is_empty()))
        .map(|trial| format!("{}: {}", trial.scenario.name(), trial.misses().join("; ")))
        .collect();
    assert!(broken.is_empty(), "\n{}", broken.join("\n"));
}

macro_rules! kinds {
    ($($kind:ident),*) => {
        mod never_worse_than_no_pipeline {
            $(
                #[test]
                fn $kind() {
                    super::assert_keeps_the_rule(&stringify!($kind).replace('_', "-"));
                }
            )*
        }

        #[test]
        fn every_kind_has_a_test() {
            let names = (0..sweep::KINDS).map(|number| sweep::kind(number).replace('-', "_"));
            assert_eq!(Vec::from_iter(names), [$(stringify!($kind)),*]);
        }
    };
}

kinds! {
    brownout, outage, dead_shard, blips, hangs, black_hole, resets, throttled, slowdown, overload,
    broken_route, batch, closed_loop, cron, fan_out, queued_fan_out, slow_read, slow_write, quota,
    stray_429, fleet, hedged_fleet, slow_download, slow_upload, impatient, mixed_routes, long_polls,
    replicas, mirrors, all_endpoints
}

#[test]
fn a_seed_repeats_a_run_of_the_standard_pipeline() {
    let runs = standard::heavy().rate(20.0).runs([9, 9], Pipeline::standard);
    assert!(runs[0].calls() == runs[1].calls() && runs[0].attempts() == runs[1].attempts());
}

#[test]
fn a_mild_overload_that_lasts_is_served_near_capacity() {
    let secs = Duration::from_secs_f64;
    for capacity in [0.78, 0.85, 0.93] {
        let scenario = Scenario::new("mild overload")
            .rate(40.0)
            .workers(4)
            .fault(Behaviour::answering_in(secs(0.1 / capacity)))
            .window(secs(30.0)..secs(330.0))
            .duration(secs(330.0));
        let score = scenario.score(Pipeline::standard);
        assert!(score.served > capacity - 0.05, "{capacity}: {score}");
    }
}

#[track_caller]
fn assert_serves_as_many_as_no_pipeline(scenario: &Scenario) {
    let (score, bare) = (scenario.score(Pipeline::standard), scenario.score(NoPipeline::new));
    assert!(score.served >= bare.served - 0.005 && score.load <= 1.6, "{score}, against {bare}");
}

#[test]
fn a_healthy_upstream_that_is_nearly_as_slow_as_the_attempt_timeout_is_not_shed() {
    let taking = |millis| Behaviour::answering_in(Duration::from_millis(millis));
    for (before, during) in [(20, 8000), (2000, 8000), (2000, 9000), (9900, 9900)] {
        let scenario = Scenario::new("slow").rate(30.0).healthy(taking(before));
        assert_serves_as_many_as_no_pipeline(&scenario.fault(taking(during)));
    }
}

#[test]
fn a_burst_from_idle_is_served() {
    for (calls, millis) in [(1000, 6000), (3000, 1000), (10_000, 200)] {
        let healthy = Behaviour::answering_in(Duration::from_millis(millis));
        let idle = Scenario::new("idle").rate(0.0).healthy(healthy);
        assert_serves_as_many_as_no_pipeline(&idle.burst(Duration::from_secs(30), calls));
    }
}

#[track_caller]
fn assert_a_chain_at_most_doubles_the_load(failing: f64) {
    let fault = Behaviour::default().failing(Pick::Share(failing), StatusCode::SERVICE_UNAVAILABLE);
    // Load is counted in the window, so what follows it can be left out.
    let scenario = Scenario::new("chain").fault(fault).duration(Duration::from_secs(90));
    let score = scenario.score(|| {
        ServiceBuilder::new()
            .layer(Pipeline::standard())
            .layer(HopLayer)
            .layer(Pipeline::standard())
            .layer(HopLayer)
            .layer(Pipeline::standard())
    });
    assert!(score.load <= 2.0, "{score}");
}

#[test]
fn a_chain_of_three_at_most_doubles_the_load_in_a_brownout() {
    assert_a_chain_at_most_doubles_the_load(0.6);
}

#[test]
fn a_chain_of_three_at_most_doubles_the_load_in_an_outage() {
    assert_a_chain_at_most_doubles_the_load(1.0);
}

#[test]
fn hedging_cuts_a_long_tail_for_little_load() {
    let score = standard::long_tail().score(Pipeline::hedged);
    assert!(score.p99 < Duration::from_millis(100), "{score}");
    assert!(score.load <= 1.1 && score.served == 1.0, "{score}");
}
