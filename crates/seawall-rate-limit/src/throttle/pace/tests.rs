use super::*;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn at(millis: u64) -> Moment {
    Moment(1 << 40).after(ms(millis))
}

/// A refusal that names a wait of so many milliseconds, if any.
fn refusal(wait: impl Into<Option<u64>>) -> Signal {
    Signal { is_refusal: true, is_stated: false, wait: wait.into().map(ms), is_capped: false }
}

/// A success which says that the quota is used up.
fn used_up(wait: u64) -> Signal {
    Signal { is_refusal: false, is_stated: true, ..refusal(wait) }
}

fn hear(pace: &mut Pace, signal: Signal, [sent, now]: [u64; 2]) -> Reaction {
    pace.hear(signal, Sent { at: at(sent), ..Sent::default() }, [at(0), at(now)], true)
}

fn after_accepting(calls: u32) -> Pace {
    let mut pace = Pace::default();
    pace.recall(at(0), calls);
    pace
}

/// Is paused from 20 ms until 1,005 ms. A refusal took 20 ms, so a round takes a step every 30 ms.
fn paused() -> Pace {
    let mut pace = Pace::default();
    assert_eq!(hear(&mut pace, refusal(1000), [0, 20]), Reaction::Began);
    pace
}

fn rounds(pace: &Pace) -> &Rounds {
    pace.rounds.as_ref().unwrap()
}

/// How many calls may go at `now`.
fn drain(pace: &mut Pace, now: u64) -> usize {
    (0..1000).take_while(|_| pace.take(at(now), true).is_ok()).count()
}

/// Begins a round at 1,000 ms, after one of `allowance` in which `refused` of `sent` were refused.
fn next_round([allowance, sent, refused]: [u32; 3], is_early: bool, is_unsure: bool) -> Rounds {
    let round =
        Round { began: at(0), sent, refused, was_refused_early: is_early, ..Round::default() };
    let mut rounds = Rounds { round, allowance, guess: ms(200), ..Rounds::default() };
    rounds.begin(Pause { began: at(50), until: at(1000), is_unsure, ..Pause::default() }, 0);
    rounds
}

#[test]
fn refusals_are_strays_until_they_are_a_fifth_of_the_answers_or_four_in_a_row() {
    for (accepted, strays) in [(4, 0), (5, 1), (8, 1), (9, 2), (100, 3)] {
        let mut pace = after_accepting(accepted);
        let is_stray = |_: &u32| hear(&mut pace, refusal(1000), [0, 20]) == Reaction::Noted;
        assert_eq!((0..10).take_while(is_stray).count(), strays, "after {accepted}");
    }
}

#[test]
fn an_accepted_call_ends_a_run_of_refusals() {
    let mut pace = after_accepting(40);
    for _ in 0..12 {
        assert_eq!(hear(&mut pace, refusal(1000), [0, 20]), Reaction::Noted);
        pace.accepted(at(20));
    }
    // This is the 13th refusal in 65 answers.
    assert_eq!(hear(&mut pace, refusal(1000), [0, 20]), Reaction::Began);
}

#[test]
fn no_refusal_is_a_stray_once_the_upstream_has_stated_its_quota() {
    let mut pace = after_accepting(100);
    assert_eq!(hear(&mut pace, used_up(1000), [0, 20]), Reaction::Began);
    assert_eq!(hear(&mut pace, refusal(1000), [0, 20]), Reaction::Paced);
}

#[test]
fn old_answers_count_for_half_once_there_are_more_than_256() {
    let mut pace = Pace { accepted: 199, refused: 56, ..Pace::default() };
    for expected in [(200, 56), (100, 28)] {
        pace.accepted(at(0));
        assert_eq!((pace.accepted, pace.refused), expected);
    }
}

#[test]
fn a_key_is_forgotten_a_minute_after_its_pause() {
    let mut pace = paused();
    pace.recall(at(61_005), 0);
    assert!(pace.covers(0));
    pace.recall(at(61_006), 0);
    assert!(!pace.covers(0));
}

#[test]
fn only_the_wait_of_a_refusal_is_counted_from_when_the_call_was_sent() {
    // A two-hundredth is added for the upstream's clock, and the first guess is 100 ms.
    for (signal, until) in [(refusal(1000), 1005), (used_up(1000), 1040), (refusal(None), 140)] {
        let mut pace = Pace::default();
        hear(&mut pace, signal, [0, 40]);
        assert_eq!(pace.take(at(until - 1), true), Err(at(until)), "{signal:?}");
    }
}

#[test]
fn a_longer_wait_extends_a_pause_and_a_shorter_one_does_not_cut_it() {
    let mut pace = paused();
    for (wait, until) in [(400, 1005), (10, 1005), (2000, 2010)] {
        assert_eq!(hear(&mut pace, refusal(wait), [0, 30]), Reaction::Paced);
        assert_eq!(pace.paused_until(), at(until), "after a wait of {wait}");
    }
}

