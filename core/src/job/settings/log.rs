//! The value of `FARSIDE_LOG`: a switch, or a `tracing` filter.

use std::str::FromStr;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::ParseError;

use super::variables::Switch;

pub(super) struct Log {
    pub(super) filter: Option<EnvFilter>,
    pub(super) warning: Option<String>,
}

impl FromStr for Log {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(Switch(on)) = text.parse() {
            return Ok(Self { filter: on.then(|| EnvFilter::new("info")), warning: None });
        }
        let directives = text.split(',').map(str::trim).filter(|it| !it.is_empty());
        let mut directives: Vec<_> = directives.collect();
        // A filter takes any unknown word for a target, which may well be the program's own.
        let is_for_us = |directive: &&str| {
            directive.parse::<LevelFilter>().is_ok()
                || directive.starts_with("farside")
                || directive.starts_with('[')
        };
        let warning = (!directives.iter().any(is_for_us)).then(|| {
            directives.push("farside=info");
            format!(
                "FARSIDE_LOG={text} names no level and no part of Farside, which therefore logs at \
                 info; use warn, info, debug or trace, or add farside=off"
            )
        });
        Ok(Self { filter: Some(directives.join(",").parse()?), warning })
    }
}
