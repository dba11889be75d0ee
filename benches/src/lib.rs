//! Farside's benchmarks, in the style of the OSU micro-benchmarks: what `farside bench` runs.
//!
//! Rank 0 is the origin and reports; rank 1 is the target. Every row sets up its own memory, runs
//! its loop, and checks the data that it moved.

mod accumulates;
mod atomics;
mod buffer;
mod catalogue;
mod chart;
mod collectives;
mod contexts;
mod epochs;
mod fixture;
mod floor;
mod lists;
mod messages;
mod notify;
mod options;
mod pattern;
mod progress;
mod report;
mod sizes;
mod style;
mod timing;
mod transfers;

use std::io;

use anyhow::{Context, Result, ensure};
use farside::World;

use crate::catalogue::Test;
use crate::chart::Chart;
pub use crate::options::Options;
use crate::progress::Progress;
use crate::report::{Curves, Report, Series};

const ORIGIN: usize = 0;
const TARGET: usize = 1;

/// Runs the tests and prints their results. Both ranks of a job of two must call it.
///
/// Fails, on both, if a test moved wrong data.
pub fn run(world: &World, options: &Options) -> Result<()> {
    let ranks = world.size();
    ensure!(ranks == 2, "the benchmarks need 2 ranks, not {ranks}; start them with -n 2");
    let provider = &world.provider().to_string();
    let mut results = choose_tests(world, options, provider)?;
    // Only the origin's machine need have the files.
    let chart = if world.rank() == ORIGIN { Chart::prepare(options) } else { Ok(None) };
    if !holds_at_origin(world, chart.is_ok())? {
        return chart.map(drop);
    }
    let report = Report::new(world, options)?;

    let progress = Progress::new(world, &results, options.rounds);
    for round in 1..=options.rounds {
        for series in &mut results {
            for row in 0..series.rows.len() {
                progress.during(series.describe(row), || series.measure(world, row))?;
                if round == options.rounds {
                    let printed = progress.aside(|| report.row(series, row));
                    if !is_being_read(world, printed)? && options.plot.is_none() {
                        return Ok(());
                    }
                }
            }
        }
    }
    drop(progress);
    is_being_read(world, report.finish(&results))?;
    chart?.map_or(Ok(()), |chart| chart.draw(Some(Curves::measured(provider, &results))))
}

/// Draws the runs named by `--with`. It needs no job.
pub fn draw_stored_runs(options: &Options) -> Result<()> {
    Chart::prepare(options)?.context("name the chart with --plot")?.draw(None)
}

fn choose_tests(world: &World, options: &Options, provider: &str) -> Result<Vec<Series>> {
    let mut defaults = Test::defaults(provider);
    // Farside's own `tcp` needs no libfabric, but stands beside libfabric's where there is one.
    if options.tests.is_empty() && provider == "tcp" && !floor::has_fabric_tcp(world)? {
        defaults.retain(|&test| test != Test::FloorFabric);
    }
    let tests = if options.tests.is_empty() { &defaults } else { &options.tests };
    ensure!(
        defaults.contains(&Test::FloorFabric) || !tests.contains(&Test::FloorFabric),
        "floor_fabric needs a provider that libfabric has, and this job uses {provider}; try --provider tcp"
    );
    Ok(tests.iter().map(|&test| Series::new(test, test.plans(options, provider))).collect())
}

/// Tells both ranks whether stdout is still open, so that `| head` ends the run quietly.
fn is_being_read(world: &World, printed: io::Result<()>) -> Result<bool> {
    let open = match printed {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => false,
        other => other.map(|()| true).context("cannot print the results")?,
    };
    holds_at_origin(world, open)
}

/// Collective.
fn holds_at_origin(world: &World, condition: bool) -> Result<bool> {
    Ok(world.all_gather(&u8::from(condition))?[ORIGIN] != 0)
}
