//! Calls served over time, one panel for each scenario.

use std::{error::Error, path::Path};

use plotters::{coord::Shift, prelude::*};

use crate::row::{Entry, Row, peer_names};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

const PANEL: (u32, u32) = (450, 230);
const HEADER: u32 = 64;
const FONT: &str = "sans-serif";
const INK: RGBColor = RGBColor(40, 40, 40);
const FAULT: RGBColor = RGBColor(250, 238, 232);
/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
const PEERS: [RGBColor; 5] = [
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
];

/// A contender's name, and how its line is drawn.
type Line = (&'static str, ShapeStyle);

pub(crate) fn draw(rows: &[Row], path: &Path) -> Drawn {
    let columns = rows.len().clamp(2, if rows.len() > 6 { 3 } else { 2 });
    let panel_rows = rows.len().div_ceil(columns);
    let size = (PANEL.0 * columns as u32, HEADER + PANEL.1 * panel_rows as u32);
    let root = SVGBackend::new(path, size).into_drawing_area();
    root.fill(&WHITE)?;
    let (header, panels) = root.split_vertically(HEADER);
    let lines = lines(rows);
    legend(&header, &lines)?;
    for (row, area) in rows.iter().zip(panels.split_evenly((panel_rows, columns))) {
        panel(&area, row, &lines)?;
    }
    Ok(root.present()?)
}

/// The lines in drawing order: no pipeline as a broad band behind, Seawall on top.
fn lines(rows: &[Row]) -> Vec<Line> {
    let bare = rows.first().map(|row| (row.bare.name, RGBColor(185, 185, 185).stroke_width(4)));
    let peers = peer_names(rows).into_iter().zip(PEERS.map(|colour| colour.stroke_width(1)));
    let seawall = rows.first().map(|row| &row.seawall);
    let seawall = seawall.map(|entry| (entry.name, RGBColor(0, 114, 178).stroke_width(2)));
    bare.into_iter().chain(peers).chain(seawall).collect()
}

fn legend(area: &Area<'_>, lines: &[Line]) -> Drawn {
    let title = "Calls served, by the second in which they began. The scored window is shaded.";
    area.draw_text(title, &(FONT, 20).into_font().color(&INK), (16, 12))?;
    let mut x = 16;
    for &(name, style) in lines.iter().rev() {
        area.draw(&PathElement::new([(x, 48), (x + 24, 48)], style))?;
        area.draw_text(name, &(FONT, 16).into_font().color(&INK), (x + 30, 42))?;
        x += 60 + 7 * name.len() as i32;
    }
    Ok(())
}

fn panel(area: &Area<'_>, row: &Row, lines: &[Line]) -> Drawn {
    let end = row.scenario.length().as_secs_f64();
    // About five labels fit under a panel.
    let step =
        [2.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0].into_iter().find(|step| end / step <= 6.0);
    let mut chart = ChartBuilder::on(area)
        .caption(row.scenario.name(), (FONT, 18).into_font().color(&INK))
        .margin(10)
        .margin_right(22)
        .x_label_area_size(22)
        .y_label_area_size(44)
        .build_cartesian_2d((0.0..end).step(step.unwrap_or(900.0)), -3.0..103.0)?;
    let fault = &row.bare.window;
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
    let entries: Vec<&Entry> = row.peers.iter().chain([&row.bare, &row.seawall]).collect();
    for &(name, style) in lines {
        let Some(entry) = entries.iter().find(|entry| entry.name == name) else { continue };
        let point = |&(second, served): &(u64, f64)| (second as f64 + 0.5, served * 100.0);
        chart.draw_series(LineSeries::new(entry.timeline.iter().map(point), style))?;
    }
    Ok(())
}
