//! `farside bench`: the benchmarks.

use std::process::ExitCode;

use crate::pair::Pair;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: farside_bench::Options,

    #[command(flatten)]
    pair: Pair,
}

pub fn main(Arguments { options, pair }: Arguments) -> anyhow::Result<ExitCode> {
    pair.on_each_rank(|world| farside_bench::run(world, &options).map(|()| ExitCode::SUCCESS))
}
