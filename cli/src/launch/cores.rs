//! Chooses a core for each rank.

use std::collections::HashMap;
use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// A CPU of our own affinity mask for each rank, or `None` if there are too few to go round.
pub fn assign(ranks: usize) -> Option<Vec<CpuSet>> {
    let mask = sched_getaffinity(Pid::this()).ok()?;
    let allowed = (0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true));
    let cpus = distinct_cores_first(allowed, physical_core);
    cpus.get(..ranks)?.iter().map(|&cpu| only(cpu)).collect()
}

fn only(cpu: usize) -> Option<CpuSet> {
    let mut set = CpuSet::new();
    set.set(cpu).ok().map(|()| set)
}

/// A name that the hardware threads of one core share.
fn physical_core(cpu: usize) -> String {
    fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
        .unwrap_or_else(|_| cpu.to_string())
}

/// Orders CPUs so that every core's first hardware thread precedes any core's second.
fn distinct_cores_first(
    cpus: impl Iterator<Item = usize>,
    core_of: impl Fn(usize) -> String,
) -> Vec<usize> {
    let mut threads_seen = HashMap::new();
    let mut by_thread = Vec::new();
    for cpu in cpus {
        let thread = threads_seen.entry(core_of(cpu)).or_insert(0);
        by_thread.push((*thread, cpu));
        *thread += 1;
    }
    by_thread.sort_unstable();
    by_thread.into_iter().map(|(_, cpu)| cpu).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn siblings_come_last() {
        let core_of = |cpu: usize| (cpu / 2).to_string();
        assert_eq!(distinct_cores_first(0..6, core_of), [0, 2, 4, 1, 3, 5]);
        assert_eq!(distinct_cores_first([1, 2, 3, 5].into_iter(), core_of), [1, 2, 5, 3]);
    }
}
