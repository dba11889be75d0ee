//! The timed loop.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::style::Style;

/// How many turns a loop takes with its baseline.
const TURNS: u64 = 10;

/// What to run for one row of a table.
#[derive(Clone, Copy, Default)]
pub struct Plan {
    pub style: Style,
    /// The bytes in one message.
    pub size: usize,
    /// The messages in one iteration.
    pub burst: usize,
    pub warmup: u64,
    pub iterations: u64,
    pub percentiles: bool,
}

/// How long an iteration took, in seconds.
#[derive(Clone, Copy)]
pub struct Timing {
    pub mean: f64,
    pub percentiles: Option<Percentiles>,
    /// The mean of what the test is compared with, if anything.
    pub baseline: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percentiles {
    pub median: f64,
    pub p99: f64,
}

impl Plan {
    /// The bytes in one iteration.
    pub fn bytes(&self) -> usize {
        self.size * self.burst
    }

    /// The iterations, timed or not.
    pub fn all_iterations(&self) -> u64 {
        self.warmup.saturating_add(self.iterations)
    }

    /// Warms up, then times.
    pub fn run<E>(&self, mut iteration: impl FnMut() -> Result<(), E>) -> Result<Timing>
    where
        anyhow::Error: From<E>,
    {
        repeat(self.warmup, &mut iteration)?;
        let mut stopwatch = Stopwatch::new(self)?;
        stopwatch.time(self.iterations, &mut iteration)?;
        Ok(stopwatch.timing(self))
    }

    /// Like [`run`](Self::run), for two loops. They take turns, so that a disturbance falls on both.
    pub fn run_against(
        &self,
        mut iteration: impl FnMut() -> farside::Result<()>,
        mut baseline: impl FnMut() -> farside::Result<()>,
    ) -> Result<Timing> {
        repeat(self.warmup, &mut iteration)?;
        repeat(self.warmup, &mut baseline)?;
        let (mut ours, mut theirs) = (Stopwatch::new(self)?, Stopwatch::new(self)?);
        let mut left = self.iterations;
        while left > 0 {
            let turn = left.min(self.iterations.div_ceil(TURNS));
            ours.time(turn, &mut iteration)?;
            theirs.time(turn, &mut baseline)?;
            left -= turn;
        }
        Ok(Timing { baseline: Some(self.mean_of(theirs.total)), ..ours.timing(self) })
    }

    pub fn mean_of(&self, total: Duration) -> f64 {
        // A coarse clock may not have ticked, and a rate must stay finite.
        total.max(Duration::from_nanos(1)).as_secs_f64() / self.iterations as f64
    }
}

impl Timing {
    /// The timing of one of an iteration's equal parts.
    pub fn divided_by(self, parts: f64) -> Self {
        let part =
            |laps: Percentiles| Percentiles { median: laps.median / parts, p99: laps.p99 / parts };
        Self {
            mean: self.mean / parts,
            percentiles: self.percentiles.map(part),
            baseline: self.baseline.map(|mean| mean / parts),
        }
    }
}

/// The time that one loop has taken so far.
struct Stopwatch {
    total: Duration,
    /// Each iteration's, if the plan wants percentiles.
    laps: Option<Vec<Duration>>,
}

impl Stopwatch {
    fn new(plan: &Plan) -> Result<Self> {
        let laps = plan.percentiles.then(|| room_for_laps(plan.iterations as usize)).transpose()?;
        Ok(Self { total: Duration::ZERO, laps })
    }

    fn time<E>(
        &mut self,
        count: u64,
        iteration: &mut impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let start = Instant::now();
        let Some(laps) = &mut self.laps else {
            repeat(count, iteration)?;
            self.total += start.elapsed();
            return Ok(());
        };
        let mut previous = start;
        for _ in 0..count {
            repeat(1, iteration)?;
            let now = Instant::now();
            laps.push(now - previous);
            previous = now;
        }
        self.total += previous - start;
        Ok(())
    }

    fn timing(mut self, plan: &Plan) -> Timing {
        let percentiles = self.laps.as_deref_mut().map(Percentiles::of);
        Timing { mean: plan.mean_of(self.total), percentiles, baseline: None }
    }
}

/// Touched now, so that no page fault of ours lands in a lap.
fn room_for_laps(count: usize) -> Result<Vec<Duration>> {
    let mut laps = Vec::new();
    laps.try_reserve_exact(count).context("no memory to time each iteration; lower -i")?;
    laps.resize(count, Duration::MAX);
    black_box(&mut laps).clear();
    Ok(laps)
}

/// The only caller of `iteration`, so that the compiler inlines it into a bare loop.
#[inline(never)]
fn repeat<E>(count: u64, iteration: &mut impl FnMut() -> Result<(), E>) -> Result<(), E> {
    for _ in 0..count {
        iteration()?;
    }
    Ok(())
}

impl Percentiles {
    /// By the nearest-rank rule, so each is a time that was really measured.
    fn of(laps: &mut [Duration]) -> Self {
        laps.sort_unstable();
        let at = |percent: usize| laps[(laps.len() * percent).div_ceil(100) - 1].as_secs_f64();
        Self { median: at(50), p99: at(99) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loop_runs_exactly_as_often_as_planned() {
        for percentiles in [false, true] {
            let plan = Plan { warmup: 3, iterations: 10, percentiles, ..Plan::default() };
            let mut calls = 0;
            let timing = plan.run(|| {
                calls += 1;
                anyhow::Ok(())
            });
            assert_eq!((calls, timing.unwrap().percentiles.is_some()), (13, percentiles));
        }
    }

    #[test]
    fn a_loop_and_its_baseline_take_turns() {
        let plan = Plan { warmup: 1, iterations: 11, ..Plan::default() };
        let calls = std::cell::RefCell::new(String::new());
        let call = |name| {
            calls.borrow_mut().push(name);
            Ok(())
        };
        plan.run_against(|| call('a'), || call('b')).unwrap();
        assert_eq!(calls.take(), format!("ab{}ab", "aabb".repeat(5)));
    }

    #[test]
    fn percentiles_are_nearest_ranks() {
        let of = |count| {
            Percentiles::of(&mut (1..=count).rev().map(Duration::from_secs).collect::<Vec<_>>())
        };
        assert_eq!(of(1), Percentiles { median: 1.0, p99: 1.0 });
        assert_eq!(of(5), Percentiles { median: 3.0, p99: 5.0 });
        assert_eq!(of(200), Percentiles { median: 100.0, p99: 198.0 });
    }
}
