use tokio::time::advance;

use super::*;
use crate::{
    EndpointsConfig,
    record::{FailureKind, Pause},
    testing::{READ, URLS, chooser, failure, members, ms, served},
};

/// A call that has been to the first of an ordered list of `N`.
fn trip<const N: usize>(is_keyed: bool) -> (Arc<Trip>, [Arc<Member>; N]) {
    let chooser = chooser(EndpointsConfig::ordered(&URLS[..N]));
    let (trip, members) = (Trip::new(&chooser, READ, is_keyed), members(&chooser));
    trip.visit(&members[0]);
    (trip, members)
}

/// Makes the next attempt, and gives its host.
fn go(trip: &Trip) -> Option<char> {
    let member = trip.next(&trip.chooser.live.list.load())?.member;
    trip.visit(&member);
    member.target.origin.chars().last()
}

/// The host that an attempt leaves `member` for.
fn leave(trip: &Trip, member: &Member, detour: Detour) -> Option<char> {
    let is_booked = trip.book_detour(member, detour);
    assert_eq!([trip.take_detour(), trip.take_detour()], [is_booked, false]);
    is_booked.then(|| go(trip)).flatten()
}

#[tokio::test(start_paused = true)]
async fn a_detour_prefers_an_endpoint_that_the_call_has_not_tried() {
    let (trip, [_, b, c]) = trip(false);
    assert_eq!(go(&trip), Some('b'));
    assert_eq!(leave(&trip, &b, Detour::Refused), Some('c'));
    assert_eq!(leave(&trip, &c, Detour::Refused), Some('a'));
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_turned_the_call_away_is_closed_to_it_until_it_serves_another() {
    let (trip, [a, b]) = trip(false);
    assert_eq!(leave(&trip, &a, Detour::Refused), Some('b'));
    assert_eq!(leave(&trip, &b, Detour::Refused), None);
    advance(ms(1)).await;
    a.health.lock().call(READ.route, served(10), Moment::now());
    assert_eq!(leave(&trip, &b, Detour::Refused), Some('a'));
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_was_only_silent_is_not_closed_to_the_call() {
    let (trip, [a, b]) = trip(false);
    assert_eq!(leave(&trip, &a, Detour::Silent), Some('b'));
    assert_eq!(leave(&trip, &b, Detour::Silent), None);
    assert_eq!(leave(&trip, &b, Detour::Refused), Some('a'));
}

#[tokio::test(start_paused = true)]
async fn no_detour_goes_to_an_endpoint_that_has_asked_for_a_wait() {
    let (trip, [a, b]) = trip(false);
    b.health.lock().pause(None, Pause { caller: READ.caller, since: Moment::now(), length: ms(9) });
    assert_eq!(leave(&trip, &a, Detour::Refused), None);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_attempt_leaves_for_an_endpoint_that_is_down_only_when_a_probe_is_due() {
    let (trip, [a, b]) = trip(false);
    b.health.lock().call(READ.route, failure(FailureKind::Unreachable), Moment::now());
    assert_eq!(leave(&trip, &a, Detour::Waiting), None);
    advance(ms(250)).await;
    assert_eq!(leave(&trip, &a, Detour::Waiting), Some('b'));
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_is_ruled_out_gets_no_attempt_even_if_no_other_is_left() {
    let (trip, [a, b]) = trip(false);
    trip.rule_out(b.id);
    assert_eq!((leave(&trip, &a, Detour::Refused), go(&trip)), (None, Some('a')));
    trip.rule_out(a.id);
    assert_eq!(go(&trip), None);
}

#[tokio::test(start_paused = true)]
async fn a_booking_lapses_if_its_endpoint_leaves_the_list() {
    let (trip, [..]) = trip::<3>(false);
    assert_eq!(trip.prospect(), Prospect::Sound);
    trip.chooser.live.set(&[URLS[0].into(), URLS[2].into()]).unwrap();
    assert_eq!(go(&trip), Some('c'));
}

#[tokio::test(start_paused = true)]
async fn a_keyed_write_stays_while_any_of_its_attempts_may_have_had_its_effect() {
    let (trip, [a, _]) = trip(true);
    let unsent = AttemptEnd { is_answered: false, is_in_doubt: false, is_detour: false };
    assert_eq!(leave(&trip, &a, Detour::Silent), None);
    assert_eq!(go(&trip), Some('a'));
    assert!(!trip.book_detour(&a, Detour::Refused));
    trip.end(&a, unsent);
    assert_eq!(trip.prospect(), Prospect::Spent(None));
    assert!(trip.book_detour(&a, Detour::Refused));
    trip.end(&a, unsent);
    assert_eq!(go(&trip), Some('b'));
}

#[tokio::test(start_paused = true)]
async fn a_call_remembers_only_so_many_stops_and_then_takes_no_detour() {
    let (trip, [a, _]) = trip(false);
    (0..MOST_STOPS).for_each(|_| trip.visit(&a));
    assert_eq!(trip.log.lock().stops.len(), MOST_STOPS);
    assert_eq!((leave(&trip, &a, Detour::Refused), go(&trip)), (None, Some('a')));
}
