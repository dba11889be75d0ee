//! Makes the launcher two processes, each of which ends the job if the other is killed.
//!
//! The kernel can kill a rank with its parent, but not the program under a rank's wrapper script.

use std::os::fd::AsFd;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getppid};

use super::orphans::Orphans;
use super::signals::{Event, Signals};

/// The process that the user started, as its child sees it.
pub struct Guard(Pid);

pub enum Role {
    /// This process is to run the job.
    Supervisor(Guard),
    /// The other one has, and ended with this status.
    Done(u8),
}

impl Guard {
    pub fn split(signals: &Signals) -> Result<Role> {
        let (guard, orphans) = (Pid::this(), Orphans::adopt());
        // SAFETY: the launcher has no other thread.
        match unsafe { fork() }.context("cannot start a process; raise `ulimit -u`")? {
            ForkResult::Parent { child } => stand_by(child, &orphans, signals).map(Role::Done),
            ForkResult::Child => {
                // It wakes the supervisor, and means nothing else to it.
                set_pdeathsig(Signal::SIGCHLD)?;
                Ok(Role::Supervisor(Self(guard)))
            }
        }
    }

    pub fn has_died(&self) -> bool {
        getppid() != self.0
    }
}

fn stand_by(supervisor: Pid, orphans: &Orphans, signals: &Signals) -> Result<u8> {
    loop {
        match poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error).context("cannot wait for the job"),
        }
        while let Some(event) = signals.next_event().context("cannot read signals")? {
            if let Event::Forward(signal) = event {
                kill(supervisor, signal)?;
            }
        }
        match waitpid(supervisor, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, status) => return Ok(status as u8),
            WaitStatus::Signaled(_, signal, _) => {
                orphans.kill_all();
                crate::tell(format_args!("the launcher was killed by {signal}"));
                return Ok(128 + signal as u8);
            }
            _ => {}
        }
    }
}
