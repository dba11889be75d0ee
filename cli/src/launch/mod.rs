//! The launcher: starts ranks, serves them PMI-1, and sees the job to its end.

mod cores;
mod guard;
mod orphans;
mod pmi;
mod rank;
mod signals;
mod supervisor;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Context;
use farside::Provider;

pub use self::cores::Binding;
use self::guard::{Guard, Role};
use self::orphans::Orphans;
use self::rank::Rank;
use self::signals::Signals;
use self::supervisor::Supervisor;
use crate::settings::{PROVIDER, RANKS_PER_NODE};

/// What to start, and how.
pub struct Job {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub ranks: NonZeroUsize,
    pub provider: Option<Provider>,
    pub ranks_per_node: Option<NonZeroUsize>,
    pub binding: Binding,
}

impl Job {
    /// Runs the job until every rank has ended. The status is that of the first failure.
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        // Before the first rank starts, so that no exit goes unseen.
        let signals = Signals::intercept().context("cannot intercept signals")?;
        let guard = match Guard::split(&signals)? {
            Role::Supervisor(guard) => guard,
            Role::Done(status) => return Ok(status.into()),
        };
        let orphans = Orphans::adopt();
        let cores = cores::assign(self.binding, self.ranks.get());

        let mut ranks = Vec::new();
        for number in 0..self.ranks.get() {
            let share = cores.as_ref().map(|cores| cores[number]);
            match Rank::start(self.command(number), share) {
                Ok(rank) => ranks.push(rank),
                Err(error) => {
                    let (status, cause) = rank::explain_start_failure(&error);
                    let program = self.program.display();
                    crate::tell(format_args!("cannot start `{program}` as rank {number}: {cause}"));
                    orphans.kill_all();
                    return Ok(ExitCode::from(status));
                }
            }
        }
        Supervisor::new(ranks, orphans, signals, guard).run().map(ExitCode::from)
    }

    fn command(&self, rank: usize) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        command.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", self.ranks.to_string());
        if let Some(provider) = &self.provider {
            command.env(PROVIDER, provider.to_string());
        }
        if let Some(ranks_per_node) = self.ranks_per_node {
            command.env(RANKS_PER_NODE, ranks_per_node.to_string());
        }
        if rank != 0 {
            command.stdin(Stdio::null());
        }
        command
    }
}
