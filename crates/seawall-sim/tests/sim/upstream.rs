//! The upstream's side of the model, in runs small enough to work out by hand.

use http::{StatusCode, header::RETRY_AFTER};
use seawall_sim::{NoPipeline, Node, Request, Response, Run, Scenario, Traffic};
use tower::{ServiceBuilder, timeout::TimeoutLayer};

use crate::{exactly, fixed_limit, ms, secs};

/// One call at each of these milliseconds.
fn calls_at(times: &[u64]) -> Scenario {
    let call = |scenario: Scenario, &at| scenario.traffic(Traffic::at_once(ms(at), 1));
    times.iter().fold(Scenario::new("upstream").lasting(secs(60)), call)
}

/// Each call's status, or 0 for none, and the milliseconds that it took.
fn outcomes(run: &Run) -> Vec<(u16, u128)> {
    let status = |status: Option<StatusCode>| status.map_or(0, |status| status.as_u16());
    run.calls().iter().map(|call| (status(call.status), call.took.as_millis())).collect()
}

fn bare(scenario: &Scenario) -> Vec<(u16, u128)> {
    outcomes(&scenario.run(1, NoPipeline::new))
}

#[test]
fn a_caller_who_leaves_frees_its_place_only_if_work_is_cancelled() {
    // One caller leaves a worker at 500 ms, another the queue at 600 ms, and the last needs 100 ms.
    let scenario = calls_at(&[0, 100, 450]).workers(1).patience(ms(500)).healthy(exactly(100));
    let scenario = scenario.spell(ms(0)..ms(550), exactly(1000));
    assert_eq!(bare(&scenario)[2], (0, 500));
    assert_eq!(bare(&scenario.cancelling_abandoned_work())[2], (200, 250));
}

#[test]
fn a_route_can_skip_the_queue() {
    let scenario = calls_at(&[0])
        .traffic(Traffic::at_once(ms(1), 1).get("/health"))
        .workers(1)
        .healthy(exactly(1000).route("/health", exactly(5).without_worker()));
    assert_eq!(bare(&scenario), [(200, 1000), (200, 5)]);
    assert_eq!(bare(&scenario.cancelling_abandoned_work()), [(200, 1000), (200, 5)]);
}

#[test]
fn latency_can_follow_the_load() {
    let scenario =
        calls_at(&[0, 10, 20, 1000]).healthy(exactly(100).slowing_with_load(|n| n as f64));
    assert_eq!(bare(&scenario), [(200, 100), (200, 200), (200, 300), (200, 100)]);
}

#[test]
fn abandoned_work_is_load_until_it_ends() {
    let loaded = exactly(100).slowing_with_load(|n| n as f64);
    let scenario = calls_at(&[0, 500, 1000]).healthy(loaded).spell(ms(0)..ms(1), exactly(900));
    let run = scenario.run(1, || TimeoutLayer::new(ms(400)));
    assert_eq!(outcomes(&run), [(0, 400), (200, 200), (200, 100)]);
}

#[test]
fn the_status_can_follow_the_load_when_the_answer_is_due() {
    let shedding = exactly(100).failing_above(2, StatusCode::TOO_MANY_REQUESTS);
    assert_eq!(bare(&calls_at(&[0, 1, 2]).healthy(shedding)), [(429, 100), (200, 100), (200, 100)]);
}

#[test]
fn a_quota_starts_again_each_period_and_says_when() {
    // The header is turned into the status, which is all that a run records.
    let show_wait = |mut response: Response| {
        if let Some(wait) = response.headers().get(RETRY_AFTER) {
            let seconds: u16 = wait.to_str().unwrap().parse().unwrap();
            *response.status_mut() = StatusCode::from_u16(900 + seconds).unwrap();
        }
        response
    };
    let scenario = calls_at(&[0, 1, 2500, 9999, 10_000]).healthy(exactly(1).quota(2, secs(10)));
    let run = scenario.run(1, || ServiceBuilder::new().map_response(show_wait));
    assert_eq!(outcomes(&run), [(200, 1), (200, 1), (908, 1), (901, 1), (200, 1)]);
}

#[test]
fn a_call_lasts_to_the_end_of_a_streamed_body() {
    assert_eq!(bare(&calls_at(&[0]).healthy(exactly(10).streaming(4, secs(1)))), [(200, 4010)]);
}

#[test]
fn an_attempt_reaches_the_node_that_it_names() {
    let scenario = calls_at(&[0, 1000])
        .healthy(exactly(10))
        .node(Node::new("a.test"))
        .node(Node::new("b.test:81").healthy(exactly(20)).spell(secs(1)..secs(2), exactly(30)));
    let sent_to = |url: &'static str| {
        let redirect = move |mut request: Request| {
            *request.uri_mut() = url.parse().unwrap();
            request
        };
        outcomes(&scenario.run(1, || ServiceBuilder::new().map_request(redirect)))
    };
    assert_eq!(bare(&scenario), [(200, 10), (200, 10)]);
    assert_eq!(sent_to("http://b.test:81/"), [(200, 20), (200, 30)]);
    assert_eq!(sent_to("http://c.test/"), [(0, 0), (0, 0)]);
}

#[test]
fn clients_share_the_layer_of_a_server_and_free_it_by_leaving() {
    let scenario = calls_at(&[0, 100, 600])
        .clients(50)
        .patience(ms(500))
        .healthy(exactly(100))
        .spell(ms(0)..ms(1), exactly(5000))
        .behind(|| fixed_limit(1));
    let run = scenario.run(1, NoPipeline::new);
    assert_eq!(outcomes(&run), [(0, 500), (503, 0), (200, 100)]);
    assert_eq!(run.attempts().len(), 2);
}
