use std::collections::HashSet;

use super::*;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn at(millis: u64) -> Moment {
    Moment(1 << 40).after(ms(millis))
}

/// One of 676 routes, whose names have no digits.
fn route(number: u32) -> Route {
    let [a, b] = [number / 26, number % 26].map(|it| char::from(b'a' + it as u8));
    Route::of(&http::Request::get(format!("/{a}{b}")).body(()).unwrap())
}

fn answered_in(latencies: &[u64]) -> RouteStats {
    let stats = RouteStats::default();
    latencies.iter().for_each(|&latency| stats.note_latency(ms(latency), false));
    stats
}

/// Has a call arrive every second, up to and including `seconds`.
fn keep_arriving(stats: &RouteStats, seconds: u64) {
    (0..=seconds).for_each(|second| stats.note_arrival(at(second * 1000)));
}

#[test]
fn five_routes_have_a_slot_each_and_keep_it() {
    let routes = Routes::default();
    let slots =
        || [Route::default(), route(1), route(2), route(3), route(4)].map(|it| routes.find(it).0);
    assert_eq!(HashSet::from(slots()).len(), 5);
    assert_eq!(slots(), slots());
}

#[test]
fn routes_that_find_the_table_full_are_spread_over_it() {
    let routes = Routes::default();
    let slots = Vec::from_iter((0..600).map(|number| routes.find(route(number)).0));
    let shared = HashSet::<u8>::from_iter(slots[300..].iter().copied());
    assert_eq!(shared, HashSet::from_iter(1..SLOTS as u8));
}

#[test]
fn an_answer_moves_the_recent_latency_a_sixteenth_of_the_way_and_the_usual_only_down() {
    for (latest, recent, usual) in [(260, 110, 100), (20, 95, 95)] {
        let stats = answered_in(&[100, latest]);
        assert_eq!((stats.recent(), stats.usual()), (ms(recent), ms(usual)));
    }
}

#[test]
fn a_route_is_delayed_beyond_twice_its_usual_time_and_the_jitter() {
    // These bring the recent latency to 220 ms and 221 ms.
    assert_eq!([2020, 2036].map(|latest| answered_in(&[100, latest]).is_delayed()), [false, true]);
}

#[test]
fn a_delayed_route_stays_so_while_the_limit_is_lowered() {
    for is_limited in [true, false] {
        let stats = answered_in(&[100, 2036]);
        stats.note_latency(ms(100), is_limited);
        assert_eq!(stats.is_delayed(), is_limited);
    }
}

#[test]
fn the_table_sums_the_calls_of_prompt_routes_and_the_throughput_of_delayed_ones() {
    let routes = Routes::default();
    let [slow, prompt] = [1, 2].map(|number| routes.get(routes.find(route(number))));
    for (stats, calls, throughput) in [(slow, 3, 5.0_f32), (prompt, 2, 7.0)] {
        (0..calls).for_each(|_| stats.enter());
        stats.note_latency(ms(100), false);
        stats.prompt_throughput.store(throughput.to_bits(), Relaxed);
    }
    let sums = || (routes.any_is_delayed(), routes.undelayed_calls(), routes.prompt_throughput());
    assert_eq!(sums(), (false, 5, 0.0));
    slow.note_latency(ms(5000), false);
    assert_eq!(sums(), (true, 2, 5.0));
    routes.reset();
    assert_eq!(sums(), (false, 5, 0.0));
}

#[test]
fn throughput_is_a_mean_over_at_least_four_seconds_of_which_the_oldest_half_is_dropped() {
    let stats = RouteStats::default();
    let throughput = |calls, now| {
        for _ in 0..calls {
            stats.enter();
            stats.leave();
        }
        stats.note_prompt(at(now));
        f32::from_bits(stats.prompt_throughput.load(Relaxed))
    };
    assert_eq!([throughput(7, 0), throughput(40, 3999), throughput(0, 4000)], [0.0, 0.0, 10.0]);
    assert_eq!(throughput(280, 32_000), 10.0);
    // The last 16 s of those count, with 160 calls.
    assert_eq!(throughput(320, 36_000), (160.0 + 320.0) / 20.0);
}

#[test]
fn a_result_is_wanted_if_it_ends_a_silence_or_is_slow_or_its_route_is_delayed() {
    let stats = answered_in(&[100]);
    stats.note_arrival(at(100));
    assert!(stats.wants_result(at(100)));
    stats.note_success(at(101));
    assert_eq!([84, 85].map(|began| stats.wants_result(at(began))), [true, false]);
    stats.note_latency(ms(5000), false);
    assert!(stats.wants_result(at(100)));
}

#[test]
fn only_one_arrival_in_each_step_is_noted() {
    let stats = RouteStats::default();
    for (now, noted) in [(0, 0), (15, 0), (16, 16)] {
        stats.note_arrival(at(now));
        assert_eq!(stats.last_arrival.load(Relaxed), at(noted).0);
    }
}

#[test]
fn a_route_stalls_after_four_times_its_latency_or_30_seconds_if_it_has_none() {
    for (latencies, silence) in [(&[10][..], 1000), (&[500], 2000), (&[], 30_000)] {
        let stats = answered_in(latencies);
        keep_arriving(&stats, silence / 1000);
        let found = [silence - 1, silence].map(|now| stats.is_stalled(at(now)));
        assert_eq!(found, [false, true], "{latencies:?}");
    }
}

#[test]
fn calls_that_are_over_a_second_apart_start_the_silence_again() {
    let stats = answered_in(&[10]);
    [0, 1001].into_iter().for_each(|now| stats.note_arrival(at(now)));
    assert!(!stats.is_stalled(at(2000)));
}

#[test]
fn a_success_says_whether_it_ended_a_silence_that_could_hold_calls_back() {
    let stats = RouteStats::default();
    assert!(!stats.note_success(at(0)));
    for (began, ended, is_long) in [(0, 999, false), (2000, 3000, true)] {
        stats.note_arrival(at(began));
        assert_eq!(stats.note_success(at(ended)), is_long);
    }
}

#[test]
fn a_stalled_route_may_double_its_calls_and_then_gets_one_more_every_two_seconds() {
    let routes = Routes::default();
    let slot = routes.find(route(1));
    let stats = routes.get(slot);
    stats.note_latency(ms(10), false);
    keep_arriving(stats, 1);
    (0..3).for_each(|_| stats.enter());
    let admitted = [1000, 2999, 3000, 4999, 5000].map(|now| {
        let passing = (0..100).take_while(|_| !routes.holds_back(slot, at(now), 4));
        passing.map(|_| stats.enter()).count()
    });
    assert_eq!(admitted, [3, 0, 1, 0, 1]);
}
