//! Draws runs: a key, then a panel for each test, in which each run has a curve.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::report::{Curve, Curves};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const PANEL_WIDTH: u32 = 480;
const PANEL_HEIGHT: u32 = 320;
const KEY_LINE_HEIGHT: u32 = 22;
/// The length of one doubling on the axis of sizes.
const DOUBLING: i32 = 64;
/// Keeps rounding from pushing the first or last label off the axis of figures.
const HEADROOM: f64 = 1.02;
const FONT: &str = "sans-serif";
/// Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

pub fn render(runs: &[Curves]) -> Result<String> {
    let mut tests: Vec<&Curve> = Vec::new();
    for curve in runs.iter().flat_map(|run| &run.tests) {
        if !tests.iter().any(|test| test.name == curve.name) {
            tests.push(curve);
        }
    }
    let columns = if tests.len() == 4 { 2 } else { tests.len().clamp(1, 3) };
    let lines = tests.len().div_ceil(columns);
    let key_height = KEY_LINE_HEIGHT * (runs.len() as u32 + 1);
    let size = (PANEL_WIDTH * columns as u32, key_height + PANEL_HEIGHT * lines as u32);

    let mut image = String::new();
    {
        let whole = SVGBackend::with_string(&mut image, size).into_drawing_area();
        whole.fill(&WHITE)?;
        let (key, panels) = whole.split_vertically(key_height);
        draw_key(&key, runs)?;
        for (panel, test) in panels.split_evenly((lines, columns)).iter().zip(tests) {
            draw_panel(panel, test, runs)?;
        }
        whole.present()?;
    }
    Ok(image)
}

fn colour(run: usize) -> RGBAColor {
    COLOURS.get(run).map_or_else(|| Palette99::pick(run).to_rgba(), Color::to_rgba)
}

fn draw_key(area: &Area, runs: &[Curves]) -> Result<()> {
    for (number, run) in runs.iter().enumerate() {
        let y = KEY_LINE_HEIGHT as i32 * (number as i32 + 1);
        area.draw(&PathElement::new([(20, y), (48, y)], colour(number).stroke_width(3)))?;
        area.draw(&Text::new(run.label(), (56, y - 6), (FONT, 17)))?;
    }
    Ok(())
}

fn draw_panel(area: &Area, test: &Curve, runs: &[Curves]) -> Result<()> {
    let mut curves: Vec<(usize, Vec<(f64, f64)>)> = Vec::new();
    for (number, run) in runs.iter().enumerate() {
        for curve in run.tests.iter().filter(|curve| curve.name == test.name) {
            curves.push((number, curve.points().map(|(size, y)| (doublings(size), y)).collect()));
        }
    }
    let points = || curves.iter().flat_map(|(_, points)| points);
    let (left, right) = extremes(points().map(|point| point.0));
    let (low, high) = extremes(points().map(|point| point.1.log10()));
    // Whole powers, so that each axis has labels however narrow the figures' range.
    let (left, right) = (left.floor() as i32, right.ceil() as i32);
    let (low, high) = (low.floor() as i32, high.floor() as i32 + 1);
    let size_step = (right - left) as usize / 7 + 1;
    let sizes: Vec<_> = (left..=right).step_by(size_step).map(|power| power * DOUBLING).collect();

    let mut chart = ChartBuilder::on(area)
        .caption(&test.name, (FONT, 20))
        .margin(12)
        .x_label_area_size(42)
        .y_label_area_size(64)
        .build_cartesian_2d(
            (left * DOUBLING - DOUBLING / 2..right * DOUBLING + DOUBLING / 2)
                .with_key_points(sizes),
            (10_f64.powi(low) / HEADROOM..10_f64.powi(high) * HEADROOM).log_scale(),
        )?;
    chart
        .configure_mesh()
        .x_desc("bytes")
        .y_desc(&test.unit)
        .x_label_formatter(&|place| size_at(place / DOUBLING))
        .y_label_formatter(&|figure| abbreviated(*figure))
        .label_style((FONT, 15))
        .bold_line_style(BLACK.mix(0.15))
        .light_line_style(BLACK.mix(0.04))
        .draw()?;
    for (run, points) in curves {
        let style = colour(run).filled().stroke_width(2);
        let points = points.into_iter().map(|(x, y)| ((x * f64::from(DOUBLING)) as i32, y));
        chart.draw_series(LineSeries::new(points, style).point_size(3))?;
    }
    Ok(())
}

fn extremes(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let ranges = values.map(|value| (value, value));
    ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default()
}

/// The axis of sizes counts doublings, with empty messages one step before 1 byte.
fn doublings(size: u64) -> f64 {
    (size as f64).log2().max(-1.0)
}

fn size_at(doublings: i32) -> String {
    let Ok(power) = usize::try_from(doublings) else { return "0".to_owned() };
    format!("{}{}", 1 << (power % 10), ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power / 10])
}

fn abbreviated(figure: f64) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, prefix) = prefixes.into_iter().find(|p| figure >= p.0).unwrap_or((1.0, ""));
    // The shorter type drops the rounding errors of the axis's logarithms.
    format!("{}{prefix}", (figure / scale) as f32)
}
