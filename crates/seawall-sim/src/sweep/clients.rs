//! Traffic as clients make it, at random rates, sizes and times.

use http::{Method, StatusCode};

use super::{
    draw::{Draw, Kind, answering_in, secs, slow_after},
    faults::unavailable,
};
use crate::{Pick, Preset, Scenario, Traffic};

pub(super) const KINDS: &[Kind] = &[
    ("broken-route", broken_route),
    ("batch", batch),
    ("closed-loop", closed_loop),
    ("cron", cron),
    ("fan-out", fan_out),
    ("queued-fan-out", queued_fan_out),
    ("slow-read", |draw| slow_calls(draw, Method::GET)),
    ("slow-write", |draw| slow_calls(draw, Method::POST)),
    ("quota", quota),
    ("stray-429", stray_429),
    ("fleet", |draw| fleet(draw, Preset::Standard)),
    ("hedged-fleet", |draw| fleet(draw, Preset::Hedged)),
    ("slow-download", slow_download),
    ("slow-upload", slow_upload),
];

/// How long callers wait, in seconds, where a kind does not draw that.
const PATIENCE: f64 = 30.0;

/// A case in which any 200 that comes before the caller gives up counts as served.
fn patient(draw: &Draw, description: String) -> Scenario {
    draw.scenario(description).patience(secs(PATIENCE)).served_within(secs(PATIENCE))
}

fn broken_route(draw: &mut Draw) -> Scenario {
    let (broken, working) = (draw.scale(1.0..500.0), draw.scale(0.2..100.0));
    let (latency, length) = (draw.scale(0.005..1.0), draw.scale(10.0..200.0));
    let normal = answering_in(latency);
    let (what, fault) = match draw.dice.u8(..4) {
        0 => ("gets 500", normal.clone().failing(Pick::All, StatusCode::INTERNAL_SERVER_ERROR)),
        1 => ("gets 503", unavailable(normal.clone(), Pick::All)),
        2 => ("is reset", normal.clone().resetting(Pick::All)),
        _ => ("hangs", normal.clone().hanging(Pick::All)),
    };
    let description = format!(
        "a route with {broken:.1}/s {what} for {length:.0} s; counts another with {working:.1}/s; \
         {latency:.3} s a call"
    );
    patient(draw, description)
        .window(secs(10.0)..secs(10.0 + length))
        .duration(secs(30.0 + length))
        .traffic(Traffic::at_rate(broken).get("/reports/#"))
        .traffic(Traffic::at_rate(working).get("/users/#"))
        .healthy(normal.clone())
        .fault(normal.route("/reports/#", fault))
        .counting("/users/#")
        .recovered_within(slow_after(latency))
}

fn batch(draw: &mut Draw) -> Scenario {
    let (workers, latency) = (draw.count(1.0..64.0), draw.scale(0.01..1.0));
    let per_second = workers as f64 / latency;
    let items = (per_second * draw.scale(30.0..600.0)).min(50_000.0) as usize;
    let usual_length = items as f64 / per_second;
    let (start, outage) = (usual_length * draw.scale(0.02..0.7), draw.scale(0.5..60.0));
    let description = format!(
        "{workers} workers, {items} items of {latency:.3} s; all get 503 for {outage:.1} s from \
         {start:.1} s"
    );
    // There is time to wait out the outage and still finish, but not to crawl afterwards.
    patient(draw, description)
        .lasting(secs(1.25 * usual_length + outage + 10.0))
        .traffic(Traffic::batch(workers, items))
        .healthy(answering_in(latency))
        .spell(secs(start)..secs(start + outage), unavailable(answering_in(latency), Pick::All))
}

fn closed_loop(draw: &mut Draw) -> Scenario {
    let (workers, latency) = (draw.count(1.0..32.0), draw.scale(0.02..1.0));
    let (start, outage) = (draw.scale(5.0..60.0), draw.scale(0.5..40.0));
    let description = format!(
        "{workers} workers in a loop, {latency:.3} s a call; all get 503 for {outage:.1} s from \
         {start:.1} s"
    );
    // The window takes in the healthy start, so that each needless refusal lowers the share served.
    patient(draw, description)
        .window(secs(0.0)..secs(start + outage))
        .duration(secs(start + outage + 20.0))
        .traffic(Traffic::closed_loop(workers))
        .healthy(answering_in(latency))
        .spell(secs(start)..secs(start + outage), unavailable(answering_in(latency), Pick::All))
        .recovered_within(slow_after(latency))
}

fn cron(draw: &mut Draw) -> Scenario {
    let (calls, latency) = (draw.count(10.0..2000.0), draw.scale(0.005..2.0));
    let (outage, idle) = (draw.scale(5.0..120.0), draw.scale(10.0..20_000.0));
    let again = secs((outage + idle).round());
    let description = format!(
        "{calls} calls of {latency:.3} s at once meet an outage of {outage:.0} s; counts as many \
         {idle:.0} s after it"
    );
    patient(draw, description)
        .window(again..again + secs(PATIENCE))
        .duration(again + secs(PATIENCE))
        .traffic(Traffic::at_once(secs(0.0), calls))
        .traffic(Traffic::at_once(again, calls))
        .healthy(answering_in(latency))
        .spell(secs(0.0)..secs(outage), unavailable(answering_in(latency), Pick::All))
}

