//! The settings that have both a flag and a variable. The flag wins.

use std::env;
use std::fmt::Display;
use std::num::NonZeroUsize;

use anyhow::{Result, anyhow};
use farside::Provider;

pub const PROVIDER: &str = "FARSIDE_PROVIDER";
pub const RANKS_PER_NODE: &str = "FARSIDE_RANKS_PER_NODE";

pub fn provider(flag: Option<Provider>) -> Result<Option<Provider>> {
    flag.map(Ok).or_else(|| variable(PROVIDER, str::parse)).transpose()
}

pub fn ranks_per_node(flag: Option<NonZeroUsize>) -> Result<Option<NonZeroUsize>> {
    flag.map(Ok).or_else(|| variable(RANKS_PER_NODE, parse_rank_count)).transpose()
}

pub fn parse_rank_count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.trim().parse().map_err(|_| "expected a whole number of ranks, at least 1")
}

/// As in the library, a variable that is blank counts as unset.
fn variable<T, E: Display>(name: &str, parse: fn(&str) -> Result<T, E>) -> Option<Result<T>> {
    let value = env::var(name).ok().filter(|value| !value.trim().is_empty())?;
    Some(parse(&value).map_err(|cause| anyhow!("{name}={value}: {cause}")))
}
