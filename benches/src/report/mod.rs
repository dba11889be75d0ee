//! Results, and the two ways to print them.

mod curves;
mod json;
mod table;

use std::io::{self, Write};

use anyhow::{Context, Result};
use farside::World;

pub use self::curves::{Curve, Curves};
use crate::ORIGIN;
use crate::catalogue::Test;
use crate::options::Options;
use crate::timing::{Plan, Timing};

/// One test's rows.
pub struct Series {
    test: Test,
    pub rows: Vec<Row>,
}

pub struct Row {
    plan: Plan,
    /// The round with the lowest mean time, and the lowest baseline. Only the origin has one.
    best: Option<Timing>,
}

impl Series {
    pub fn new(test: Test, plans: Vec<Plan>) -> Self {
        Self { test, rows: plans.into_iter().map(|plan| Row { plan, best: None }).collect() }
    }

    pub fn describe(&self, row: usize) -> String {
        format!("{} at {} bytes", self.test, self.rows[row].plan.size)
    }

    /// Measures a row once more. Collective.
    pub fn measure(&mut self, world: &World, row: usize) -> Result<()> {
        let timing = self.test.kernel()(world, &self.rows[row].plan);
        let timing = timing.with_context(|| self.describe(row))?;
        self.rows[row].keep_best(timing);
        Ok(())
    }
}

impl Row {
    fn keep_best(&mut self, timing: Option<Timing>) {
        let rounds = self.best.into_iter().chain(timing);
        let baseline = rounds.clone().filter_map(|round| round.baseline).min_by(f64::total_cmp);
        let best = rounds.min_by(|a, b| a.mean.total_cmp(&b.mean));
        self.best = best.map(|best| Timing { baseline, ..best });
    }

    /// The mean, then the median and the 99th percentile if they were measured.
    fn figures(&self, test: Test) -> Vec<f64> {
        let Timing { mean, percentiles, .. } = self.best.expect("the origin has measured this row");
        let percentiles = percentiles.into_iter().flat_map(|laps| [laps.median, laps.p99]);
        [mean].into_iter().chain(percentiles).map(|time| test.figure(&self.plan, time)).collect()
    }

    /// The baseline's figure, and the mean's ratio to that.
    fn comparison(&self, test: Test) -> Option<(f64, f64)> {
        let baseline = test.figure(&self.plan, self.best?.baseline?);
        Some((baseline, self.figures(test)[0] / baseline))
    }
}

/// What this rank prints.
pub enum Report {
    Nothing,
    /// A line as soon as each row is final.
    Tables {
        provider: String,
    },
    /// One document at the end, so that a failed run leaves none.
    Json(json::Run),
}

impl Report {
    /// Collective.
    pub fn new(world: &World, options: &Options) -> Result<Self> {
        let report = if options.json {
            Self::Json(json::Run::describe(world, options)?)
        } else {
            Self::Tables { provider: world.provider().to_string() }
        };
        Ok(if world.rank() == ORIGIN { report } else { Self::Nothing })
    }

    pub fn row(&self, series: &Series, row: usize) -> io::Result<()> {
        let Self::Tables { provider } = self else { return Ok(()) };
        let mut out = io::stdout().lock();
        if row == 0 {
            table::write_heading(&mut out, series, provider)?;
        }
        table::write_row(&mut out, series.test, &series.rows[row])?;
        out.flush()
    }

    pub fn finish(&self, results: &[Series]) -> io::Result<()> {
        let Self::Json(run) = self else { return Ok(()) };
        json::write(io::stdout().lock(), run, results)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quickest_round_is_kept() {
        let plan = Plan { size: 8, burst: 1, ..Plan::default() };
        let mut row = Row { plan, best: None };
        for (mean, baseline) in [(3.0, 4.0), (1.0, 6.0), (2.0, 5.0)] {
            row.keep_best(Some(Timing { mean, percentiles: None, baseline: Some(baseline) }));
        }
        assert_eq!(row.figures(Test::PutLatency), [1e6]);
        assert_eq!(row.comparison(Test::NotifyLatency), Some((4e6, 0.25)));
        assert_eq!(row.comparison(Test::ContextRate), Some((0.25, 4.0)));
    }
}
