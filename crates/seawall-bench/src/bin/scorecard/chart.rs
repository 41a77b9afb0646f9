//! Calls served over time, one panel for each scenario.

use std::{error::Error, path::Path, time::Duration};

use plotters::{coord::Shift, prelude::*};
use seawall_sim::Run;

use crate::{Entry, Row};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

const PANEL: (u32, u32) = (450, 230);
const HEADER: u32 = 64;
const FONT: &str = "sans-serif";
const INK: RGBColor = RGBColor(40, 40, 40);
const FAULT: RGBColor = RGBColor(250, 238, 232);
/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
const PEERS: [RGBColor; 3] =
    [RGBColor(230, 159, 0), RGBColor(204, 121, 167), RGBColor(0, 158, 115)];

pub(crate) fn draw(rows: &[Row], path: &Path) -> Drawn {
    let columns = rows.len().clamp(2, if rows.len() > 6 { 3 } else { 2 });
    let lines = rows.len().div_ceil(columns);
    let size = (PANEL.0 * columns as u32, HEADER + PANEL.1 * lines as u32);
    let root = SVGBackend::new(path, size).into_drawing_area();
    root.fill(&WHITE)?;
    let (header, panels) = root.split_vertically(HEADER);
    if let Some(row) = rows.first() {
        legend(&header, row)?;
    }
    for (row, area) in rows.iter().zip(panels.split_evenly((lines, columns))) {
        panel(&area, row)?;
    }
    Ok(root.present()?)
}

/// The lines in drawing order: no pipeline as a broad band behind, Seawall on top.
fn lines(row: &Row) -> impl DoubleEndedIterator<Item = (&Entry, ShapeStyle)> {
    let peers = row.peers.iter().zip(PEERS).map(|(peer, colour)| (peer, colour.stroke_width(1)));
    let bare = (&row.bare, RGBColor(185, 185, 185).stroke_width(4));
    [bare].into_iter().chain(peers).chain([(&row.seawall, RGBColor(0, 114, 178).stroke_width(2))])
}

fn legend(area: &Area<'_>, row: &Row) -> Drawn {
    let title = "Calls served, by the second in which they began. The fault window is shaded.";
    area.draw_text(title, &(FONT, 20).into_font().color(&INK), (16, 12))?;
    let mut x = 16;
    for (entry, style) in lines(row).rev() {
        area.draw(&PathElement::new([(x, 48), (x + 24, 48)], style))?;
        area.draw_text(entry.name, &(FONT, 16).into_font().color(&INK), (x + 30, 42))?;
        x += 60 + 7 * entry.name.len() as i32;
    }
    Ok(())
}

fn panel(area: &Area<'_>, row: &Row) -> Drawn {
    let run = &row.bare.runs[0];
    let end = run.calls().last().map_or(0, |call| call.start.as_secs()) + 1;
    let mut chart = ChartBuilder::on(area)
        .caption(row.scenario.name(), (FONT, 18).into_font().color(&INK))
        .margin(10)
        .margin_right(22)
        .x_label_area_size(22)
        .y_label_area_size(44)
        .build_cartesian_2d((0.0..end as f64).step(30.0), -3.0..103.0)?;
    let fault = run.window();
    let corners = [(fault.start.as_secs_f64(), -3.0), (fault.end.as_secs_f64(), 103.0)];
    chart.draw_series([Rectangle::new(corners, FAULT.filled())])?;
    chart
        .configure_mesh()
        .disable_mesh()
        .y_labels(6)
        .label_style((FONT, 14).into_font().color(&INK))
        .x_label_formatter(&|time| format!("{time:.0} s"))
        .y_label_formatter(&|share| format!("{share:.0}%"))
        .draw()?;
    for (entry, style) in lines(row) {
        let points =
            (0..end).filter_map(|second| Some((second as f64 + 0.5, served(&entry.runs, second)?)));
        chart.draw_series(LineSeries::new(points, style))?;
    }
    Ok(())
}

/// The mean percentage served of the calls begun in `second`, if any were.
fn served(runs: &[Run], second: u64) -> Option<f64> {
    let window = Duration::from_secs(second)..Duration::from_secs(second + 1);
    let busy = runs.iter().filter(|run| !run.calls_during(window.clone()).is_empty());
    let shares: Vec<_> = busy.map(|run| run.score_during(window.clone()).served).collect();
    (!shares.is_empty()).then(|| 100.0 * shares.iter().sum::<f64>() / shares.len() as f64)
}
