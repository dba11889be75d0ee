//! Control groups of both versions, as folders of plain files.

use super::*;

/// The room in each limit of `/pod/job/task`, where `/pod` is mounted and 50 bytes can swap.
fn rooms(version: &Version, kind: &str, files: &[(&str, &str)]) -> Vec<usize> {
    let name = format!("farside-{}-{}", std::process::id(), version.limit);
    let top = std::env::temp_dir().join(name);
    fs::create_dir_all(top.join("job/task")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(top.join(name), text).unwrap());
    let mounts =
        format!("9 1 0:3 / /a rw - tmpfs a rw\n8 1 0:2 /pod {} rw - {kind}", top.display());
    let limits = limits_of(Path::new("/pod/job/task"), version, &mounts, 50);
    fs::remove_dir_all(top).unwrap();
    limits.iter().map(|limit| limit.room_bytes).collect()
}

#[test]
fn version_1_counts_ancestors_cache_and_swap() {
    let files = [
        ("job/task/memory.limit_in_bytes", "9223372036854771712\n"),
        ("job/memory.limit_in_bytes", "1000\n"),
        ("job/memory.usage_in_bytes", "900\n"),
        ("job/memory.stat", "inactive_file 1\ntotal_inactive_file 300\ntotal_active_file 20\n"),
        ("job/memory.memsw.limit_in_bytes", "1010\n"),
        ("job/memory.memsw.usage_in_bytes", "905\n"),
    ];
    assert_eq!(rooms(&V1, "cgroup cgroup rw,memory", &files), [425]);
}

#[test]
fn version_2_counts_ancestors_cache_and_swap() {
    let files = [
        ("job/task/memory.max", "max\n"),
        ("job/memory.max", "1000\n"),
        ("job/memory.current", "900\n"),
        ("job/memory.stat", "file 800\nshmem 500\ninactive_file 300\n"),
        ("job/memory.swap.max", "0\n"),
        ("job/memory.swap.current", "0\n"),
        ("memory.max", "2000\n"),
        ("memory.current", "1990\n"),
        ("memory.stat", ""),
    ];
    assert_eq!(rooms(&V2, "cgroup2 cgroup2 rw", &files), [400, 60]);
}
