//! Which launcher started this process, by its environment.

use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use super::Bootstrap;
use super::pmi::Pmi;
use super::pmix::Pmix;
use crate::Result;
use crate::error::error;

/// A bootstrap that can also end the job.
pub(crate) trait Launcher: Bootstrap {
    /// Whether it is known to end the job when a rank fails, and to let the others speak first.
    fn ends_failed_jobs(&self) -> bool {
        false
    }

    /// Says that this rank's exit follows from the loss of another, if the launcher wants to know.
    fn report_survival(&self) {}

    /// Like [`finalize`](Bootstrap::finalize), but gives up after `limit`. True if every rank came.
    fn finalize_within(&self, limit: Duration) -> bool;

    /// Asks for every rank to be killed, this one too. It may return first.
    fn abort(&self, status: u8);
}

/// What the environment shows of a launcher.
#[derive(Debug, PartialEq)]
enum Sign {
    Pmi,
    Pmix,
    /// This variable of a PMI that uses no descriptor.
    OtherPmi(&'static str),
    /// So many tasks of a Slurm step, with no way to reach each other.
    BareSrun(usize),
}

impl Sign {
    fn here() -> Option<Self> {
        let is_socket = |fd: &str| {
            fs::metadata(format!("/proc/self/fd/{fd}")).is_ok_and(|fd| fd.file_type().is_socket())
        };
        Self::read(|name| env::var(name).ok().filter(|value| !value.is_empty()), is_socket)
    }

    fn read(
        variable: impl Fn(&str) -> Option<String>,
        is_socket: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        let is_set = |name: &&str| variable(name).is_some();
        let speaks_pmix = is_set(&"PMIX_RANK");
        // One launcher may run under another, whose variables it passes on but not its descriptor.
        if variable("PMI_FD").is_some_and(|fd| !speaks_pmix || is_socket(&fd)) {
            return Some(Self::Pmi);
        }
        if speaks_pmix {
            return Some(Self::Pmix);
        }
        // Unlike SLURM_NTASKS, this is not set in a batch script, which is one process.
        let tasks = variable("SLURM_STEP_NUM_TASKS").and_then(|tasks| tasks.parse().ok());
        let other = ["PMI_RANK", "PMI_ID"].into_iter().find(is_set).map(Self::OtherPmi);
        other.or(tasks.filter(|&tasks| tasks > 1).map(Self::BareSrun))
    }
}

/// Whether a launcher started this process, be it one that we cannot talk to.
pub(crate) fn is_present() -> bool {
    Sign::here().is_some()
}

/// Connects to the launcher. One that we cannot talk to is an error, since each of its processes
/// would otherwise think itself the whole world.
pub(crate) fn connect() -> Result<Arc<dyn Launcher>> {
    match Sign::here() {
        Some(Sign::Pmi) => Ok(Arc::new(Pmi::from_environment()?)),
        Some(Sign::Pmix) => Ok(Arc::new(Pmix::from_environment()?)),
        Some(Sign::OtherPmi(name)) => Err(error!(
            Launcher,
            "{name} is set but PMI_FD is not; start the program with `farside run`, or another \
             launcher that speaks PMIx, or PMI-1 on a descriptor"
        )),
        Some(Sign::BareSrun(tasks)) => Err(error!(
            Launcher,
            "srun started {tasks} tasks with no way to find each other; add --mpi=pmix or \
             --mpi=pmi2, or put `farside run -n 1` before the program to make each a job of its own"
        )),
        None => Ok(Arc::new(Alone)),
    }
}

/// A world of one.
struct Alone;

impl Bootstrap for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn all_gather(&self, ours: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(vec![ours.to_vec()])
    }
}

impl Launcher for Alone {
    fn finalize_within(&self, _: Duration) -> bool {
        true
    }

    fn abort(&self, _: u8) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_launcher_is_chosen() {
        for (environment, expected) in [
            ("", None),
            ("SLURM_NTASKS=4 SLURM_PROCID=0", None),
            ("SLURM_STEP_NUM_TASKS=1", None),
            ("SLURM_STEP_NUM_TASKS=4", Some(Sign::BareSrun(4))),
            ("SLURM_STEP_NUM_TASKS=4 PMI_FD=open PMI_RANK=0", Some(Sign::Pmi)),
            ("SLURM_STEP_NUM_TASKS=4 PMIX_RANK=0", Some(Sign::Pmix)),
            ("PMIX_RANK=0 PMI_FD=open PMI_RANK=0", Some(Sign::Pmi)),
            ("PMIX_RANK=0 PMI_FD=closed PMI_RANK=0", Some(Sign::Pmix)),
            ("PMI_FD=closed PMI_RANK=0", Some(Sign::Pmi)),
            ("PMI_ID=0", Some(Sign::OtherPmi("PMI_ID"))),
        ] {
            let variable = |name: &str| {
                let mut pairs = environment.split(' ').filter_map(|pair| pair.split_once('='));
                pairs.find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
            };
            assert_eq!(Sign::read(variable, |fd| fd == "open"), expected, "{environment}");
        }
    }
}
