use super::*;
use crate::testing::{at, failure, ms, served};

/// The record of calls that all ended at time 0, in this order.
fn after(endings: &[Ending]) -> Record {
    let mut record = Record::default();
    for (number, &ending) in (1..).zip(endings) {
        record.ended(number, ending, false, at(0));
    }
    record
}

#[test]
fn a_failure_moves_the_share_of_faults_an_eighth_of_the_way_and_a_404_half_as_far() {
    let failed = failure(FailureKind::Ordinary);
    assert_eq!(after(&[failed]).faults(at(0)), 8.0 / 64.0);
    assert_eq!(after(&[failed, failed]).faults(at(0)), 15.0 / 64.0);
    assert_eq!(after(&[failed, served(10)]).faults(at(0)), 7.0 / 64.0);
    assert_eq!(after(&[Ending::Declined]).faults(at(0)), 4.0 / 64.0);
}

#[test]
fn faults_halve_for_six_calls_that_pass_by_but_in_no_less_than_a_second_and_no_more_than_a_minute()
{
    // The last is negligible.
    for (looks, seconds, left) in [(12, 10, 0.25), (600, 2, 0.25), (0, 120, 0.25), (30, 10, 0.0)] {
        let mut record = after(&[failure(FailureKind::Ordinary)]);
        (0..looks).for_each(|_| record.looked_at());
        assert_eq!(record.faults(at(seconds * 1000)), WEIGHT * left, "{looks} in {seconds} s");
    }
}

#[test]
fn a_new_route_is_only_as_sound_as_its_endpoint_but_is_not_down_with_it() {
    let route = after(&[failure(FailureKind::Silence)]).for_new_route();
    assert!(!route.is_sound() && !route.is_down());
    assert!(after(&[]).for_new_route().is_sound());
}

#[test]
fn a_call_that_a_later_success_has_overtaken_takes_an_endpoint_down_only_by_breaking_its_body() {
    for (kind, is_down) in [(FailureKind::Silence, false), (FailureKind::BrokenBody, true)] {
        let mut record = after(&[served(10), served(10)]);
        record.ended(1, failure(kind), false, at(0));
        assert_eq!(record.is_down(), is_down, "{kind:?}");
    }
}

#[test]
fn the_answer_to_an_older_call_ends_a_silence_but_no_other_fault() {
    for (kind, is_down) in [(FailureKind::Silence, false), (FailureKind::Unreachable, true)] {
        let mut record = after(&[served(10), failure(kind)]);
        record.ended(1, served(10), false, at(0));
        assert_eq!(record.is_down(), is_down, "{kind:?}");
    }
}

#[test]
fn a_long_pause_keeps_its_caller_away_only_for_the_most_that_is_obeyed() {
    let mut record = Record::default();
    record.pause(Pause { caller: KeyHash::NONE, since: at(0), length: ms(500) });
    let left = [99, 100].map(|now| record.paused_for(KeyHash::NONE, ms(100), at(now)));
    assert_eq!(left, [ms(401), ms(0)]);
}

#[test]
fn a_latency_is_stale_after_twenty_times_itself() {
    let mut record = after(&[served(125), served(125)]);
    record.sent(at(0));
    assert_eq!([2499, 2500].map(|now| record.is_stale(at(now))), [false, true]);
}

#[test]
fn a_probe_counts_for_half_and_replaces_a_latency_that_is_over_twice_its_own() {
    for (probe, usual) in [(3000, 2.0), (500, 0.75), (250, 0.25)] {
        let mut record = after(&[served(1000), served(1000)]);
        record.ended(3, served(probe), true, at(0));
        assert_eq!(record.usual(), Some(usual), "a probe of {probe} ms");
    }
}

#[test]
fn the_longest_latency_allows_for_a_deviation_that_fades() {
    // The mean goes from 1 s to 2 s and stays. The deviation goes to 1 s, and then an eighth back.
    let record = after(&[1000, 1000, 9000, 2000].map(served));
    assert_eq!(record.longest(), Some(4.0 * (2.0 + 0.875)));
}
