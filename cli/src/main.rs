//! The `farside` command.

mod launch;
mod run;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// One-sided communication over RDMA, libfabric and shared memory.
#[derive(Parser)]
#[command(name = "farside", version)]
enum Command {
    /// Start the ranks of a program on this machine
    Run(run::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(arguments) => run::main(arguments),
    };
    outcome.unwrap_or_else(|error| {
        tell(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// Prints a line on stderr in one write, so that the ranks' output cannot split it.
fn tell(message: impl Display) {
    // With stderr closed there is nobody left to tell.
    let _ = io::stderr().write_all(format!("farside: {message}\n").as_bytes());
}
