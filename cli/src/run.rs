//! `farside run`: starts the ranks of a program on this machine.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use crate::launch::Job;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks to start
    #[arg(short = 'n', value_name = "N", value_parser = rank_count, allow_negative_numbers = true)]
    ranks: NonZeroUsize,

    /// The provider between nodes: verbs, efa, tcp, sockets or fabric:NAME [default: the best]
    #[arg(long, value_name = "P")]
    provider: Option<String>,

    /// Treat each K consecutive ranks as a node, so that one machine can exercise the network
    #[arg(long, value_name = "K", value_parser = rank_count, allow_negative_numbers = true)]
    ranks_per_node: Option<NonZeroUsize>,

    /// Do not bind each rank to a core; for programs with threads of their own
    #[arg(long)]
    no_bind: bool,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn rank_count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.trim().parse().map_err(|_| "expected a whole number of ranks, at least 1")
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { ranks, provider, ranks_per_node, no_bind, mut command } = arguments;
    let program = command.remove(0);
    Job { program, arguments: command, ranks, provider, ranks_per_node, bind: !no_bind }.run()
}
