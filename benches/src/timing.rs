//! The timed loop.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::style::Style;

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
        if !self.percentiles {
            let start = Instant::now();
            repeat(self.iterations, &mut iteration)?;
            return Ok(Timing { mean: self.mean_of(start.elapsed()), percentiles: None });
        }
        let mut laps = self.room_for_laps()?;
        let start = Instant::now();
        let mut previous = start;
        for lap in &mut laps {
            repeat(1, &mut iteration)?;
            let now = Instant::now();
            (*lap, previous) = (now - previous, now);
        }
        let percentiles = Some(Percentiles::of(&mut laps));
        Ok(Timing { mean: self.mean_of(previous - start), percentiles })
    }

    fn mean_of(&self, total: Duration) -> f64 {
        // A coarse clock may not have ticked, and a rate must stay finite.
        total.max(Duration::from_nanos(1)).as_secs_f64() / self.iterations as f64
    }

    /// Touched now, so that no page fault of ours lands in a lap.
    fn room_for_laps(&self) -> Result<Vec<Duration>> {
        let mut laps = Vec::new();
        let count = self.iterations as usize;
        laps.try_reserve_exact(count).context("no memory to time each iteration; lower -i")?;
        laps.resize(count, Duration::MAX);
        Ok(laps)
    }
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
    fn percentiles_are_nearest_ranks() {
        let of = |count| {
            Percentiles::of(&mut (1..=count).rev().map(Duration::from_secs).collect::<Vec<_>>())
        };
        assert_eq!(of(1), Percentiles { median: 1.0, p99: 1.0 });
        assert_eq!(of(5), Percentiles { median: 3.0, p99: 5.0 });
        assert_eq!(of(200), Percentiles { median: 100.0, p99: 198.0 });
    }
}
