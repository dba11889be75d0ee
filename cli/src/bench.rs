//! `farside bench`: the benchmarks.

use std::process::ExitCode;

use crate::launch::Binding;
use crate::pair::Pair;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").args(["no_run", "provider"]))]
pub struct Arguments {
    #[command(flatten)]
    options: farside_bench::Options,

    #[command(flatten)]
    pair: Pair,
}

pub fn main(Arguments { options, pair }: Arguments) -> anyhow::Result<ExitCode> {
    if options.no_run {
        return farside_bench::draw_stored_runs(&options).map(|()| ExitCode::SUCCESS);
    }
    pair.on_each_rank(Binding::Single, |world| {
        farside_bench::run(world, &options).map(|()| ExitCode::SUCCESS)
    })
}