#[test]
fn a_refusal_that_takes_longer_than_its_wait_ends_pacing_for_30_seconds() {
    let mut pace = paused();
    assert_eq!(hear(&mut pace, refusal(10), [0, 1005]), Reaction::Unpaced);
    assert!(!pace.is_paced(at(1005)));
    assert_eq!(hear(&mut pace, refusal(1000), [31_000, 31_004]), Reaction::Unpaced);
    assert_eq!(hear(&mut pace, refusal(1000), [31_004, 31_005]), Reaction::Began);
}

#[test]
fn slow_refusals_that_overlap_keep_retries_out_for_as_long_as_one_takes() {
    for (sent, wait, may_shed, is_saturated) in
        [(30, 69, true, true), (30, 70, true, false), (40, 10, true, false), (30, 10, false, false)]
    {
        let mut pace = Pace::default();
        hear(&mut pace, refusal(10), [0, 40]);
        let call = Sent { at: at(sent), ..Sent::default() };
        pace.hear(refusal(wait), call, [at(0), at(100)], may_shed);
        let found = [100, 169, 170].map(|now| pace.is_saturated(at(now)));
        assert_eq!(found, [is_saturated, is_saturated, false], "sent at {sent}, to wait {wait}");
    }
}

#[test]
fn a_round_sends_its_allowance_and_then_twice_as_many_more_at_each_step() {
    let mut pace = paused();
    assert!(!pace.is_probing());
    for _ in 0..FIRST_ROUND {
        assert!(!pace.is_probing());
        assert_eq!(pace.take(at(1005), true), Ok(true));
    }
    assert!(pace.is_probing());
    assert_eq!(pace.take(at(1034), true), Err(at(1035)));
    assert_eq!(pace.take(at(1035), true), Ok(false));
    assert_eq!([1035, 1065, 1095].map(|now| drain(&mut pace, now)), [0, 2, 4]);
}

#[test]
fn one_call_goes_ahead_of_the_rest_if_the_quota_may_not_be_back() {
    for signal in [refusal(None), Signal { is_capped: true, ..refusal(100) }] {
        let mut pace = Pace::default();
        hear(&mut pace, signal, [0, 20]);
        assert_eq!([120, 150].map(|now| drain(&mut pace, now)), [1, 7], "{signal:?}");
    }
}

#[test]
fn pacing_ends_two_waits_eight_steps_and_a_second_after_the_last_pause() {
    let (mut pace, end) = (paused(), 1005 + 2000 + 240 + 1000);
    assert_eq!(pace.take(at(end), true), Ok(true));
    assert_eq!(drain(&mut pace, end + 1), 1000);
}

#[test]
fn pacing_that_has_run_out_begins_afresh() {
    let mut pace = paused();
    drain(&mut pace, 1005);
    assert_eq!(hear(&mut pace, refusal(1000), [9000, 9020]), Reaction::Began);
    assert_eq!(drain(&mut pace, 10_005), 8);
}

#[test]
fn a_round_allows_what_the_last_got_accepted_and_an_eighth_less_after_an_early_refusal() {
    for (last, is_early, allowance) in
        [([20, 25, 1], false, 24), ([20, 20, 3], true, 15), ([20, 0, 0], false, 20)]
    {
        let rounds = next_round(last, is_early, false);
        assert_eq!((rounds.allowance, rounds.round.limit), (allowance, allowance), "{last:?}");
    }
}

#[test]
fn a_round_with_nothing_accepted_lengthens_the_guess_and_is_followed_by_one_call() {
    let rounds = next_round([20, 5, 5], true, false);
    assert_eq!((rounds.guess, rounds.allowance, rounds.round.limit), (ms(300), 20, 1));
}

#[test]
fn only_a_small_allowance_that_a_refusal_has_confirmed_makes_rounds_modest() {
    for (last, is_unsure, is_modest) in [
        ([4, 5, 1], false, true),
        ([4, 5, 1], true, false),
        ([5, 6, 1], false, false),
        ([4, 4, 0], false, false),
        ([4, 4, 1], false, false),
    ] {
        assert_eq!(next_round(last, false, is_unsure).modest > 0, is_modest, "{last:?}");
    }
}

#[test]
fn two_modest_rounds_keep_the_period_and_try_no_more_than_the_allowance() {
    let mut pace = Pace { rounds: Some(next_round([4, 5, 1], false, false)), ..Pace::default() };
    for began in [1000, 2000] {
        assert_eq!((drain(&mut pace, began), pace.is_probing()), (4, false));
        assert_eq!(pace.take(at(began + 100), true), Err(at(began + 1000)));
        let pause = rounds(&pace).pause.unwrap();
        assert_eq!((pause.began, pause.until), (at(began + 100), at(began + 1000)));
    }
    assert_eq!([3000, 3100].map(|now| drain(&mut pace, now)), [4, 1]);
}

#[test]
fn pacing_is_given_up_after_two_rounds_in_a_row_were_refused_early() {
    let mut pace = paused();
    for began in [1005, 2010] {
        assert!(drain(&mut pace, began) < 10);
        let sent = Sent { at: at(began), route: 0, is_expected: true };
        pace.hear(refusal(1000), sent, [at(0), at(began + 20)], true);
    }
    assert_eq!(drain(&mut pace, 3015), 1000);
}

