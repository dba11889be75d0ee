//! The `farside` command.

mod bench;
mod check;
mod completions;
mod info;
mod launch;
mod mpi;
mod pair;
mod report;
mod run;
mod settings;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// One-sided communication over RDMA, libfabric, TCP and shared memory.
#[derive(Parser)]
#[command(name = "farside", version)]
enum Command {
    /// Start the ranks of a program on this machine
    Run(run::Arguments),
    /// Run one rank of an MPI program on Farside: mpiexec -n 2 farside mpi ./app
    Mpi(mpi::Arguments),
    /// List the providers and devices here, and why any is missing
    Info,
    /// Check that a provider gives right answers; starts two ranks unless a launcher did
    Check(check::Arguments),
    /// Measure latency and bandwidth; starts two ranks unless a launcher did
    Bench(bench::Arguments),
    /// Show where the time went in a run with FARSIDE_PROFILE=DIR
    Report(report::Arguments),
    /// Print completions for a shell: source <(farside completions bash)
    Completions(completions::Arguments),
}

fn main() -> ExitCode {
    let outcome = match parse() {
        Command::Run(arguments) => run::main(arguments),
        Command::Mpi(arguments) => mpi::main(arguments),
        Command::Info => info::main(),
        Command::Check(arguments) => check::main(arguments),
        Command::Bench(arguments) => bench::main(arguments),
        Command::Report(arguments) => report::main(arguments),
        Command::Completions(arguments) => completions::main(arguments),
    };
    outcome.unwrap_or_else(|error| {
        tell(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// Takes mpiexec's `-np` too, which clap would read as `-n p`.
fn parse() -> Command {
    let mut words: Vec<_> = std::env::args_os().collect();
    // A line that parses has any `-np` among the program's arguments.
    Command::try_parse_from(&words).unwrap_or_else(|_| {
        let count = |word: &OsString| Some(word.to_str()?.strip_prefix("-np")?.to_owned());
        if let Some((count, word)) = words.iter_mut().find_map(|word| Some((count(word)?, word))) {
            *word = format!("-n{count}").into();
        }
        Command::parse_from(words)
    })
}

/// Prints a line on stderr in one write, so that the ranks' output cannot split it.
fn tell(message: impl Display) {
    // With stderr closed there is nobody left to tell.
    let _ = io::stderr().write_all(format!("farside: {message}\n").as_bytes());
}
