//! Very many calls in flight, in process. On one thread every task starts its call before any ends.

use seawall_bench::speed::in_flight;
use tokio::time::Instant;

use crate::{Line, Paired, verdict};

pub(crate) fn measure(rounds: u16) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut overheads = Vec::new();
    for calls in [1000, 100_000] {
        let row = in_flight(calls);
        let rigs =
            Vec::from_iter(row.contenders.iter().map(|contender| contender.rig(row.load, 1)));
        let timed = Paired::measure(rounds, |side| {
            let began = Instant::now();
            rigs[side as usize].batch();
            Ok(began.elapsed().as_nanos() as f64 / row.load.batch() as f64)
        });
        let Paired { base, subject, .. } = timed.expect("timing cannot fail");
        overheads.push(subject - base);
        let growth = (subject - base) / overheads[0];
        let (ratio, target) = match overheads.len() {
            1 => Default::default(),
            _ => (format!("{growth:.3}"), verdict("overhead as at 1000", growth <= 1.0)),
        };
        let name = format!("{calls} in flight, ns per call");
        lines.push([name, format!("{base:.0}"), format!("{subject:.0}"), ratio, target]);

        let bytes = |side: usize| {
            allocation_counter::measure(|| rigs[side].run(1)).bytes_max / calls as u64
        };
        let (base, subject) = (bytes(0), bytes(1));
        let target = verdict("under 1024 more", subject < base + 1024);
        let name = format!("{calls} in flight, bytes per call");
        lines.push([name, base.to_string(), subject.to_string(), String::new(), target]);
    }
    lines
}
