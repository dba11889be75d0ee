//! How much more memory the machine, and each control group around this process, will give it.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::{fs, io};

/// A bound on the memory of some processes.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Limit {
    /// The control group, or none for the machine.
    pub(super) group: Option<PathBuf>,
    /// What is free, or can be had by dropping cached files or by swapping.
    pub(super) room_bytes: usize,
    /// The shared memory that is charged to the group.
    pub(super) shared_bytes: usize,
}

/// What a version of control groups calls its files.
struct Version {
    limit: &'static str,
    usage: &'static str,
    swap_limit: &'static str,
    swap_usage: &'static str,
    /// Whether the last two count memory as well.
    swap_includes_memory: bool,
    /// What starts the name of a statistic that includes the group's descendants.
    total: &'static str,
}

const V1: Version = Version {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    swap_limit: "memory.memsw.limit_in_bytes",
    swap_usage: "memory.memsw.usage_in_bytes",
    swap_includes_memory: true,
    total: "total_",
};

const V2: Version = Version {
    limit: "memory.max",
    usage: "memory.current",
    swap_limit: "memory.swap.max",
    swap_usage: "memory.swap.current",
    swap_includes_memory: false,
    total: "",
};

/// The limits that this process is under.
pub(super) fn limits() -> io::Result<Vec<Limit>> {
    let machine = fs::read_to_string("/proc/meminfo")?;
    let swap_bytes = 1024 * field(&machine, "SwapFree:");
    let room_bytes = 1024 * field(&machine, "MemAvailable:") + swap_bytes;
    let mut limits = vec![Limit { group: None, room_bytes, shared_bytes: 0 }];
    if let Some((group, version)) = membership("self") {
        let mounts = fs::read("/proc/self/mountinfo")?;
        let mounts = String::from_utf8_lossy(&mounts);
        limits.extend(limits_of(&group, version, &mounts, swap_bytes));
    }
    Ok(limits)
}

/// The control group that a process's memory is charged to.
pub(super) fn group_of(pid: u32) -> Option<PathBuf> {
    membership(&pid.to_string()).map(|(group, _)| group)
}

fn membership(process: &str) -> Option<(PathBuf, &'static Version)> {
    let lines = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
    let path_for = |controller| {
        lines.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|it| it == controller).then(|| PathBuf::from(path))
        })
    };
    path_for("memory").map(|path| (path, &V1)).or_else(|| Some((path_for("")?, &V2)))
}

/// Those of `group` and its ancestors, as far up as they are mounted.
fn limits_of(group: &Path, version: &Version, mounts: &str, swap_bytes: usize) -> Vec<Limit> {
    let mounts = Vec::from_iter(mounts.lines().filter_map(|line| {
        let (place, kind) = line.split_once(" - ")?;
        let is_ours = match version.swap_includes_memory {
            true => kind.starts_with("cgroup ") && kind.split([' ', ',']).any(|it| it == "memory"),
            false => kind.starts_with("cgroup2 "),
        };
        let mut fields = place.split(' ').skip(3).map(|path| path.replace("\\134", "\\"));
        fields.next().zip(fields.next()).filter(|_| is_ours)
    }));
    let limit_of = |group: &Path| {
        let within = |(root, at): &(_, _)| Some(Path::new(at).join(group.strip_prefix(root).ok()?));
        let folder = mounts.iter().rev().find_map(within)?;
        let read = |name| fs::read_to_string(folder.join(name)).ok();
        // No limit reads as "max", or as nearly 2^63.
        let number = |name| read(name)?.trim().parse::<usize>().ok().filter(|&it| it < 1 << 62);
        let limit = number(version.limit)?;
        let statistics = read("memory.stat")?;
        let statistic = |name| field(&statistics, &format!("{}{name}", version.total));
        let cache = statistic("active_file") + statistic("inactive_file");
        let memory = (limit + cache).saturating_sub(number(version.usage)?);
        let beside_swap = if version.swap_includes_memory { cache } else { memory };
        let with_swap = number(version.swap_limit)
            .and_then(|it| Some((it + beside_swap).saturating_sub(number(version.swap_usage)?)));
        let room_bytes = with_swap.unwrap_or(usize::MAX).min(memory + swap_bytes);
        Some(Limit { group: Some(group.into()), room_bytes, shared_bytes: statistic("shmem") })
    };
    group.ancestors().filter_map(limit_of).collect()
}

/// The number behind `name` in a report with one on each line, or zero.
fn field(report: &str, name: &str) -> usize {
    let mut lines = report.lines().map(str::split_whitespace);
    let value = lines.find_map(|mut words| (words.next()? == name).then(|| words.next())?);
    value.and_then(|value| value.parse().ok()).unwrap_or(0)
}
