//! `farside run`: starts the ranks of a program on this machine.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use farside::Provider;

use crate::launch::{Binding, Job};
use crate::settings::{self, parse_rank_count};

#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks to start; -np works too
    #[arg(short = 'n', aliases = ["np", "n"], value_name = "N")]
    #[arg(value_parser = parse_rank_count, allow_negative_numbers = true)]
    ranks: NonZeroUsize,

    /// The provider between nodes: verbs, efa, cxi, opx, tcp, sockets or fabric:NAME
    /// [default: the best]
    #[arg(long, value_name = "P")]
    provider: Option<Provider>,

    /// Treat each K consecutive ranks as a node, so that one machine can exercise the network
    #[arg(long, value_name = "K")]
    #[arg(value_parser = parse_rank_count, allow_negative_numbers = true)]
    ranks_per_node: Option<NonZeroUsize>,

    /// Do not bind each rank to its share of the cores
    #[arg(long)]
    no_bind: bool,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { ranks, provider, ranks_per_node, no_bind, mut command } = arguments;
    let ranks_per_node = settings::ranks_per_node(ranks_per_node)?;
    let one_node = ranks_per_node.is_none_or(|ranks_per_node| ranks_per_node >= ranks);
    if let Some(unused) = provider.as_ref().filter(|&named| one_node && *named != Provider::Shm) {
        crate::tell(format_args!(
            "all ranks share a node, so they use shm, not {unused}; \
             to exercise the network, use --ranks-per-node 1 with 2 or more ranks"
        ));
    }
    let program = command.remove(0);
    let binding = if no_bind { Binding::Anywhere } else { Binding::Share };
    Job { program, arguments: command, ranks, provider, ranks_per_node, binding }.run()
}
