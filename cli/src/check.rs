//! `farside check`: the conformance suite.

use std::process::ExitCode;

use crate::launch::Binding;
use crate::pair::Pair;

#[derive(clap::Args)]
pub struct Arguments {
    /// Run only the cases whose names contain one of these [default: all]
    #[arg(value_name = "CASE")]
    cases: Vec<String>,

    /// Leave out the cases whose names contain this; may be repeated
    #[arg(long, value_name = "CASE")]
    skip: Vec<String>,

    #[command(flatten)]
    pair: Pair,
}

pub fn main(Arguments { cases, skip, pair }: Arguments) -> anyhow::Result<ExitCode> {
    pair.on_each_rank(Binding::Share, |world| {
        let all_passed = farside_conformance::run(world, &cases, &skip)?;
        Ok(if all_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}
