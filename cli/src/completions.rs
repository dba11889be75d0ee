//! `farside completions`: a script that teaches a shell the command's arguments.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell that will read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn main(Arguments { shell }: Arguments) -> Result<ExitCode> {
    // The generator would panic if it could not write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::Command::command(), "farside", &mut script);
    match io::stdout().write_all(&script) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        printed => printed.context("cannot print")?,
    }
    Ok(ExitCode::SUCCESS)
}
