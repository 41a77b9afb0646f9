//! Traffic as programs make it: several routes, loops, bursts, fleets and impatient callers.

use http::StatusCode;

use super::{ms, secs};
use crate::{Behaviour, Pick, Preset, Scenario, Target, Traffic};

/// A scenario in which any 200 that comes before the caller gives up counts as served.
fn row(name: &str, served: f64) -> Scenario {
    Scenario::new(name)
        .served_within(secs(30))
        .expecting(Target { served: Some(served), ..Target::default() })
}

/// For 300 s, `/reports/#` gets 200 calls a second and always answers 500. Counts `/users/#`, which
/// gets one a second and works.
pub fn broken_route() -> Scenario {
    let broken = Behaviour::default().failing(Pick::All, StatusCode::INTERNAL_SERVER_ERROR);
    row("broken-route", 0.995)
        .lasting(secs(300))
        .traffic(Traffic::at_rate(200.0).get("/reports/#"))
        .traffic(Traffic::at_rate(1.0).get("/users/#"))
        .healthy(Behaviour::default().route("/reports/#", broken))
        .counting("/users/#")
}

/// 100 calls at once meet an outage of a minute. Counts 100 more, which come an hour later.
pub fn cron() -> Scenario {
    let down = Behaviour::default().failing(Pick::All, StatusCode::SERVICE_UNAVAILABLE);
    row("cron", 1.0)
        .duration(secs(3601))
        .window(secs(3600)..secs(3601))
        .traffic(Traffic::at_once(secs(0), 100))
        .traffic(Traffic::at_once(secs(3600), 100))
        .spell(secs(0)..secs(60), down)
}

/// 16 workers take 100,000 items of 50 ms off a list. Every attempt gets 503 from 5 s to 17 s.
pub fn batch() -> Scenario {
    let usual = Behaviour::answering_in(ms(50));
    row("batch", 0.985)
        .lasting(secs(400))
        .traffic(Traffic::batch(16, 100_000))
        .healthy(usual.clone())
        .spell(secs(5)..secs(17), usual.failing(Pick::All, StatusCode::SERVICE_UNAVAILABLE))
}

fn five_thousand_at_once(name: &str) -> Scenario {
    row(name, 1.0).lasting(secs(30)).traffic(Traffic::at_once(secs(0), 5000))
}

/// 5,000 calls at once to a healthy upstream that takes 2 s.
pub fn fan_out() -> Scenario {
    five_thousand_at_once("fan-out").healthy(Behaviour::answering_in(secs(2)))
}

/// 5,000 calls at once to 50 workers that take 50 ms.
pub fn queued_fan_out() -> Scenario {
    five_thousand_at_once("queued-fan-out").workers(50).healthy(Behaviour::answering_in(ms(50)))
}

fn slow_calls(name: &str, traffic: Traffic) -> Scenario {
    row(name, 0.995).lasting(secs(300)).traffic(traffic).healthy(Behaviour::answering_in(secs(12)))
}

/// 5 GETs a second for 300 s to a healthy upstream that takes 12 s.
pub fn slow_read() -> Scenario {
    slow_calls("slow-read", Traffic::at_rate(5.0))
}

/// As [`slow_read`], with POSTs.
pub fn slow_write() -> Scenario {
    slow_calls("slow-write", Traffic::at_rate(5.0).post("/#"))
}

/// 10 workers have 75 s for 600 items. Past 10 in a second, attempts get 429 with `Retry-After: 1`.
pub fn quota() -> Scenario {
    row("quota", 0.995)
        .lasting(secs(75))
        .traffic(Traffic::batch(10, 600))
        .healthy(Behaviour::default().quota(10, secs(1)))
}

/// 1% of attempts get 429, at random. Counts answers within 1 s.
pub fn stray_429() -> Scenario {
    row("stray-429", 0.999)
        .fault(Behaviour::default().failing(Pick::Share(0.01), StatusCode::TOO_MANY_REQUESTS))
        .served_within(secs(1))
}

fn surge(name: &str, clients: usize) -> Scenario {
    row(name, 0.75)
        .duration(secs(240))
        .window(secs(20)..secs(240))
        .clients(clients)
        .rate(180.0)
        .traffic(Traffic::at_rate(220.0).during(secs(20)..secs(40)))
        .patience(secs(10))
        .workers(20)
        .healthy(Behaviour::answering_in(ms(100)))
}

/// 200 clients share 20 workers of 100 ms. They make 180 calls a second, but 400 from 20 s to 40 s,
/// and give up after 10 s. Counts from 20 s to 240 s.
pub fn fleet() -> Scenario {
    surge("fleet", 200)
}

/// As [`fleet`], with 50 clients that hedge.
pub fn hedged_fleet() -> Scenario {
    surge("hedged-fleet", 50).meant_for(Preset::Hedged)
}

fn server_at_twice_its_capacity(name: &str) -> Scenario {
    row(name, 0.9)
        .meant_for(Preset::Server)
        .duration(secs(120))
        .window(secs(30)..secs(120))
        .traffic(Traffic::at_rate(400.0).get("/items/#"))
        .workers(10)
        .cancelling_abandoned_work()
        .healthy(Behaviour::answering_in(ms(50)))
        .counting("/items/#")
        .served_within(secs(2))
        .share_of_capacity(200.0)
}

/// A server with 10 workers of 50 ms gets 400 calls a second. Callers give up after 2 s, which
/// frees their place. Counts the share of its capacity that is answered within 2 s.
pub fn impatient() -> Scenario {
    server_at_twice_its_capacity("impatient").patience(secs(2))
}

/// As [`impatient`], but callers wait 5 s, and one `/health` a second is answered at once.
pub fn health_checks() -> Scenario {
    let at_once = Behaviour::answering_in(ms(0)).without_worker();
    server_at_twice_its_capacity("health-checks")
        .patience(secs(5))
        .traffic(Traffic::evenly(1.0).get("/health"))
        .healthy(Behaviour::answering_in(ms(50)).route("/health", at_once))
}

/// A server gets 1,100 idle polls of 25 s at once. Counts the calls of 10 ms to `/items/#`, 20 a
/// second, that are answered within 1 s meanwhile.
pub fn long_polls() -> Scenario {
    let poll = Behaviour::answering_in(secs(25)).exact();
    row("long-polls", 0.995)
        .meant_for(Preset::Server)
        .duration(secs(60))
        .window(secs(30)..secs(55))
        .traffic(Traffic::at_rate(20.0).get("/items/#"))
        .traffic(Traffic::at_once(secs(30), 1100).get("/poll"))
        .healthy(Behaviour::answering_in(ms(10)).route("/poll", poll))
        .counting("/items/#")
        .served_within(secs(1))
}