#[test]
fn a_refusal_takes_as_long_as_the_slowest_of_the_latest_round() {
    let mut pace = Pace::default();
    hear(&mut pace, used_up(1000), [0, 5]);
    assert_eq!(pace.reply(), USUAL_REPLY);
    for (times, reply) in [([0, 10], 10), ([0, 40], 40), ([30, 45], 40)] {
        hear(&mut pace, refusal(1000), times);
        assert_eq!(pace.reply(), ms(reply), "{times:?}");
    }
}

#[test]
fn a_refusal_from_an_earlier_round_matters_only_if_it_names_a_wait_that_is_not_over() {
    for (wait, until) in [(Some(1000), Moment::ZERO), (None, Moment::ZERO), (Some(2000), at(2010))]
    {
        let mut pace = paused();
        drain(&mut pace, 1005);
        assert_eq!(hear(&mut pace, refusal(wait), [0, 1100]), Reaction::Paced);
        assert_eq!((pace.paused_until(), pace.reply()), (until, ms(20)), "{wait:?}");
    }
}

#[test]
fn a_call_is_hopeless_if_the_pause_outlasts_it_or_is_only_part_of_a_longer_wait() {
    let mut pace = paused();
    assert_eq!([1004, 1005].map(|latest| pace.is_hopeless(at(20), at(latest))), [true, false]);
    hear(&mut pace, Signal { is_capped: true, ..refusal(2000) }, [0, 20]);
    assert!(pace.is_hopeless(at(20), Moment::NEVER));
}

#[test]
fn growth_is_new_calls_less_answers_in_the_second_half_of_a_pause() {
    let mut pace = paused();
    for now in [100, 512, 513, 600, 700, 800, 1004, 1005] {
        pace.arrived(at(now), false);
    }
    pace.accepted(at(900));
    hear(&mut pace, refusal(1000), [0, 900]);
    assert_eq!((rounds(&pace).pause.unwrap().growth, rounds(&pace).backlog), (5 - 2, 8 - 2));
}

#[test]
fn a_retry_joins_the_backlog_only_in_place_of_a_refusal() {
    let mut pace = paused();
    for _ in 0..3 {
        pace.arrived(at(600), true);
        assert_eq!(rounds(&pace).backlog, 1);
    }
}

#[test]
fn a_round_is_crowded_if_calls_come_faster_than_its_allowance_for_each_wait() {
    // Six calls in half a pause of 3 s are eight in a wait of 2 s. One call shows no rate.
    for (allowance, growth, crowded) in [(8, 6, 0), (8, 7, 1), (1, 1, 0), (1, 2, 1)] {
        let mut rounds = Rounds { allowance, wait: ms(2000), ..Rounds::default() };
        rounds.begin(Pause { began: at(0), until: at(3000), growth, ..Pause::default() }, 0);
        assert_eq!(rounds.crowded, crowded, "{growth} calls for an allowance of {allowance}");
    }
}

#[test]
fn those_who_wait_are_shed_from_the_third_crowded_round_until_two_calm_ones() {
    let (mut pace, mut now) = (paused(), 1005);
    let sheds = [9, 9, 9, 9, 9, 0, 0].map(|arrivals| {
        (0..arrivals).for_each(|_| pace.arrived(at(now - 1), false));
        // The allowance is accepted, and one call more is refused.
        assert_eq!([now, now + 30].map(|now| drain(&mut pace, now)), [8, 1]);
        let refused = now + 50;
        hear(&mut pace, refusal(1000), [now + 30, refused]);
        now += 1035;
        assert!(!pace.sheds(at(refused)));
        pace.sheds(at(refused - 1))
    });
    assert_eq!(sheds, [false, false, true, true, true, true, false]);
}

#[test]
fn the_backlog_rises_only_when_it_is_more_than_ever() {
    let mut rounds = Rounds::default();
    let rises = [3, 3, 1, 2, 4].map(|backlog| {
        rounds.backlog = backlog;
        rounds.begin(Pause::default(), 0);
        rounds.rises
    });
    assert_eq!(rises, [1, 1, 1, 1, 2]);
}

#[test]
fn slow_or_small_rounds_are_useless_once_a_backlog_has_built_up() {
    // A backlog is more than four calls and a sixteenth of the allowance.
    for (case @ (reply, allowance, rises, backlog), is_useless) in [
        ((51, 32, 0, 7), true),
        ((51, 32, 0, 6), false),
        ((50, 32, 3, 7), false),
        ((10, 4, 3, 5), true),
        ((10, 4, 2, 5), false),
        ((10, 5, 3, 5), false),
    ] {
        let (reply, wait) = (ms(reply), ms(1000));
        let rounds = Rounds { reply, wait, allowance, rises, backlog, ..Rounds::default() };
        let found = [true, false].map(|may_shed| rounds.is_useless(may_shed));
        assert_eq!(found, [is_useless, false], "{case:?}");
    }
}