/// Calls at once, to a client that is new or that has been idle since a few early calls.
fn burst(draw: &mut Draw, calls: usize, latency: f64, upstream: &str) -> Scenario {
    let (early, idle) = (draw.dice.usize(..3) * 10, draw.scale(30.0..3600.0).round());
    let description = format!(
        "{calls} calls of {latency:.3} s at once to {upstream}, {idle} s after {early} others"
    );
    patient(draw, description)
        .window(secs(idle)..secs(idle + PATIENCE))
        .duration(secs(idle + PATIENCE))
        .traffic(Traffic::at_once(secs(0.0), early))
        .traffic(Traffic::at_once(secs(idle), calls))
        .healthy(answering_in(latency))
}

fn fan_out(draw: &mut Draw) -> Scenario {
    let (calls, latency) = (draw.count(200.0..10_000.0), draw.scale(0.05..8.0));
    burst(draw, calls, latency, "an upstream with room for all")
}

fn queued_fan_out(draw: &mut Draw) -> Scenario {
    let (calls, workers) = (draw.count(200.0..10_000.0), draw.count(4.0..200.0));
    let latency = draw.scale(1.0..25.0) * workers as f64 / calls as f64;
    burst(draw, calls, latency.clamp(0.002, 5.0), &format!("{workers} workers")).workers(workers)
}

fn slow_calls(draw: &mut Draw, method: Method) -> Scenario {
    // The slowest answer takes half as long again as the mean, and is still within the patience.
    let (rate, latency) = (draw.scale(0.2..50.0), draw.scale(4.0..19.0));
    patient(draw, format!("{rate:.1} {method}s a second, healthy at {latency:.1} s"))
        .lasting(secs(draw.scale(60.0..400.0)))
        .traffic(Traffic::at_rate(rate).request(method, "/#"))
        .healthy(answering_in(latency))
}

fn quota(draw: &mut Draw) -> Scenario {
    let (workers, latency) = (draw.count(1.0..50.0), draw.scale(0.005..0.3));
    let (period, periods) = (draw.count(1.0..10.0) as f64, draw.count(10.0..60.0));
    // The quota is a share of what the workers could send, so it always binds.
    let share = draw.scale(0.01..0.8);
    let quota = (workers as f64 / latency * period * share).clamp(1.0, 300.0) as u32;
    let items = quota as usize * periods;
    let description = format!(
        "{workers} workers, {items} items of {latency:.3} s; a quota of {quota} in {period} s"
    );
    patient(draw, description)
        .lasting(secs(1.25 * period * periods as f64))
        .traffic(Traffic::batch(workers, items))
        .healthy(answering_in(latency).quota(quota, secs(period)))
}

fn stray_429(draw: &mut Draw) -> Scenario {
    let (rate, latency) = (draw.scale(2.0..500.0), draw.scale(0.005..1.0));
    let share = draw.scale(0.001..0.05);
    let percent = share * 100.0;
    draw.scenario(format_args!("{rate:.1}/s, {latency:.3} s a call; {percent:.1}% get 429"))
        .rate(rate)
        .duration(secs(110.0))
        .healthy(answering_in(latency))
        .fault(answering_in(latency).failing(Pick::Share(share), StatusCode::TOO_MANY_REQUESTS))
        .served_within(slow_after(latency))
        .recovered_within(slow_after(latency))
}

fn fleet(draw: &mut Draw, preset: Preset) -> Scenario {
    let (clients, workers) = (draw.count(5.0..300.0), draw.count(4.0..50.0));
    let (capacity, patience) = (draw.scale(30.0..300.0), draw.scale(3.0..30.0));
    let (usual, peak) = (capacity * draw.scale(0.5..0.95), capacity * draw.scale(1.1..3.0));
    let (surge, work) = (draw.scale(3.0..40.0), workers as f64 / capacity);
    let description = format!(
        "{clients} clients share {workers} workers of {work:.3} s; {usual:.0}/s, but {peak:.0}/s \
         for {surge:.0} s; callers wait {patience:.1} s"
    );
    draw.scenario(description)
        .meant_for(preset)
        .window(secs(20.0)..secs(150.0))
        .duration(secs(150.0))
        .clients(clients)
        .rate(usual)
        .traffic(Traffic::at_rate(peak - usual).during(secs(20.0)..secs(20.0 + surge)))
        .patience(secs(patience))
        .served_within(secs(patience))
        .workers(workers)
        .healthy(answering_in(work))
}

/// A healthy upstream and callers who outwait each body. Gives the rate, the chunks and their gap.
fn transfers(draw: &mut Draw, what: &str) -> (Scenario, f64, u32, f64) {
    let (rate, length) = (draw.scale(0.2..20.0), draw.scale(2.0..180.0));
    let gap = draw.scale(length / 60.0..(length / 2.0).min(5.0));
    let (chunks, patience) = ((length / gap).ceil() as u32, secs(length + PATIENCE));
    let scenario = draw
        .scenario(format_args!("{rate:.1} {what} a second, of {chunks} chunks {gap:.2} s apart"))
        .lasting(secs(90.0))
        .patience(patience)
        .served_within(patience);
    (scenario, rate, chunks, gap)
}

fn slow_download(draw: &mut Draw) -> Scenario {
    let (scenario, rate, chunks, gap) = transfers(draw, "downloads");
    scenario.rate(rate).healthy(answering_in(0.02).streaming(chunks, secs(gap)))
}

fn slow_upload(draw: &mut Draw) -> Scenario {
    let method = if draw.dice.bool() { Method::PUT } else { Method::POST };
    let (scenario, rate, chunks, gap) = transfers(draw, &format!("{method}s"));
    scenario.traffic(Traffic::at_rate(rate).request(method, "/#").uploading(chunks, secs(gap)))
}
