//! What a chart shows of a run, from this run's results or from a stored JSON document.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::Series;
use super::json::{FORMAT_VERSION, TestRecord};
use crate::style::Style;

/// Asks for no more of a document than it needs, so that earlier and later ones can be read.
#[derive(Deserialize)]
pub struct Curves {
    #[serde(skip)]
    name: String,
    provider: String,
    pub tests: Vec<Curve>,
}

#[derive(Deserialize)]
pub struct Curve {
    pub name: String,
    pub unit: String,
    window: Option<String>,
    synchronisation: Option<String>,
    rows: Vec<Point>,
}

#[derive(Deserialize)]
struct Point {
    size_bytes: u64,
    /// JSON has null for a figure that is not finite.
    mean: Option<f64>,
}

impl Curves {
    pub fn measured(provider: &str, results: &[Series]) -> Self {
        let curve = |series| {
            let record = serde_json::to_value(TestRecord::new(series));
            record.and_then(serde_json::from_value).expect("we can read what we write")
        };
        let tests = results.iter().map(curve).collect();
        Self { name: "this run".to_owned(), provider: provider.to_owned(), tests }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let foreign =
            || format!("{name} is not a stored run; make one with `farside bench --json`");
        let unreadable = || format!("cannot read {name}");
        let file = File::open(path).with_context(unreadable)?;
        let document: Value = match serde_json::from_reader(BufReader::new(file)) {
            Err(error) if error.is_io() => Err(error).with_context(unreadable),
            parsed => parsed.with_context(foreign),
        }?;
        let version = document["format_version"].as_u64().with_context(foreign)?;
        ensure!(
            version == u64::from(FORMAT_VERSION),
            "{name} has format version {version}, and this Farside reads {FORMAT_VERSION}; \
             draw it with the Farside that wrote it"
        );
        let curves = serde_json::from_value(document).with_context(foreign)?;
        Ok(Self { name: path.with_extension("").display().to_string(), ..curves })
    }

    /// The run's name, and what sets it apart.
    pub fn label(&self) -> String {
        let styles = self.tests.iter().filter_map(|test| {
            Some(format!("-w {} -s {}", test.window.as_ref()?, test.synchronisation.as_ref()?))
        });
        let mut unusual = styles.filter(|style| *style != Style::default().to_string());
        let style = unusual.next().map(|style| format!(" with {style}")).unwrap_or_default();
        format!("{}: {}{style}", self.name, self.provider)
    }
}

impl Curve {
    /// Each size and its figure, if a logarithmic axis has room for that. The bandwidth of empty
    /// messages has none.
    pub fn points(&self) -> impl Iterator<Item = (u64, f64)> {
        let points = self.rows.iter().filter_map(|row| Some((row.size_bytes, row.mean?)));
        points.filter(|(_, figure)| (1e-12..1e18).contains(figure))
    }
}
