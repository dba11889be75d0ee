//! Farside's benchmarks, in the style of the OSU micro-benchmarks: what `farside bench` runs.
//!
//! Rank 0 is the origin and reports; rank 1 is the target. Every row sets up its own memory, runs
//! its loop, and checks the data that it moved.

mod accumulates;
mod atomics;
mod buffer;
mod catalogue;
mod contexts;
mod epochs;
mod fixture;
mod floor;
mod notify;
mod options;
mod pattern;
mod report;
mod sizes;
mod style;
mod timing;
mod transfers;

use std::io;

use anyhow::{Context, Result, ensure};
use farside::World;

use crate::catalogue::Test;
pub use crate::options::Options;
use crate::report::{Report, Series};

const ORIGIN: usize = 0;
const TARGET: usize = 1;

/// Runs the tests and prints their results. Both ranks of a job of two must call it.
///
/// Fails, on both, if a test moved wrong data.
pub fn run(world: &World, options: &Options) -> Result<()> {
    let ranks = world.size();
    ensure!(ranks == 2, "the benchmarks need 2 ranks, not {ranks}; start them with -n 2");
    let mut results = choose_tests(options, world.provider())?;
    let report = Report::new(world, options)?;

    for round in 1..=options.rounds {
        for series in &mut results {
            for row in 0..series.rows.len() {
                series.measure(world, row)?;
                if round == options.rounds && !is_being_read(world, report.row(series, row))? {
                    return Ok(());
                }
            }
        }
    }
    is_being_read(world, report.finish(&results)).map(drop)
}

fn choose_tests(options: &Options, provider: &str) -> Result<Vec<Series>> {
    let defaults = Test::defaults(provider);
    let tests = if options.tests.is_empty() { &defaults } else { &options.tests };
    ensure!(
        defaults.contains(&Test::FloorFabric) || !tests.contains(&Test::FloorFabric),
        "floor_fabric needs a libfabric provider, and this job uses {provider}; try --provider tcp"
    );
    Ok(tests.iter().map(|&test| Series::new(test, test.plans(options, provider))).collect())
}

/// Tells both ranks whether stdout is still open, so that `| head` ends the run quietly.
fn is_being_read(world: &World, printed: io::Result<()>) -> Result<bool> {
    let open = match printed {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => false,
        other => other.map(|()| true).context("cannot print the results")?,
    };
    Ok(world.all_gather(&u8::from(open))?[ORIGIN] != 0)
}
