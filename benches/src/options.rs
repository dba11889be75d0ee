//! The command line of `farside bench`.

use std::path::PathBuf;

use crate::catalogue::Test;
use crate::sizes::Sizes;
use crate::style::Style;

/// Which tests to run, how, and how to report them.
#[derive(clap::Args)]
pub struct Options {
    /// The tests to run [default: all of Farside's, and the floors that fit the provider]
    #[arg(value_name = "TEST", ignore_case = true)]
    pub(crate) tests: Vec<Test>,

    /// Message sizes, doubling from MIN, in bytes or as 4k or 1MiB [default: 1:4MiB]
    #[arg(short = 'm', value_name = "[MIN:]MAX", allow_hyphen_values = true)]
    pub(crate) sizes: Option<Sizes>,

    #[command(flatten)]
    pub(crate) style: Style,

    /// Timed iterations for each size [default: by size and provider]
    #[arg(short = 'i', value_name = "N", value_parser = positive, allow_negative_numbers = true)]
    pub(crate) iterations: Option<u64>,

    /// Untimed iterations before those [default: by size and provider]
    #[arg(short = 'x', value_name = "N", value_parser = count, allow_negative_numbers = true)]
    pub(crate) warmup: Option<u64>,

    /// Go through all the tests N times, and keep each row's best
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = positive, allow_negative_numbers = true)]
    pub(crate) rounds: u64,

    /// Add the median and the 99th percentile, at the cost of a clock reading an iteration
    #[arg(long)]
    pub(crate) percentiles: bool,

    /// Print one JSON document instead of tables
    #[arg(long)]
    pub(crate) json: bool,

    /// Also draw each test's curve in this file
    #[arg(long, value_name = "FILE.svg")]
    pub(crate) plot: Option<PathBuf>,

    /// Add a run that was stored with --json to the chart; may be repeated
    #[arg(long = "with", value_name = "RUN.json", requires = "plot")]
    pub(crate) stored: Vec<PathBuf>,

    /// Measure nothing, and only draw the stored runs
    #[arg(long, requires = "stored")]
    #[arg(conflicts_with_all = ["sizes", "Style", "iterations", "warmup", "rounds"])]
    #[arg(conflicts_with_all = ["percentiles", "json"])]
    pub no_run: bool,
}

fn count(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().map_err(|_| "expected a whole number, 0 or more")
}

fn positive(text: &str) -> Result<u64, &'static str> {
    count(text).ok().filter(|&count| count > 0).ok_or("expected a whole number, at least 1")
}
