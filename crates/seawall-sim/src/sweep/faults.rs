//! Faults of a random depth, met by 1 to 2,000 steady GETs a second that take 1 ms to 6 s.

use http::StatusCode;

use super::draw::{Draw, Kind, answering_in, secs, slow_after};
use crate::{Behaviour, Pick, Scenario, standard::BEATS};

/// The most calls in flight at a healthy upstream, on average, so that peaks stay under 1,000.
const IN_FLIGHT: f64 = 850.0;

pub(super) const KINDS: &[Kind] = &[
    ("brownout", |draw| partial(draw, "get 503", unavailable)),
    ("outage", |draw| total(draw, "get 503", unavailable)),
    ("dead-shard", dead_shard),
    ("blips", blips),
    ("hangs", |draw| partial(draw, "hang", Behaviour::hanging)),
    ("black-hole", |draw| total(draw, "hang", Behaviour::hanging)),
    ("resets", |draw| partial(draw, "are reset", Behaviour::resetting)),
    ("throttled", throttled),
    ("slowdown", slowdown),
    ("overload", overload),
];

/// What all these kinds draw first.
struct Steady {
    rate: f64,
    latency: f64,
    /// How bad the fault is, from 0.02 to 0.98.
    depth: f64,
}

impl Steady {
    fn draw(draw: &mut Draw) -> Self {
        let rate = draw.scale(1.0..2000.0);
        let latency = draw.scale(0.001..(IN_FLIGHT / rate).min(6.0));
        Self { rate, latency, depth: 0.02 + 0.96 * draw.dice.f64() }
    }

    fn normal(&self) -> Behaviour {
        answering_in(self.latency)
    }

    fn scenario(&self, draw: &Draw, fault: &str) -> Scenario {
        draw.scenario(format_args!("{:.1}/s, {:.1?}, {fault}", self.rate, secs(self.latency)))
            .rate(self.rate)
            .duration(secs(120.0))
            .healthy(self.normal())
            .recovered_within(slow_after(self.latency))
    }
}

pub(super) fn unavailable(normal: Behaviour, pick: Pick) -> Behaviour {
    normal.failing(pick, StatusCode::SERVICE_UNAVAILABLE)
}

fn partial(draw: &mut Draw, what: &str, fault: fn(Behaviour, Pick) -> Behaviour) -> Scenario {
    let steady = Steady::draw(draw);
    (steady.scenario(draw, &format!("{:.0}% {what}", steady.depth * 100.0)))
        .fault(fault(steady.normal(), Pick::Share(steady.depth)))
}

fn total(draw: &mut Draw, what: &str, fault: fn(Behaviour, Pick) -> Behaviour) -> Scenario {
    let steady = Steady::draw(draw);
    steady.scenario(draw, &format!("all {what}")).fault(fault(steady.normal(), Pick::All))
}

fn dead_shard(draw: &mut Draw) -> Scenario {
    let (steady, n) = (Steady::draw(draw), draw.dice.usize(2..=10));
    (steady.scenario(draw, &format!("1 URL in {n} gets 503")))
        .fault(unavailable(steady.normal(), Pick::EveryNthUrl(n)))
}

fn blips(draw: &mut Draw) -> Scenario {
    let (steady, length) = (Steady::draw(draw), secs(draw.scale(0.2..10.0)));
    BEATS.into_iter().fold(steady.scenario(draw, &format!("blips of {length:.1?}")), |case, at| {
        case.spell(at..at + length, unavailable(steady.normal(), Pick::All))
    })
}

fn throttled(draw: &mut Draw) -> Scenario {
    let steady = Steady::draw(draw);
    (steady.scenario(draw, &format!("throttled to {:.0}%", steady.depth * 100.0)))
        .fault(steady.normal().throttled(steady.rate * steady.depth))
}

fn slowdown(draw: &mut Draw) -> Scenario {
    let steady = Steady::draw(draw);
    let slow = draw.scale(steady.latency..(IN_FLIGHT / steady.rate).min(6.0));
    steady.scenario(draw, &format!("slows to {slow:.3} s")).fault(answering_in(slow))
}

fn overload(draw: &mut Draw) -> Scenario {
    let Steady { rate, depth, .. } = Steady::draw(draw);
    // Work in hand when the fault ends must fit in the recovery, whatever the pipeline.
    let work = draw.scale((1.0 / rate).min(1.0)..(IN_FLIGHT / rate).min(1.5));
    let capacity = 0.2 + 0.7 * depth;
    let workers = (rate * work * capacity).ceil();
    // A few workers need more slack than many do to keep a healthy queue short.
    let busy = if workers < 16.0 { 0.25 } else { 0.6 };
    Steady { rate, latency: work * capacity * busy, depth }
        .scenario(draw, &format!("{workers} workers slow to {work:.3} s"))
        .workers(workers as usize)
        .fault(answering_in(work))
}
