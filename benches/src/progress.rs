//! The progress bar. It has no thread and no timer: it is drawn between rows, and so never while
//! one is being timed.

use farside::World;
use indicatif::{ProgressBar, ProgressStyle};

use crate::ORIGIN;
use crate::report::Series;

/// Shows only at the origin, and only if stderr is a terminal. Dropping it erases it.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(world: &World, results: &[Series], rounds: u64) -> Self {
        if world.rank() != ORIGIN {
            return Self(ProgressBar::hidden());
        }
        let rows: u64 = results.iter().map(|series| series.rows.len() as u64).sum();
        let style = ProgressStyle::with_template("[{bar:24}] {pos}/{len} {wide_msg}");
        let style = style.expect("the template is valid").progress_chars("=> ");
        Self(ProgressBar::new(rows.saturating_mul(rounds)).with_style(style))
    }

    /// Shows the name of a row while it is measured.
    pub fn during<T>(&self, row: String, measure: impl FnOnce() -> T) -> T {
        self.0.set_message(row);
        // Or after a spell of quick rows, a slow one would run under an earlier name.
        self.0.force_draw();
        let outcome = measure();
        self.0.inc(1);
        outcome
    }

    /// Takes the bar off the terminal while something else is printed.
    pub fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }
}
