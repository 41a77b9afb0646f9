//! The scorecard's rows ask what they claim to: with no pipeline, they give the figures that
//! follow from their descriptions.

use seawall_sim::{NoPipeline, Scenario, standard, sweep};

use crate::fixed_limit;

#[track_caller]
fn assert_bare_serves(rows: &[(Scenario, f64)], tolerance: f64) {
    for (scenario, expected) in rows {
        let served = scenario.run(1, NoPipeline::new).score().served;
        assert!((served - expected).abs() <= tolerance, "{}: {served}", scenario.name());
    }
}

#[test]
fn no_pipeline_serves_every_counted_call_where_the_upstream_can() {
    let rows = [
        standard::broken_route(),
        standard::cron(),
        standard::fan_out(),
        standard::queued_fan_out(),
        standard::slow_read(),
        standard::slow_write(),
        standard::long_polls(),
    ];
    assert_bare_serves(&rows.map(|row| (row, 1.0)), 0.0);
}

#[test]
fn no_pipeline_loses_what_the_upstream_refuses() {
    let rows = [
        // 16 workers skip 20 items a second each, for 12 s.
        (standard::batch(), 1.0 - 3840.0 / 100_000.0),
        // The list is gone in 1.2 s, which touches two of the quota's seconds.
        (standard::quota(), 20.0 / 600.0),
        (standard::stray_429(), 0.99),
        // The queue is 5 s long, so nothing is answered within 2 s.
        (standard::health_checks(), 0.0),
    ];
    assert_bare_serves(&rows, 0.003);
}

#[test]
fn a_limit_that_fits_the_capacity_keeps_an_overloaded_server_busy() {
    for scenario in [standard::impatient(), standard::health_checks()] {
        let score = scenario.run(1, || fixed_limit(20)).score();
        assert!(score.served > 0.98, "{}: {score}", scenario.name());
    }
}

#[test]
fn with_no_balancer_every_call_meets_the_sick_node() {
    let rows = [
        (standard::slow_503(), 8.0 / 15.0),
        (standard::fast_503(), 33.0 / 90.0),
        (standard::fast_400(), 33.0 / 60.0),
        (standard::short_outage(), 60.0 / 80.0),
        (standard::all_500(), 0.5),
        (standard::hung_node(), 0.3),
        (standard::split_routes(), 0.65),
        (standard::spike(), 0.1),
        (standard::slow_replica(), 0.5),
    ];
    assert_bare_serves(&rows, 0.001);
}

#[test]
fn a_case_of_each_kind_counts_calls_and_repeats() {
    for number in 0..sweep::KINDS {
        let [first, second] = [(); 2].map(|()| sweep::case(number).run(0, NoPipeline::new));
        assert!(first.score().calls > 0, "{first:?}");
        assert!(first.calls() == second.calls(), "{first:?}");
    }
}
