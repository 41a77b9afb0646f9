//! Each threshold, from both sides. The crate's integration tests run the whole under load.

use super::*;

/// With a backlog of 9 s, a round is 1 s, a gap 4.5 s, and a slow answer 0.5625 s.
fn config() -> BulkheadConfig {
    BulkheadConfig::default().max_backlog(Duration::from_secs(9)).headroom(1000)
}

/// Records answers of one latency at these seconds.
fn answered(latency: f64, times: &[f64]) -> Adaptive {
    let (mut adaptive, start) = (Adaptive::default(), Instant::now());
    let end = End::Answered(Duration::from_secs_f64(latency));
    let answer =
        Sample { end, usual: Duration::ZERO, running: 1, refused: 0, prompt_throughput: 0.0 };
    for &time in times {
        adaptive.record(answer, &config(), start + Duration::from_secs_f64(time));
    }
    adaptive
}

/// A round of two seconds.
fn reading(per_second: f64, running: f64, fastest: f64) -> Reading {
    let answers = 2.0 * per_second;
    Reading {
        seconds: 2.0,
        answers,
        refused: 0.0,
        running,
        fastest,
        is_rising: false,
        prompt_throughput: 0.0,
    }
}

/// The limit after a third round of climbing from `start`, when two had 10 answers a second.
fn climbed(start: Reading, last: Reading, config: &BulkheadConfig) -> Option<Limit> {
    Climb { rounds: 2, seconds: 4.0, answers: 40.0, ..Climb::new(start) }.extend(last, config)
}

/// 10 s of work at 10 answers a second, on its way down to 3 s.
fn limit() -> Limit {
    Limit { calls: 100.0, throughput: 10.0, capacity: 10.0, backlog: 9.0, target: 3.0 }
}

#[test]
fn only_a_slow_answer_starts_a_round() {
    assert_eq!(
        [0.562, 0.5625].map(|latency| answered(latency, &[0.0]).round.is_some()),
        [false, true]
    );
}

#[test]
fn a_round_needs_its_time_and_its_answers_with_no_gap_between_them() {
    for (times, has_ended) in [
        (&[0.0, 0.5, 1.0][..], true),
        (&[0.0, 0.5, 0.999], false),
        (&[0.0, 2.0], false),
        (&[0.0, 0.5, 4.999], true),
        (&[0.0, 0.5, 5.0], false),
    ] {
        assert_eq!(matches!(answered(1.0, times).mode, Mode::Climbing(_)), has_ended, "{times:?}");
    }
}

#[test]
fn answers_that_stay_as_slow_are_no_climb() {
    let steady = answered(1.0, &[0.0, 0.5, 1.0, 1.5, 2.0]);
    assert!(matches!(steady.mode, Mode::Climbing(Climb { rounds: 0, .. })));
}

#[test]
fn a_climb_outlasts_a_dip_but_not_a_fall_a_leap_or_a_plateau() {
    for (peak, fastest, goes_on) in [
        (3.0, 2.4375, true),
        (3.0, 2.43, false),
        (3.0, 6.9, true),
        (3.0, 7.0, false),
        (2.0, 2.19, true),
        (2.0, 2.17, false),
    ] {
        let climb = Climb { peak, seconds: 4.0, ..Climb::new(reading(10.0, 0.0, 2.0)) };
        assert_eq!(climb.goes_on(reading(10.0, 0.0, fastest), &config()), goes_on, "{fastest}");
    }
    let after_a_long_round = Reading { seconds: 5.0, ..reading(10.0, 0.0, 11.9) };
    assert!(Climb::new(reading(10.0, 0.0, 2.0)).goes_on(after_a_long_round, &config()));
}

