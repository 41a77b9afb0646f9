//! The callers' side of the model, in runs small enough to work out by hand.

use std::sync::{
    Mutex,
    atomic::{AtomicUsize, Ordering},
};

use http::{Method, StatusCode};
use seawall::Pipeline;
use seawall_sim::{BoxError, NoPipeline, Pick, Request, Response, Run, Scenario, Traffic};
use tower::{ServiceBuilder, layer::layer_fn, service_fn, timeout::TimeoutLayer};

use crate::{exactly, ms, secs};

/// The millisecond at which each call began.
fn starts(run: &Run) -> Vec<u128> {
    run.calls().iter().map(|call| call.start.as_millis()).collect()
}

fn lasting(seconds: u64, traffic: Traffic) -> Scenario {
    Scenario::new("traffic").lasting(secs(seconds)).traffic(traffic).healthy(exactly(100))
}

#[test]
fn even_arrivals_keep_to_their_span() {
    let run = lasting(10, Traffic::evenly(4.0).during(secs(2)..secs(3))).run(1, NoPipeline::new);
    assert_eq!(starts(&run), [2000, 2250, 2500, 2750]);
}

#[test]
fn each_call_has_its_method_and_its_own_number() {
    static SEEN: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let note = |request: Request| {
        SEEN.lock().unwrap().push(format!("{} {}", request.method(), request.uri().path()));
        request
    };
    lasting(1, Traffic::at_once(ms(0), 2).post("/users/#/orders"))
        .traffic(Traffic::at_once(ms(5), 1).request(Method::HEAD, "/health"))
        .run(1, || ServiceBuilder::new().map_request(note));
    let expected = ["POST /users/0/orders", "POST /users/1/orders", "HEAD /health"];
    assert_eq!(*SEEN.lock().unwrap(), expected);
}

#[test]
fn a_worker_begins_a_call_when_its_last_one_ends() {
    let run = lasting(1, Traffic::closed_loop(2).during(ms(700)..secs(5))).run(1, NoPipeline::new);
    assert_eq!(starts(&run), [700, 700, 800, 800, 900, 900]);
}

#[test]
fn instant_refusals_burn_through_a_batch_but_do_not_stop_the_clock_for_a_loop() {
    let refuse = |_: Request| async { Err::<Response, BoxError>("refused".into()) };
    let run = |traffic| lasting(1, traffic).run(1, || layer_fn(|_| service_fn(refuse)));
    assert_eq!(starts(&run(Traffic::batch(1, 3))), [0, 0, 0]);
    assert_eq!(starts(&run(Traffic::closed_loop(1))), Vec::from_iter(0..1000));
}

#[test]
fn items_not_done_in_time_are_not_served() {
    // Three calls of 300 ms end in the second, the fourth is cut off, and six are never begun.
    let run = lasting(1, Traffic::batch(1, 10)).healthy(exactly(300)).run(1, NoPipeline::new);
    assert_eq!((run.calls().len(), run.score().served, run.score().load), (4, 0.3, 1.0));
}

#[test]
fn a_worker_gives_up_and_moves_on() {
    let hung = lasting(10, Traffic::batch(1, 2)).healthy(exactly(1).hanging(Pick::All));
    let run = hung.patience(secs(2)).run(1, NoPipeline::new);
    assert_eq!(starts(&run), [0, 2000]);
    assert!(run.calls().iter().all(|call| call.gave_up));
}

#[test]
fn each_client_has_its_own_pipeline() {
    // Only the first of the four pipelines lets a call through.
    let made = AtomicUsize::new(0);
    let make =
        || TimeoutLayer::new(ms(if made.fetch_add(1, Ordering::Relaxed) == 0 { 200 } else { 1 }));
    let served = lasting(10, Traffic::evenly(200.0)).clients(4).run(1, make).score().served;
    assert_eq!(made.into_inner(), 4);
    assert!((0.22..0.28).contains(&served), "{served}");
}

#[test]
fn an_upload_is_read_before_work_starts() {
    let scenario = lasting(1, Traffic::at_once(ms(0), 1).uploading(3, secs(1)));
    assert_eq!(scenario.run(1, NoPipeline::new).score().wait, ms(3100));
}

#[test]
fn an_upload_can_be_retried() {
    let down = exactly(100).failing(Pick::All, StatusCode::SERVICE_UNAVAILABLE);
    let upload = Traffic::at_once(ms(0), 1).request(Method::PUT, "/#").uploading(3, ms(100));
    let run = lasting(5, upload).spell(ms(0)..ms(350), down).run(1, Pipeline::standard);
    assert_eq!((run.score().served, run.attempts().len()), (1.0, 2));
}

#[test]
fn a_score_can_count_one_route() {
    let scenario = lasting(1, Traffic::evenly(3.0).get("/bad/#"))
        .traffic(Traffic::evenly(1.0).get("/good"))
        .healthy(exactly(10).route("/bad/#", exactly(50).resetting(Pick::All)));
    assert_eq!(scenario.run(1, NoPipeline::new).score().served, 0.25);
    let good = scenario.counting("/good").run(1, NoPipeline::new).score();
    assert_eq!((good.calls, good.served, good.wait, good.load), (1, 1.0, ms(10), 1.0));
}

#[test]
fn a_score_can_be_a_share_of_capacity() {
    let scenario = lasting(10, Traffic::evenly(5.0)).share_of_capacity(20.0);
    assert_eq!(scenario.run(1, NoPipeline::new).score().served, 0.25);
}

#[test]
fn the_wait_can_leave_out_callers_who_gave_up() {
    let half_hang = exactly(100).hanging(Pick::EveryNthUrl(2));
    let scenario = lasting(1, Traffic::evenly(2.0)).healthy(half_hang).patience(ms(900));
    let wait = |scenario: &Scenario| scenario.run(1, NoPipeline::new).score().wait;
    assert_eq!((wait(&scenario), wait(&scenario.timing_only_ended_calls())), (ms(500), ms(100)));
}

#[test]
#[should_panic = "no traffic goes to the route `/user/#`"]
fn a_route_with_no_traffic_is_refused() {
    lasting(1, Traffic::evenly(1.0).get("/users/#")).counting("/user/#").run(1, NoPipeline::new);
}

#[test]
#[should_panic = "`users/#` must start with `/`"]
fn a_path_with_no_slash_is_refused() {
    let _ = Traffic::evenly(1.0).get("users/#");
}
