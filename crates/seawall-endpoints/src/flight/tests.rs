use std::io;

use http::{HeaderMap, Response};
use seawall_core::{Body, ErrorKind};
use tokio::time::advance;

use super::*;
use crate::{
    EndpointsConfig,
    health::{Standing, Survey},
    testing::{READ, URLS, chooser, members, ms},
};

fn flight() -> Flight {
    let chooser = chooser(EndpointsConfig::balanced(URLS));
    let [member] = members(&chooser);
    Flight::new(
        &chooser,
        Pick { member, is_probe: false, longest: None },
        READ,
        None,
        Moment::now(),
    )
}

fn survey(member: &Member) -> Survey {
    member.health.lock().survey(READ, false, Moment::now())
}

fn in_flight(flight: &Flight) -> usize {
    flight.member.health.lock().in_flight()
}

fn answer(flight: &mut Flight, status: u16, streams: bool) {
    let response = Response::builder().status(status).body(Body::empty()).unwrap();
    flight.finish(Outcome::Response(&response), Verdict::SUCCESS, streams);
}

fn error(kind: io::ErrorKind) -> Error {
    Error::new(io::Error::from(kind))
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_is_held_up_is_no_load_and_keeps_others_away_for_a_moment() {
    let mut flight = flight();
    flight.withdraw(true);
    assert_eq!((in_flight(&flight), survey(&flight.member).paused_for), (0, HELD_UP));
    advance(ms(40)).await;
    flight.restart();
    assert_eq!((in_flight(&flight), flight.sent_at()), (1, Some(Moment::now())));
}

#[tokio::test(start_paused = true)]
async fn an_answer_stays_a_load_only_while_its_body_streams() {
    for streams in [false, true] {
        let mut flight = flight();
        answer(&mut flight, 200, streams);
        assert_eq!(in_flight(&flight), usize::from(streams));
    }
}

#[tokio::test(start_paused = true)]
async fn a_404_makes_a_replica_costlier() {
    let [found, missing] = [200, 404].map(|status| {
        let mut flight = flight();
        answer(&mut flight, status, false);
        survey(&flight.member).burden
    });
    assert_eq!(missing, 2.0 * found);
}

#[tokio::test(start_paused = true)]
async fn one_error_takes_an_endpoint_down_only_if_it_is_a_timeout_or_a_failure_to_connect() {
    for (error, standing) in [
        (error(io::ErrorKind::ConnectionReset), Standing::Ready),
        (error(io::ErrorKind::ConnectionRefused), Standing::Failing(2)),
        (ErrorKind::Timeout.into(), Standing::Silent),
    ] {
        let mut flight = flight();
        flight.finish(Outcome::Error(&error), Verdict::TRANSIENT, false);
        assert_eq!(survey(&flight.member).standing, standing, "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_timeout_of_an_attempt_that_had_fallen_silent_is_not_counted_again() {
    for (error, failures) in
        [(ErrorKind::Timeout.into(), 2), (error(io::ErrorKind::ConnectionReset), 3)]
    {
        let mut flight = flight();
        flight.count_as_silent();
        flight.finish(Outcome::Error(&error), Verdict::TRANSIENT, false);
        assert_eq!(flight.member.health.lock().whole().failures(), failures, "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_grpc_failure_in_the_trailers_counts_against_the_endpoint() {
    for (code, failures) in [(0, 0), (14, 1)] {
        let mut flight = flight();
        answer(&mut flight, 200, true);
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
        flight.frame(&Frame::trailers(trailers)).unwrap();
        assert_eq!(flight.member.health.lock().whole().failures(), failures, "code {code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_download_that_breaks_does_not_put_off_the_next_probe() {
    let mut flight = flight();
    let member = flight.member.clone();
    answer(&mut flight, 200, true);
    advance(ms(60_000)).await;
    Box::new(flight).end(End::Failed(&error(io::ErrorKind::ConnectionReset)));
    assert_eq!(survey(&member).probe, None);
    advance(ms(250)).await;
    assert!(survey(&member).probe.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_brings_data_for_five_seconds_ends_a_run_of_broken_bodies() {
    let mut flight = flight();
    flight.withdraw(false);
    let broken = crate::testing::failure(FailureKind::BrokenBody);
    flight.member.health.lock().call(READ.route, broken, Moment::now());
    flight.restart();
    answer(&mut flight, 200, true);
    for (wait, is_down) in [(4999, true), (1, false)] {
        advance(ms(wait)).await;
        flight.frame(&Frame::data(Bytes::from("data"))).unwrap();
        assert_eq!(flight.member.health.lock().whole().is_down(), is_down);
    }
    assert_eq!(in_flight(&flight), 1);
}

#[tokio::test(start_paused = true)]
async fn the_head_of_a_stream_ends_any_fault_but_a_run_of_broken_bodies() {
    for (kind, is_down) in [(FailureKind::Silence, false), (FailureKind::BrokenBody, true)] {
        let mut flight = flight();
        flight.withdraw(false);
        flight.member.health.lock().call(READ.route, crate::testing::failure(kind), Moment::now());
        flight.restart();
        answer(&mut flight, 200, true);
        assert_eq!(flight.member.health.lock().whole().is_down(), is_down, "{kind:?}");
    }
}
