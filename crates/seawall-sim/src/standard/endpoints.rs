//! Upstreams of several nodes. All but the last are scenarios of Palantir's Dialogue (Apache-2.0).

use std::{ops::Range, time::Duration};

use http::StatusCode;

use super::{ms, secs};
use crate::{Behaviour, Node, Pick, Preset, Scenario, Target, Traffic};

/// Ten clients, who give up after 120 s.
fn row(name: &str, served: f64, wait: Duration) -> Scenario {
    Scenario::new(name)
        .expecting(Target { served: Some(served), wait: Some(wait), ..Target::default() })
        .meant_for(Preset::Api)
        .clients(10)
        .patience(secs(120))
        .served_within(secs(120))
        .timing_only_ended_calls()
}

fn posts(per_second: f64) -> Traffic {
    Traffic::evenly(per_second).post("/#")
}

fn node(number: usize) -> Node {
    Node::new(&format!("node-{number}.test"))
}

fn exactly(millis: u64) -> Behaviour {
    Behaviour::answering_in(ms(millis)).exact()
}

fn loaded(millis: u64) -> Behaviour {
    exactly(millis)
        .slowing_with_load(|calls| if calls > 60 { 5.0 } else { 1.0 + calls as f64 / 60.0 })
}

fn server_error(millis: u64) -> Behaviour {
    exactly(millis).failing(Pick::All, StatusCode::INTERNAL_SERVER_ERROR)
}

/// Two nodes. The sick one comes first, so that always choosing the first does not pass.
fn pair(
    scenario: Scenario,
    usual: Behaviour,
    during: Range<Duration>,
    sick: Behaviour,
) -> Scenario {
    scenario.healthy(usual).node(node(1).spell(during, sick)).node(node(2))
}

/// 11 calls a second for 1,200 s, to nodes that take 1,000, 800 and 600 ms.
pub fn uneven() -> Scenario {
    (row("uneven", 1.0, ms(720)).traffic(posts(11.0)).lasting(secs(1200)))
        .node(node(1).healthy(exactly(1000)))
        .node(node(2).healthy(exactly(800)))
        .node(node(3).healthy(exactly(600)))
}

/// 200 calls a second for 15 s, to two nodes at a loaded 60 ms. From 3 s to 10 s, one gives 503 in
/// a loaded 1 s.
pub fn slow_503() -> Scenario {
    let calls = row("slow-503", 1.0, ms(85)).traffic(posts(200.0)).lasting(secs(15));
    let sick = loaded(1000).failing(Pick::All, StatusCode::SERVICE_UNAVAILABLE);
    pair(calls, loaded(60), secs(3)..secs(10), sick)
}

/// 500 calls a second for 90 s, to two nodes at 120 ms. From 3 s to 60 s, one gives 503 at once.
pub fn fast_503() -> Scenario {
    let calls = row("fast-503", 1.0, ms(123)).traffic(posts(500.0)).lasting(secs(90));
    let sick = exactly(0).failing(Pick::All, StatusCode::SERVICE_UNAVAILABLE);
    pair(calls, exactly(120), secs(3)..secs(60), sick)
}

/// 100 calls a second for 60 s, to two nodes at 120 ms. From 3 s to 30 s, one gives 400 in 20 ms.
pub fn fast_400() -> Scenario {
    let calls = row("fast-400", 0.93, ms(122)).traffic(posts(100.0)).lasting(secs(60));
    let sick = exactly(20).failing(Pick::All, StatusCode::BAD_REQUEST);
    pair(calls, exactly(120), secs(3)..secs(30), sick)
}

/// One client makes 20 calls a second for 80 s, to two nodes at 2 s. From 30 s to 50 s, one gives
/// 500 at once.
pub fn short_outage() -> Scenario {
    let calls = row("short-outage", 0.994, ms(2010)).traffic(posts(20.0)).lasting(secs(80));
    pair(calls.clients(1), exactly(2000), secs(30)..secs(50), server_error(0))
}

/// 200 calls a second for 20 s, to two nodes at a loaded 60 ms. From 3 s to 10 s, one takes a
/// loaded 10 s.
pub fn slowdown() -> Scenario {
    let calls = row("slowdown", 1.0, ms(180)).traffic(posts(200.0)).lasting(secs(20));
    pair(calls, loaded(60), secs(3)..secs(10), loaded(10_000))
}

/// 100 calls a second for 20 s, to two nodes at 600 ms. Both give 500 until 10 s.
pub fn all_500() -> Scenario {
    (row("all-500", 0.8, ms(3350)).traffic(posts(100.0)).lasting(secs(20)))
        .healthy(exactly(600))
        .spell(secs(0)..secs(10), server_error(600))
        .node(node(1))
        .node(node(2))
}

/// 200 calls a second for 10 s, to two nodes at 600 ms. From 3 s, one never answers.
pub fn hung_node() -> Scenario {
    let calls = row("hung-node", 0.94, ms(610)).traffic(posts(200.0)).lasting(secs(10));
    pair(calls, exactly(600), secs(3)..Duration::MAX, exactly(600).hanging(Pick::All))
}

/// 250 calls a second for 10 s, to two routes on two nodes at 600 ms. From 3 s, each node gives 500
/// on a different route.
pub fn split_routes() -> Scenario {
    let breaking = |number, route| {
        node(number).spell(secs(3)..Duration::MAX, exactly(600).route(route, server_error(600)))
    };
    row("split-routes", 0.9, ms(700))
        .lasting(secs(10))
        .traffic(Traffic::evenly(125.0).post("/orders/#"))
        .traffic(Traffic::evenly(125.0).post("/users/#").during(ms(4)..Duration::MAX))
        .healthy(exactly(600))
        .node(breaking(1, "/orders/#"))
        .node(breaking(2, "/users/#"))
}

/// One client makes 1,000 calls at 30,000 a second, to two nodes at 150 ms. An answer is 429 if
/// over 100 calls are in progress at its node when it is due.
pub fn spike() -> Scenario {
    row("spike", 1.0, ms(1200))
        .clients(1)
        .lasting(secs(10))
        .traffic(posts(30_000.0).during(secs(0)..secs(1) / 30))
        .healthy(exactly(150).failing_above(100, StatusCode::TOO_MANY_REQUESTS))
        .node(node(1))
        .node(node(2))
}

/// 1,000 GETs a second for 60 s, to 11 nodes at 167 ms. From 15 s to 45 s, one takes 2 s. Counts
/// answers within 1 s. It follows an experiment of 2016 with Finagle.
pub fn slow_replica() -> Scenario {
    let calls = Scenario::new("slow-replica")
        .expecting(Target { served: Some(0.9995), ..Target::default() })
        .lasting(secs(60))
        .traffic(Traffic::evenly(1000.0))
        .served_within(secs(1));
    let two = pair(calls, exactly(167), secs(15)..secs(45), exactly(2000));
    (3..=11).map(node).fold(two, Scenario::node)
}
