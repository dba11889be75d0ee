//! `farside info`: what this machine offers.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

pub fn main() -> Result<ExitCode> {
    match describe(&mut io::stdout().lock()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        printed => printed.context("cannot print")?,
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "Farside {}\n", env!("CARGO_PKG_VERSION"))?;
    for (provider, devices) in farside::survey() {
        match devices {
            Ok(devices) => {
                writeln!(out, "{provider:<9}available")?;
                let width = devices.iter().map(|device| device.name.len()).max().unwrap_or(0);
                for device in devices {
                    writeln!(out, "{:9}{:width$}  {}", "", device.name, device.details)?;
                }
            }
            Err(reason) => writeln!(out, "{provider:<9}missing: {reason}")?,
        }
    }

    match getrlimit(Resource::RLIMIT_MEMLOCK)? {
        (RLIM_INFINITY, _) => writeln!(out, "\nLocked memory: unlimited"),
        (bytes, _) => writeln!(
            out,
            "\nLocked memory: {} KiB. On an RDMA device, windows count against this limit;\n\
             raise it with `ulimit -l`, or with memlock in /etc/security/limits.conf.",
            bytes / 1024
        ),
    }
}
