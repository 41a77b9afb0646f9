//! Counts instructions with valgrind. Unlike times, the counts hold on a busy machine.

use std::{env, process::Command};

use super::{Rig, Row};
use crate::markdown;

/// Has each caller make `calls` calls. valgrind counts only what runs inside this function.
#[inline(never)]
pub fn counted(rig: &Rig, calls: usize) {
    rig.run(calls);
    // A tail call would leave this function before the work was done.
    std::hint::black_box(());
}

/// Runs this program's `--only` under valgrind, and gives the instructions of one call.
fn count(row: &Row, contender: &str) -> Result<f64, String> {
    let profile = tempfile::NamedTempFile::new().map_err(|error| error.to_string())?;
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--toggle-collect=*instructions::counted*"])
        .arg(format!("--callgrind-out-file={}", profile.path().display()))
        .arg(env::current_exe().map_err(|error| error.to_string())?)
        .args([row.name, "--only", contender, "--calls", &row.load.batch().to_string()])
        .output()
        .map_err(|error| format!("cannot run valgrind: {error}"))?;
    let log = String::from_utf8_lossy(&output.stderr);
    let total = log.lines().find_map(|line| line.split_once("Collected :")?.1.trim().parse().ok());
    let total: Option<f64> = total.filter(|&total| output.status.success() && total > 0.0);
    Ok(total.ok_or_else(|| format!("valgrind counted nothing:\n{log}"))? / row.load.batch() as f64)
}

/// Prints the instructions that each contender of `rows` adds to a call.
pub fn compare(rows: &[Row]) -> Result<(), String> {
    let mut table = markdown(["Row", "Contender", "Instructions", "Ratio"]);
    for (number, row) in rows.iter().enumerate() {
        eprintln!("[{}/{}] {}", number + 1, rows.len(), row.name);
        let counts = row.contenders.iter().map(|contender| count(row, contender.name));
        let counts = counts.collect::<Result<Vec<_>, _>>()?;
        let (bare, ours) = (counts[0], counts[1] - counts[0]);
        table.add_row([row.name, row.contenders[0].name, &format!("({bare:.0})"), ""]);
        table.add_row(["", row.contenders[1].name, &format!("{ours:.0}"), ""]);
        for (peer, count) in row.contenders.iter().zip(counts).skip(2) {
            let theirs = count - bare;
            table.add_row([
                "",
                peer.name,
                &format!("{theirs:.0}"),
                &format!("{:.3}", ours / theirs),
            ]);
        }
    }
    println!("{table}\n\nPer call on one thread, once warm, less the bare service's.\n");
    Ok(())
}
