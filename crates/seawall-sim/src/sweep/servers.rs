//! Traffic as servers meet it, at random rates, sizes and times.

use super::draw::{Draw, Kind, answering_in, secs, slow_after};
use crate::{Behaviour, Preset, Scenario, Traffic};

pub(super) const KINDS: &[Kind] = &[
    ("impatient", |draw| busy_server(draw, "").0),
    ("mixed-routes", mixed_routes),
    ("long-polls", long_polls),
];

/// A server at 0.7 to 4 times its capacity, whose callers free their place when they give up. Also
/// gives the behaviour of its workers.
fn busy_server(draw: &mut Draw, besides: &str) -> (Scenario, Behaviour) {
    let (workers, capacity) = (draw.count(2.0..64.0), draw.scale(20.0..300.0));
    let (rate, work) = (capacity * draw.scale(0.7..4.0), workers as f64 / capacity);
    let patience = draw.scale(0.5..10.0).max(3.0 * work);
    let description = format!(
        "{rate:.0}/s to {workers} workers of {work:.3} s; callers wait {patience:.1} s{besides}"
    );
    let scenario = draw
        .scenario(description)
        .meant_for(Preset::Server)
        .window(secs(20.0)..secs(70.0))
        .duration(secs(70.0))
        .traffic(Traffic::at_rate(rate).get("/items/#"))
        .patience(secs(patience))
        .served_within(secs(patience))
        .workers(workers)
        .cancelling_abandoned_work()
        .healthy(answering_in(work));
    (scenario, answering_in(work))
}

fn mixed_routes(draw: &mut Draw) -> Scenario {
    let (rate, latency) = (draw.scale(0.2..100.0), draw.scale(0.0002..0.02));
    let besides = format!("; {rate:.1}/s more take {:.1?} and no worker", secs(latency));
    let (scenario, work) = busy_server(draw, &besides);
    scenario
        .traffic(Traffic::at_rate(rate).get("/status"))
        .healthy(work.route("/status", answering_in(latency).without_worker()))
}

fn long_polls(draw: &mut Draw) -> Scenario {
    let (polls, length) = (draw.count(200.0..5000.0), draw.scale(5.0..28.0));
    let (rate, latency) = (draw.scale(2.0..200.0), draw.scale(0.002..0.2));
    let description = format!(
        "{polls} polls of {length:.1} s at once; counts {rate:.1}/s of {latency:.3} s meanwhile"
    );
    draw.scenario(description)
        .meant_for(Preset::Server)
        .window(secs(10.0)..secs(10.0 + length))
        .duration(secs(20.0 + length))
        .traffic(Traffic::at_rate(rate).get("/items/#"))
        .traffic(Traffic::at_once(secs(10.0), polls).get("/poll"))
        .healthy(answering_in(latency).route("/poll", answering_in(length).exact()))
        .counting("/items/#")
        .served_within(slow_after(latency))
        .recovered_within(slow_after(latency))
}
