//! Tables laid out as OSU's are, so that scripts written for those can read them.

use std::io::{self, Write};

use super::{Row, Series};
use crate::catalogue::{Metric, Test};
use crate::style::Style;

const SIZE_WIDTH: usize = 10;
const FIGURE_WIDTH: usize = 22;

pub fn write_heading(out: &mut impl Write, series: &Series, provider: &str) -> io::Result<()> {
    let metric = series.test.metric();
    let mut columns = vec![match metric {
        Metric::Latency => "Latency",
        Metric::Bandwidth => "Bandwidth",
        Metric::Rate => "Rate",
    }];
    let plan = series.rows[0].plan;
    if plan.percentiles {
        columns.extend(["Median", "P99"]);
    }
    columns.extend(series.test.baseline());

    write!(out, "# Farside {} {} on {provider}", env!("CARGO_PKG_VERSION"), series.test)?;
    if plan.style != Style::default() {
        write!(out, " with {}", plan.style)?;
    }
    writeln!(out)?;
    write!(out, "{:<SIZE_WIDTH$}", "# Size")?;
    for column in columns {
        write!(out, "{:>FIGURE_WIDTH$}", format!("{column} ({})", metric.unit()))?;
    }
    if series.test.baseline().is_some() {
        write!(out, "{:>SIZE_WIDTH$}", "Ratio")?;
    }
    writeln!(out)
}

pub fn write_row(out: &mut impl Write, test: Test, row: &Row) -> io::Result<()> {
    let decimals = match test.metric() {
        // Three digits of 10 ns.
        Metric::Latency => 4,
        Metric::Bandwidth => 2,
        Metric::Rate => 0,
    };
    write!(out, "{:<SIZE_WIDTH$}", row.plan.size)?;
    for figure in row.figures(test) {
        write!(out, "{figure:>FIGURE_WIDTH$.decimals$}")?;
    }
    if let Some((baseline, ratio)) = row.comparison(test) {
        write!(out, "{baseline:>FIGURE_WIDTH$.decimals$}{ratio:>SIZE_WIDTH$.2}")?;
    }
    writeln!(out)
}
