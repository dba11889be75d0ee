//! Memory beyond a control group's limit is refused before it is touched.

use farside::raw::{Allocation, Window};
use farside::{ErrorKind, Hints, MemoryModel, Result, World};

use crate::job;
use crate::support::{Run, command, is_rank};

const MIB: usize = 1 << 20;

/// Puts plain files in place of the topmost control group, in either version and for this job alone.
/// They tell of a limit of 1,000 MiB, of which 900 are in use and 300 of those are cached files.
const PRETEND: &str = r#"
    mount -t tmpfs none /sys/fs/cgroup
    for top in /sys/fs/cgroup/. /sys/fs/cgroup/memory /sys/fs/cgroup/unified; do (
        mkdir -p $top && cd $top
        echo $((1000 << 20)) | tee memory.max memory.limit_in_bytes memory.memsw.limit_in_bytes
        echo $((900 << 20)) | tee memory.current memory.usage_in_bytes memory.memsw.usage_in_bytes
        echo 0 | tee memory.swap.max memory.swap.current
        printf '%s %d\n' inactive_file $((300 << 20)) total_inactive_file $((300 << 20)) >memory.stat
    ) done
    exec "$@"
"#;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == ErrorKind::Exhausted && error.to_string().contains("control group"));
}

#[test]
#[ignore = "needs user namespaces"]
fn of_a_control_group_count_for_all_its_ranks_together() -> Result<()> {
    if !is_rank() {
        for job in ["-n 2", "-n 2 --provider tcp --ranks-per-node 1"].map(job) {
            let mut limited = command("unshare");
            limited.args(["--map-root-user", "--mount", "sh", "-ec", PRETEND, "sh"]);
            limited.arg(job.get_program()).args(job.get_args()).run().succeeds();
        }
        return Ok(());
    }
    let (world, hints) = (World::init()?, Hints::default());
    assert_refused(Allocation::new(&world, 410 * MIB, 16));
    assert_refused(Window::allocate(&world, 210 * MIB, 1, &hints));
    assert_refused(Window::allocate(
        &world,
        100 * MIB,
        1,
        &hints.clone().model(MemoryModel::Separate),
    ));
    world.barrier()?;
    Window::allocate(&world, 170 * MIB, 1, &hints)?.free()?;
    world.barrier()?;

    let each = std::iter::repeat_with(|| Allocation::new(&world, MIB / 4, 16));
    let small: Vec<_> = each.take(4 * 400).map_while(Result::ok).collect();
    let granted: usize = world.all_gather(&small.len())?.iter().sum();
    assert!((350..400).contains(&(granted / 4)), "{granted}");
    Ok(())
}
