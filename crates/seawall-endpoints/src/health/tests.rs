use super::*;
use crate::testing::{READ, at, failure, served};

/// An endpoint whose route takes 85 ms, which is 100 ms with the noise.
fn measured() -> Health {
    let mut health = Health::default();
    (0..2).for_each(|_| _ = health.call(READ.route, served(85), at(0)));
    health
}

/// The burden at `now` as a multiple of an idle endpoint's, to three decimal places.
fn burden(health: &Health, facts: Facts, now: u64) -> f64 {
    (health.survey(facts, false, at(now)).burden / ROOM as f64 * 1000.0).round() / 1000.0
}

#[test]
fn cost_grows_with_the_square_of_latency_and_with_the_burden() {
    let idle = measured().survey(READ, false, at(0));
    let slow = Survey { usual: [Some(0.285), None], burden: 2.0 * idle.burden, ..idle };
    assert!((slow.cost_over(&idle) - 3.0 * 3.0 * 2.0).abs() < 1e-9);
}

#[test]
fn a_failure_burdens_its_own_route_more_than_others_until_calls_have_passed_it_by() {
    let (mut health, other) = (measured(), Facts { route: 2, ..READ });
    health.call(READ.route, failure(FailureKind::Ordinary), at(0));
    // A share of an eighth is twice that which doubles the cost.
    assert_eq!([READ, other].map(|facts| burden(&health, facts, 0)), [1.0 + 4.0, 1.0 + 1.0]);
    (0..6).for_each(|_| health.looked_at(READ.route));
    assert_eq!([READ, other].map(|facts| burden(&health, facts, 1000)), [1.0 + 1.0, 1.0 + 0.25]);
}

#[test]
fn a_late_call_burdens_an_endpoint_by_the_square_until_a_later_one_is_answered() {
    let mut health = measured();
    health.enter(READ.route, false, at(0));
    assert_eq!([85, 285].map(|now| burden(&health, READ, now)), [1.5, 1.5 * 9.0]);
    let standings = [184, 186].map(|now| health.survey(READ, false, at(now)).standing);
    assert_eq!(standings, [Standing::Sound, Standing::Ready]);

    health.call(READ.route, served(85), at(285));
    assert_eq!(burden(&health, READ, 285), 1.5);
}

#[test]
fn the_answer_to_an_earlier_call_does_not_excuse_a_later_one() {
    let mut health = measured();
    let [first, _second] = [(); 2].map(|()| health.enter(READ.route, false, at(0)));
    health.ended(first, READ.route, served(85), at(85));
    health.leave(first);
    assert_eq!(burden(&health, READ, 285), 1.5 * 9.0);
}

#[test]
fn an_ordered_list_passes_over_an_endpoint_that_fails_more_than_a_quarter_of_its_calls() {
    let mut health = measured();
    let standings = [(); 4].map(|()| {
        health.call(READ.route, failure(FailureKind::Ordinary), at(0));
        health.call(READ.route, served(85), at(0));
        health.survey(READ, true, at(0)).standing
    });
    // The share goes 0.11, 0.19, 0.26, 0.31.
    let (ready, failing) = (Standing::Ready, Standing::Failing(0));
    assert_eq!(standings, [ready, ready, failing, failing]);
}

#[test]
fn an_endpoint_is_reported_down_once_at_its_fourth_failure_and_up_at_its_next_success() {
    let (mut health, failed) = (Health::default(), failure(FailureKind::Ordinary));
    let endings = [failed, failed, failed, failed, failed, served(85), served(85)];
    let reports = endings.map(|ending| health.call(READ.route, ending, at(0)));
    assert_eq!(reports, [None, None, None, Some(false), None, Some(true), None]);
}
