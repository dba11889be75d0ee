//! Divides the processors among the ranks.

use std::collections::BTreeMap;
use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// Where the ranks may run, if there are enough processors to go round.
#[derive(Clone, Copy)]
pub enum Binding {
    Anywhere,
    /// Each on its share of the cores, which its threads can use.
    Share,
    /// Each on one processor, of neighbouring cores, so that timings repeat.
    Single,
}

/// A part of our own affinity mask for each rank, or `None` if they stay unbound.
pub fn assign(binding: Binding, ranks: usize) -> Option<Vec<CpuSet>> {
    let mask = sched_getaffinity(Pid::this()).ok()?;
    let mut cores = BTreeMap::<_, Vec<_>>::new();
    for cpu in (0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)) {
        cores.entry(core_of(cpu)).or_default().push(cpu);
    }
    let set_of = |cpus: Vec<usize>| {
        let mut set = CpuSet::new();
        cpus.into_iter().try_for_each(|cpu| set.set(cpu)).ok().map(|()| set)
    };
    divide(cores.into_values().collect(), binding, ranks)?.into_iter().map(set_of).collect()
}

/// The package, and the first hardware thread of the core.
fn core_of(cpu: usize) -> (usize, usize) {
    let first_number = |file| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}");
        fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse().ok()
    };
    let package = first_number("physical_package_id").unwrap_or(0);
    (package, first_number("thread_siblings_list").unwrap_or(cpu))
}

/// Ranks share a core's hardware threads only if there are more ranks than `cores`.
fn divide(mut cores: Vec<Vec<usize>>, binding: Binding, ranks: usize) -> Option<Vec<Vec<usize>>> {
    if cores.len() < ranks {
        cores = cores.into_iter().flatten().map(|cpu| vec![cpu]).collect();
    }
    let start = |rank| rank * cores.len() / ranks;
    let part = |rank: usize| match binding {
        _ if cores.len() < ranks => None,
        Binding::Anywhere => None,
        Binding::Share => Some(cores[start(rank)..start(rank + 1)].concat()),
        Binding::Single => Some(vec![cores[rank][0]]),
    };
    (0..ranks).map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_three_cores(binding: Binding, ranks: usize) -> Option<Vec<Vec<usize>>> {
        divide(vec![vec![0, 3], vec![1, 4], vec![2, 5]], binding, ranks)
    }

    #[test]
    fn shares_are_whole_cores_while_those_last() {
        let shares = |ranks| on_three_cores(Binding::Share, ranks);
        assert_eq!(shares(1).unwrap(), [[0, 3, 1, 4, 2, 5]]);
        assert_eq!(shares(2).unwrap(), [&[0, 3][..], &[1, 4, 2, 5]]);
        assert_eq!(shares(6).unwrap(), [[0], [3], [1], [4], [2], [5]]);
        assert_eq!(shares(7), None);
    }

    #[test]
    fn a_benchmarks_ranks_get_one_thread_of_a_core_each() {
        assert_eq!(on_three_cores(Binding::Single, 2).unwrap(), [[0], [1]]);
    }
}
