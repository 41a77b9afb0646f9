//! Counts each contender's allocations. It is apart from the timings, which a counting allocator
//! would tilt against those that allocate.

use seawall_bench::{markdown, speed::rows};

fn main() {
    // `cargo test --all-targets` runs this too, unoptimised and without `--bench`.
    if !std::env::args().any(|arg| arg == "--bench") {
        return;
    }
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let mut table = markdown(["Row", "Contender", "Allocations", "Bytes"]);
    for row in rows(&filter) {
        let counts = row.contenders.iter().map(|contender| {
            let rig = contender.rig(row.load, 1);
            let counted = allocation_counter::measure(|| rig.batch());
            [counted.count_total, counted.bytes_total].map(|n| n as f64 / row.load.batch() as f64)
        });
        let counts = Vec::from_iter(counts);
        let [bare_count, bare_bytes] = counts[0];
        for (index, (contender, [count, bytes])) in
            row.contenders.iter().zip(counts).enumerate().skip(1)
        {
            let name = if index == 1 { row.name } else { "" };
            let (count, bytes) = (count - bare_count, bytes - bare_bytes);
            table.add_row([name, contender.name, &format!("{count:.2}"), &format!("{bytes:.0}")]);
        }
    }
    println!("{table}\n\nPer call on one thread, once warm, less the bare service's.\n");
}