#[test]
fn overload_needs_every_sign() {
    let refusing = |refused, running| Reading { refused, ..reading(10.0, running, 8.0) };
    for (running_before, last, is_overloaded, why) in [
        (50.0, reading(10.0, 90.0, 8.0), true, "every sign, just"),
        (50.0, reading(10.0, 89.0, 8.0), false, "less than the backlog is waiting"),
        (50.0, reading(10.0, 90.0, 7.9), false, "answers are hardly slower"),
        (50.0, reading(15.0, 200.0, 8.0), false, "throughput rose"),
        (50.0, reading(4.0, 200.0, 8.0), false, "throughput fell"),
        (380.0, refusing(300.0, 400.0), true, "calls pile up"),
        (381.0, refusing(300.0, 400.0), false, "the pile may be chance"),
        (500.0, refusing(300.0, 500.0), true, "the ceiling stops the pile"),
        (160.0, refusing(30.0, 190.0), true, "answers come in turn"),
        (161.0, refusing(30.0, 191.0), false, "answers overtake, so there is no queue"),
        (87.0, refusing(1.0, 100.0), true, "more than mild"),
        (87.0, reading(10.0, 100.0, 9.4), false, "mild"),
        (87.0, reading(10.0, 100.0, 9.5), true, "mild, but answers are late"),
    ] {
        let limit = climbed(reading(10.0, running_before, 7.0), last, &config().max_limit(500));
        assert_eq!(limit.is_some(), is_overloaded, "{why}");
    }
}

#[test]
fn the_limit_starts_at_the_backlog_and_aims_for_twice_the_works_own_time() {
    for (fastest, target) in [(1.0, 3.0), (2.5, 5.0), (6.0, 9.0)] {
        let limit = climbed(reading(10.0, 0.0, fastest), reading(10.0, 200.0, 8.0), &config());
        assert_eq!(limit.map(|limit| (limit.calls, limit.target)), Some((90.0, target)));
    }
}

#[test]
fn a_fall_in_throughput_counts_only_while_the_limit_is_in_use() {
    for (per_second, running, throughput) in
        [(6.0, 75.0, 9.0), (6.0, 74.0, 10.0), (18.0, 1.0, 12.0)]
    {
        let mut limit = limit();
        limit.adjust(reading(per_second, running, 9.0), &config());
        assert_eq!(limit.throughput, throughput);
    }
}

#[test]
fn refusals_shrink_the_limit_to_its_target_and_it_doubles_when_half_of_it_is_unused() {
    for (refused, running, is_rising, calls) in [
        (20.0, 50.0, false, 89.0),
        (1000.0, 50.0, false, 30.0),
        (20.0, 49.0, true, 89.0),
        (20.0, 49.0, false, 200.0),
    ] {
        let mut limit = limit();
        limit.adjust(Reading { refused, is_rising, ..reading(10.0, running, 3.0) }, &config());
        assert_eq!(limit.calls, calls);
    }
}

#[test]
fn a_queue_is_as_long_as_the_callers_patience_only_if_all_calls_last_alike() {
    for (fastest, answers, leavers, is_exhausted) in [
        (1.5, 12, &[2.0, 2.0][..], true),
        (1.4, 12, &[2.0, 2.0], false),
        (1.5, 11, &[2.0, 2.0], false),
        (1.5, 12, &[2.0], false),
        (1.5, 12, &[0.5, 0.5], false),
        (1.5, 12, &[2.0, 0.5, 2.0], true),
    ] {
        let (mut patience, now) = (Patience::default(), Instant::now());
        patience.note_answer(fastest, now);
        (1..answers).for_each(|_| patience.note_answer(1.9, now));
        let found = leavers.iter().any(|&waited| patience.note_leaver(waited, now).is_some());
        assert_eq!(found, is_exhausted, "{fastest}, {answers}, {leavers:?}");
    }
}

#[test]
fn an_upstream_that_backs_up_under_the_limit_brings_it_down_to_the_backlog() {
    let mut limit = limit();
    limit.adjust(Reading { is_rising: true, ..reading(6.0, 1.0, 3.1) }, &config());
    assert_eq!((limit.throughput, limit.calls), (9.0, 81.0));
}

#[test]
fn a_limit_ends_if_it_has_halved_throughput_or_no_longer_binds() {
    for (capacity, running, stays) in [(20.0, 61.0, true), (20.1, 61.0, false), (20.0, 60.0, false)]
    {
        let mut limit = Limit { capacity, ..limit() };
        assert_eq!(limit.adjust(reading(10.0, running, 9.0), &config().headroom(40)), stays);
    }
}
