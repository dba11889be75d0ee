//! Reading a variable, and the kinds of value that several have.

use std::cell::RefCell;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use super::unknown;
use crate::Result;
use crate::error::error;

pub(super) struct Variables {
    environment: Vec<(String, String)>,
    known: RefCell<Vec<&'static str>>,
}

impl Variables {
    /// `known` names those that are settings although they will not be asked for.
    pub(super) fn new(environment: Vec<(String, String)>, known: &[&'static str]) -> Self {
        Self { environment, known: RefCell::new(known.into()) }
    }

    pub(super) fn unknown(&self) -> Vec<String> {
        let known = self.known.borrow();
        let warning = |(name, value): &(String, String)| unknown::warning(name, value, &known);
        self.environment.iter().filter_map(warning).collect()
    }

    /// `cure` follows the parser's own complaint.
    pub(super) fn get<T: FromStr<Err: Display>>(
        &self,
        name: &'static str,
        cure: &str,
    ) -> Result<Option<T>> {
        self.known.borrow_mut().push(name);
        let value = self.environment.iter().find(|it| it.0 == name).map_or("", |it| &it.1);
        let parse = |value: &str| {
            value.parse().map_err(|cause| error!(Setting, "{name}={value}: {cause}{cure}"))
        };
        Some(value.trim()).filter(|value| !value.is_empty()).map(parse).transpose()
    }
}

pub(super) struct Switch(pub(super) bool);

impl FromStr for Switch {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "on" | "true" | "yes" => Ok(Self(true)),
            "0" | "off" | "false" | "no" => Ok(Self(false)),
            _ => Err("neither on nor off; use 1 or 0"),
        }
    }
}

/// A length of time. A bare number counts seconds.
pub(super) struct Span(pub(super) Duration);

impl FromStr for Span {
    type Err = humantime::DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let unit = if text.ends_with(|last: char| last.is_ascii_digit()) { "s" } else { "" };
        humantime::parse_duration(&(text.to_ascii_lowercase() + unit)).map(Self)
    }
}

pub(super) struct Timeout(pub(super) Duration);

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The kernel counts it in milliseconds, in 31 bits.
        const MAX: Duration = Duration::from_secs(24 * 24 * 60 * 60);
        match text.parse() {
            Ok(Span(time)) if !time.is_zero() && time <= MAX => Ok(Self(time)),
            Ok(_) => Err("it must be above zero, and at most 24 days".into()),
            Err(cause) => Err(format!("{cause}")),
        }
    }
}
