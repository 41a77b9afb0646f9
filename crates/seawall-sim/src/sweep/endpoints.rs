//! Sets of 2 to 20 endpoints, met by 1 to 1,000 GETs a second from 1 to 20 clients.

use http::StatusCode;

use super::{
    draw::{Draw, Kind, answering_in, secs},
    faults::unavailable,
};
use crate::{Behaviour, Node, Pick, Preset, Scenario, Target};

pub(super) const KINDS: &[Kind] = &[
    ("replicas", |draw| one_is_healthy(draw, "replicas")),
    ("mirrors", |draw| one_is_healthy(draw, "mirrors").ordered()),
    ("all-endpoints", all_are_sick),
];

/// How long callers wait, in seconds. Any 200 in that time counts as served.
const PATIENCE: f64 = 30.0;

struct Set {
    size: usize,
    clients: usize,
    rate: f64,
    latency: f64,
    preset: Preset,
}

impl Set {
    fn draw(draw: &mut Draw) -> Self {
        let (size, clients) = (draw.count(2.0..20.0), draw.count(1.0..20.0));
        let rate = draw.scale(clients as f64..1000.0);
        let latency = draw.scale(0.001..(500.0 / rate).min(2.0));
        let preset = [Preset::Standard, Preset::Hedged, Preset::Api][draw.dice.usize(..3)];
        Self { size, clients, rate, latency, preset }
    }

    fn scenario(&self, draw: &Draw, what: &str) -> Scenario {
        let Self { size, clients, rate, latency, preset } = *self;
        let callers = format!("{rate:.1}/s of {:.1?} from {clients} on {preset}", secs(latency));
        draw.scenario(format_args!("{callers}; {size} {what}"))
            .meant_for(preset)
            .clients(clients)
            .rate(rate)
            .healthy(answering_in(latency))
            .served_within(secs(PATIENCE))
            .window(secs(30.0)..secs(90.0))
            .duration(secs(90.0))
    }

    /// One of the ways in which an endpoint goes wrong.
    fn fault(&self, draw: &mut Draw) -> (&'static str, Behaviour) {
        let (normal, at_once) = (answering_in(self.latency), answering_in(0.0));
        let share = Pick::Share(0.1 + 0.8 * draw.dice.f64());
        match draw.dice.u8(..8) {
            0 => ("503", unavailable(normal, Pick::All)),
            1 => ("fast 500", at_once.failing(Pick::All, StatusCode::INTERNAL_SERVER_ERROR)),
            2 => ("reset", at_once.resetting(Pick::All)),
            3 => ("hung", normal.hanging(Pick::All)),
            4 => ("some 503", unavailable(normal, share)),
            5 => ("some hung", normal.hanging(share)),
            6 => ("slow", answering_in(self.latency * draw.scale(3.0..100.0))),
            _ => ("throttled", normal.throttled(self.rate * draw.scale(0.001..0.3))),
        }
    }
}

fn node(number: usize) -> Node {
    Node::new(&format!("node-{number}.test"))
}

/// Any number of the endpoints but one go wrong, each in its own way, together or each in its own time.
fn one_is_healthy(draw: &mut Draw, what: &str) -> Scenario {
    let set = Set::draw(draw);
    let (sick, is_together) = (draw.dice.usize(1..set.size), draw.dice.bool());
    let mut order = Vec::from_iter(0..set.size);
    draw.dice.shuffle(&mut order[1..]);
    let (mut nodes, mut faults) = (Vec::from_iter((0..set.size).map(node)), Vec::new());
    // The first is always among them, or an ordered list would have nothing to do.
    for &place in &order[..sick] {
        let (name, fault) = set.fault(draw);
        let start = if is_together { 30.0 } else { 30.0 + 50.0 * draw.dice.f64() };
        let end = if is_together { 90.0 } else { start + draw.scale(1.0..60.0) };
        nodes[place] = node(place).spell(secs(start)..secs(end), fault);
        faults.push(name);
    }
    let when = if is_together { "together" } else { "in turn" };
    let scenario = set.scenario(draw, &format!("{what}, {when}: {}", faults.join(", ")));
    let target = Target { served: Some(0.999), ..Target::default() };
    nodes.into_iter().fold(scenario, Scenario::node).expecting(target)
}

/// All endpoints fail alike, so that having several is no help.
fn all_are_sick(draw: &mut Draw) -> Scenario {
    let set = Set { preset: Preset::Standard, ..Set::draw(draw) };
    let depth = (1.2 * draw.dice.f64()).clamp(0.02, 1.0);
    let fault = unavailable(answering_in(set.latency), Pick::Share(depth));
    let scenario =
        set.scenario(draw, &format!("replicas, of whose calls {:.0}% get 503", depth * 100.0));
    (0..set.size).map(node).fold(scenario.fault(fault), Scenario::node)
}
