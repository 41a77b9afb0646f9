//! Faults that meet steady GETs to one route.

use std::time::Duration;

use http::StatusCode;

use super::ms;
use crate::{Behaviour, Pick, Scenario, Target};

/// When the blips and the bursts come.
pub(crate) const BEATS: [Duration; 3] = [ms(30_000), ms(50_000), ms(70_000)];

fn row(name: &str, served: Option<f64>, load: f64, wait: Duration) -> Scenario {
    let target = Target { served, load: Some(load), wait: Some(wait), recovery: Some(ms(1000)) };
    Scenario::new(name).expecting(target)
}

fn unavailable(pick: Pick) -> Behaviour {
    Behaviour::default().failing(pick, StatusCode::SERVICE_UNAVAILABLE)
}

/// 5% of attempts get 503, at random.
pub fn flaky() -> Scenario {
    row("flaky", Some(0.9999), 1.06, ms(40)).fault(unavailable(Pick::Share(0.05)))
}

/// 30% of attempts get 503.
pub fn brownout() -> Scenario {
    row("brownout", Some(0.98), 1.5, ms(130)).fault(unavailable(Pick::Share(0.3)))
}

/// 60% of attempts get 503.
pub fn heavy() -> Scenario {
    row("heavy", Some(0.48), 1.5, ms(130)).fault(unavailable(Pick::Share(0.6)))
}

/// Every fifth URL always gets 500.
pub fn dead_shard() -> Scenario {
    let fault =
        Behaviour::default().failing(Pick::EveryNthUrl(5), StatusCode::INTERNAL_SERVER_ERROR);
    row("dead-shard", Some(0.799), 1.5, ms(140)).fault(fault)
}

/// Every attempt gets 503 for 2 s, at 30, 50 and 70 s.
pub fn blip() -> Scenario {
    BEATS.into_iter().fold(row("blip", Some(0.995), 1.1, ms(200)), |scenario, at| {
        scenario.spell(at..at + ms(2000), unavailable(Pick::All))
    })
}

/// Every attempt gets 503.
pub fn outage() -> Scenario {
    row("outage", None, 0.02, ms(120)).fault(unavailable(Pick::All))
}

/// Every attempt gets 503, at one call a second.
pub fn quiet_outage() -> Scenario {
    row("quiet-outage", None, 0.95, ms(500)).rate(1.0).fault(unavailable(Pick::All))
}

/// No attempt is ever answered.
pub fn black_hole() -> Scenario {
    row("black-hole", None, 0.11, ms(1800)).fault(Behaviour::default().hanging(Pick::All))
}

/// 16 workers, whose 50 ms of work becomes 200 ms: enough for 40% of the calls.
pub fn overload() -> Scenario {
    row("overload", Some(0.36), 0.45, ms(3000))
        .workers(16)
        .healthy(Behaviour::answering_in(ms(50)))
        .fault(Behaviour::answering_in(ms(200)))
}

/// 24 workers and 500 calls a second, whose 30 ms of work becomes 60 ms: enough for 80% of them.
pub fn mild_overload() -> Scenario {
    Scenario::new("mild-overload")
        .expecting(Target { served: Some(0.8), recovery: Some(ms(3000)), ..Target::default() })
        .rate(500.0)
        .workers(24)
        .healthy(Behaviour::answering_in(ms(30)))
        .fault(Behaviour::answering_in(ms(60)))
}

/// 100 attempts a second get through; the rest get 429 with `Retry-After: 1`.
pub fn throttled() -> Scenario {
    row("throttled", Some(0.5), 1.3, ms(1000)).fault(Behaviour::default().throttled(100.0))
}

/// A healthy upstream that takes 200 ms, and 3,000 more calls at once at 30, 50 and 70 s.
pub fn burst() -> Scenario {
    let calm = row("burst", Some(1.0), 1.0, ms(350)).healthy(Behaviour::answering_in(ms(200)));
    BEATS.into_iter().fold(calm, |scenario, at| scenario.burst(at, 3000))
}

/// A healthy upstream where every tenth URL takes 4 s, from start to end.
pub fn mixed() -> Scenario {
    row("mixed", Some(1.0), 1.0, ms(430))
        .healthy(Behaviour::default().slow(Pick::EveryNthUrl(10), ms(4000)))
        .recovered_within(Duration::MAX)
}

/// Every answer takes 4 s, with no limit on capacity.
pub fn slow() -> Scenario {
    row("slow", Some(1.0), 1.0, ms(4100)).fault(Behaviour::answering_in(ms(4000)))
}

/// 2% of attempts take 2 s, at random, from start to end. It is for hedging, and not in
/// [`all`](super::all).
pub fn long_tail() -> Scenario {
    Scenario::new("long-tail")
        .healthy(Behaviour::default().slow(Pick::Share(0.02), ms(2000)))
        .recovered_within(Duration::MAX)
}
