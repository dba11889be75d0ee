//! `cargo bench [-- ARGUMENTS]` is `farside bench [ARGUMENTS]`.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

fn main() -> std::io::Result<()> {
    let (from_cargo, arguments): (Vec<_>, Vec<_>) =
        env::args_os().skip(1).partition(|argument| argument == "--bench");
    // `cargo test --all-targets` runs this too, without `--bench`, and wants no measurements.
    if from_cargo.is_empty() {
        return Ok(());
    }
    Err(Command::new(env!("CARGO_BIN_EXE_farside")).arg("bench").args(arguments).exec())
}
