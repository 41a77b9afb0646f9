//! What the scorecard and the benchmarks share. See this crate's README for the commands.

#[cfg(feature = "sockets")]
pub mod gateway;
#[cfg(feature = "speed")]
pub mod speed;

use comfy_table::{Table, presets::ASCII_MARKDOWN};

/// An empty table that prints as Markdown.
pub fn markdown<'a>(header: impl IntoIterator<Item = &'a str>) -> Table {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(Vec::from_iter(header));
    table
}

/// The sample that `share` of `samples` are under: 0.5 gives the median.
///
/// # Panics
/// If there are no samples.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

/// A table's cell for a target.
pub fn verdict(target: &str, is_met: bool) -> String {
    format!("{target}: {}", if is_met { "met" } else { "MISSED" })
}
