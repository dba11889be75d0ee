//! `--plot`: which runs go on the chart, and the file that it goes to.

mod svg;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::catalogue::Test;
use crate::options::Options;
use crate::report::Curves;

pub struct Chart {
    path: PathBuf,
    stored: Vec<Curves>,
}

impl Chart {
    /// Finds what is wrong with any file now, so that no measurement is wasted.
    pub fn prepare(options: &Options) -> Result<Option<Self>> {
        let Some(path) = options.plot.clone() else { return Ok(None) };
        ensure!(
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg")),
            "the chart is an SVG file; give --plot a name that ends in .svg, not {}",
            path.display()
        );
        check_writable(&path).with_context(|| cannot_write(&path))?;
        let stored = options.stored.iter().map(|path| read_tests(path, &options.tests));
        Ok(Some(Self { stored: stored.collect::<Result<_>>()?, path }))
    }

    pub fn draw(self, measured: Option<Curves>) -> Result<()> {
        let runs: Vec<_> = measured.into_iter().chain(self.stored).collect();
        let image = svg::render(&runs).context("cannot draw the chart")?;
        fs::write(&self.path, image).with_context(|| cannot_write(&self.path))
    }
}

/// A stored run, cut down to the tests that were named, if any were.
fn read_tests(path: &Path, named: &[Test]) -> Result<Curves> {
    let mut run = Curves::read(path)?;
    let held: Vec<_> = run.tests.iter().map(|test| test.name.clone()).collect();
    ensure!(!held.is_empty(), "{} holds no tests; leave it out", path.display());
    run.tests.retain(|test| named.is_empty() || named.iter().any(|n| n.to_string() == test.name));
    ensure!(
        !run.tests.is_empty(),
        "{} has none of these tests; leave it out, or name one of {}",
        path.display(),
        held.join(", ")
    );
    Ok(run)
}

/// Leaves the file as it was, so that a failed run destroys no chart and leaves no empty one.
fn check_writable(path: &Path) -> io::Result<()> {
    match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            File::options().append(true).open(path).map(drop)
        }
        Err(error) => Err(error),
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the chart {}; check its folder and permissions", path.display())
}
