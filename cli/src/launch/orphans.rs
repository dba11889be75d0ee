//! Processes that ranks leave behind, such as the program under a wrapper script that was killed.

use std::fs;

use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

pub struct Orphans {
    /// Children from before we were `exec`ed, like the `tee` of `> >(tee log)`: not the job's.
    inherited: Vec<Pid>,
}

impl Orphans {
    /// From now on the job's orphans become our children rather than init's.
    pub fn adopt() -> Self {
        // Where the kernel refuses, they go to init and the job runs all the same.
        let _ = set_child_subreaper(true);
        Self { inherited: children() }
    }

    /// Reaps those that have ended, so that a long job gathers no zombies.
    pub fn reap(&self, is_rank: impl Fn(Pid) -> bool) {
        for orphan in self.of_job().filter(|&child| !is_rank(child)) {
            let _ = waitpid(orphan, Some(WaitPidFlag::WNOHANG));
        }
    }

    /// Kills them one after another, since each may leave orphans of its own.
    pub fn kill_all(&self) {
        while let Some(orphan) = self.of_job().find(|&child| kill(child, Signal::SIGKILL).is_ok()) {
            let _ = waitpid(orphan, None);
        }
    }

    fn of_job(&self) -> impl Iterator<Item = Pid> {
        children().into_iter().filter(|child| !self.inherited.contains(child))
    }
}

fn children() -> Vec<Pid> {
    let list = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    list.split_whitespace().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw).collect()
}
