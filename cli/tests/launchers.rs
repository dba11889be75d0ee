//! Jobs under the launchers that clusters have, and across namespaces that stand for machines.
//!
//! `ci/test` installs the launchers and runs this, as root.

#[path = "../../providers/tests/layout/mod.rs"]
mod layout;
mod support;
#[path = "../../core/src/job/bootstrap/pmix/sys.rs"]
mod sys;

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use Launcher::{Hydra, OpenMpi4, OpenMpi5, Srun};
use farside::{Hints, Window, World};
use layout::{Layout, check_constants, check_struct};
use support::openshmem::{CASES, compile, tool};
use support::{FARSIDE, Outcome, Run, command, newer_mpi};

const WITH_SLURM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/slurm/with-slurm");
const RING: &str = "rank 0: 3 1\nrank 1: 0 2\nrank 2: 1 3\nrank 3: 2 0";
const LIMIT_SECONDS: u64 = 240;

const SLURM: [Launcher; 2] = [Srun("pmi2"), Srun("pmix")];
const ALL: [Launcher; 5] = [SLURM[0], SLURM[1], Hydra, OpenMpi4, OpenMpi5];

#[derive(Clone, Copy, Debug)]
enum Launcher {
    /// With this plug-in.
    Srun(&'static str),
    Hydra,
    OpenMpi4,
    OpenMpi5,
}

impl Launcher {
    /// Four ranks, two a node, of the program that is added to it.
    fn job(self) -> Command {
        self.job_of(4, 2)
    }

    fn job_of(self, ranks: usize, ranks_per_node: usize) -> Command {
        let open_mpi = "--allow-run-as-root --oversubscribe --bind-to none";
        let (mut job, program, options) = match self {
            Srun(plug_in) => (in_slurm(), "srun".into(), format!("--overcommit --mpi={plug_in}")),
            Hydra => (isolated(), "mpiexec.mpich".into(), "-launcher fork -iface lo".into()),
            OpenMpi4 => (isolated(), "mpiexec.openmpi".into(), open_mpi.into()),
            OpenMpi5 => (isolated(), newer_mpi("openmpi").join("bin/mpiexec"), open_mpi.into()),
        };
        println!("{self:?}");
        // Ranks leave the launcher's process group, so it must be asked to end them.
        job.args(["timeout", "-k", "5", &LIMIT_SECONDS.to_string()])
            .arg(program)
            .args(options.split(' '));
        job.args(["-n", &ranks.to_string()]).env("FARSIDE_PROVIDER", "tcp");
        job.env("FARSIDE_RANKS_PER_NODE", ranks_per_node.to_string());
        job
    }

    /// Four, where rank 3 first runs a shell command.
    fn job_where_rank_3_runs(self, script: &str) -> Command {
        let mut job = self.job();
        let wrapper =
            format!(r#"if [ "${{PMI_RANK:-$PMIX_RANK}}" = 3 ]; then {script}; fi; exec "$@""#);
        job.args(["sh", "-ec", &wrapper, "sh"]);
        job
    }
}

/// Runs the arguments that are added to it where no other machine can be reached.
fn isolated() -> Command {
    let mut isolated = command("unshare");
    isolated.args(["--net", "sh", "-ec", r#"ip link set lo up; exec "$@""#, "sh"]);
    isolated
}

/// Runs them in the namespaces of one cluster, which lasts until this process closes its input.
fn in_slurm() -> Command {
    static CLUSTER: OnceLock<(Child, String)> = OnceLock::new();
    let (cluster, configuration) = CLUSTER.get_or_init(|| {
        let mut start = command(WITH_SLURM);
        start.args(["sh", "-c", "echo $SLURM_CONF; cat"]);
        let mut cluster = start.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        let line = BufReader::new(cluster.stdout.take().unwrap()).lines().next();
        (cluster, line.expect("Slurm starts; it needs root, and what ci/test installs").unwrap())
    });
    let mut enter = command("nsenter");
    enter.args(["--net", "--uts", "--target", &cluster.id().to_string()]);
    enter.env("SLURM_CONF", configuration);
    enter
}

fn ring() -> PathBuf {
    let ring = Path::new(FARSIDE).with_file_name("examples").join("ring");
    assert!(ring.exists(), "{ring:?} is missing; run `cargo build --workspace --examples`");
    ring
}

/// The command line that runs the calling test again.
fn this_test() -> [impl AsRef<OsStr>; 4] {
    let name = thread::current().name().expect("a test's thread has its name").into();
    [env::current_exe().unwrap().into_os_string(), "--exact".into(), "--nocapture".into(), name]
}

/// Asserts that there was one job of `ranks` ranks, which used tcp.
#[track_caller]
fn ran_on_tcp(ranks: usize, outcome: &Outcome) {
    for rank in 0..=ranks {
        let reports =
            outcome.stderr.matches(&format!("farside: rank {rank} provider tcp ")).count();
        assert_eq!(reports, usize::from(rank < ranks), "rank {rank}\n{outcome}");
    }
}

#[track_caller]
fn prints_the_ring(job: &mut Command) {
    let outcome = job.arg(ring()).env("FARSIDE_STATS", "1").run().succeeds();
    // A launcher forwards each rank's output at its own pace.
    let mut lines: Vec<_> = outcome.stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines.join("\n"), RING, "{outcome}");
    ran_on_tcp(4, &outcome);
}

/// Asserts that each of four ranks gave the cause, and exited by itself.
#[track_caller]
fn every_rank_reports(cause: &str, job: &mut Command) {
    let outcome = job.run().exits_with(1);
    assert_eq!(outcome.stderr.matches(cause).count(), 4, "{outcome}");
}

/// Asserts that the job failed, and not because `timeout` ended it.
#[track_caller]
fn ends_in_failure(job: &mut Command) -> Outcome {
    let started = Instant::now();
    let outcome = job.run();
    assert!(outcome.status != Some(0) && started.elapsed().as_secs() < LIMIT_SECONDS, "{outcome}");
    outcome
}

#[test]
fn ring_under_every_launcher() {
    for launcher in ALL {
        prints_the_ring(&mut launcher.job());
    }
}

#[test]
fn openshmem_under_every_launcher() {
    for launcher in ALL {
        let outcome = launcher.job().arg(&*CASES).arg("pointers").env("FARSIDE_STATS", "1").run();
        ran_on_tcp(4, &outcome.succeeds());
    }
}

#[test]
fn openshmem_beside_mpi_in_either_order() {
    for (launcher, mpicc) in [(Hydra, "mpicc.mpich"), (OpenMpi4, "mpicc.openmpi")] {
        let program = compile(tool("oshcc").arg("beside_mpi.c").env("SHMEM_CC", mpicc), mpicc);
        for arguments in [&[][..], &["outer"]] {
            let mut job = launcher.job();
            job.arg(&program).args(arguments).env("UCX_TLS", "self,sm");
            assert_eq!(job.run().succeeds().stdout, "4 PEs add up to 6\n");
        }
    }
}

#[test]
fn ring_on_the_libpmix_of_open_mpi_5() {
    let library = newer_mpi("openmpi").join("lib/libpmix.so.2");
    prints_the_ring(OpenMpi5.job().arg("env").arg(format!("LD_PRELOAD={}", library.display())));
}

#[test]
fn check_and_bench_join_a_pmix_job() {
    for arguments in ["check groups", "bench put_latency -m 8:8 -x 1 -i 10"] {
        let mut job = Srun("pmix").job();
        job.args(["-n", "2", "env", "FARSIDE_RANKS_PER_NODE=1", "FARSIDE_STATS=1", FARSIDE]);
        ran_on_tcp(2, &job.args(arguments.split(' ')).run().succeeds());
    }
}

#[test]
fn srun_without_a_plug_in_is_refused() {
    let cause = "srun started 4 tasks with no way to find each other; add --mpi=pmix";
    every_rank_reports(cause, Srun("none").job().arg(ring()));
    every_rank_reports(cause, Srun("none").job().args([FARSIDE, "check"]));
    let alone = Srun("none").job().args(["-n", "1"]).arg(ring()).run().succeeds();
    assert_eq!(alone.stdout, "rank 0: 0 0\n");
}

#[test]
fn variables_of_a_pmix_launcher_that_is_not_there() {
    let mut rank = isolated();
    rank.arg(ring()).envs([("PMIX_RANK", "0"), ("PMIX_NAMESPACE", "gone")]);
    rank.run().exits_with(1).says("PMIx cannot reach the launcher");
}

#[test]
fn a_bad_setting_on_one_rank_reaches_all() {
    for launcher in ALL {
        let mut job = launcher.job_where_rank_3_runs("export FARSIDE_PORT=first");
        every_rank_reports("rank 3: FARSIDE_PORT=first", job.arg(ring()));
    }
}

#[test]
fn another_provider_on_one_rank_reaches_all() {
    let mut job = Srun("pmix").job_where_rank_3_runs("export FARSIDE_PROVIDER=sockets");
    every_rank_reports("rank 0 has provider tcp but rank 3 has sockets", job.arg(ring()));
}

/// Moves the shell to a machine whose one interface leads nowhere, and is `up` or `down`.
fn marooned(state: &str) -> String {
    format!(
        r#"exec unshare --net sh -ec '
            ip link set lo up
            ip link add near type veth peer name far
            ip address add 192.0.2.2/24 dev near
            ip link set far up
            ip link set near {state}
            exec "$@"' sh "$@""#
    )
}

#[test]
fn an_interface_that_is_down_on_one_rank_reaches_all() {
    let mut job = Srun("pmi2").job_where_rank_3_runs(&marooned("down"));
    let cause = "rank 3: provider `tcp` has no device that reaches other nodes";
    every_rank_reports(cause, job.arg(ring()));
}

#[test]
fn a_peer_that_cannot_be_reached_ends_the_job() {
    let outcome = ends_in_failure(Srun("pmi2").job_where_rank_3_runs(&marooned("up")).arg(ring()));
    outcome.says("lost rank").says("FARSIDE_DEVICE names a network that reaches it");
}

/// As a profiler's interval timer would.
fn keep_interrupting_this_thread() {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: the handler does nothing, and the thread lives until the process ends.
    unsafe {
        libc::signal(libc::SIGALRM, ignore as *const () as _);
        let this = libc::pthread_self();
        thread::spawn(move || {
            while libc::pthread_kill(this, libc::SIGALRM) == 0 {
                thread::sleep(Duration::from_millis(50));
            }
        });
    }
}

/// Plain `srun` ends no rank for another's death, and two of the survivors are on another node.
#[test]
fn a_killed_rank_is_named_by_every_survivor_and_ends_the_job() {
    if World::has_launcher() {
        let world = World::init().unwrap();
        if world.rank() == 3 {
            nix::sys::signal::raise(nix::sys::signal::SIGKILL).unwrap();
        }
        eprintln!("survivor: {}", world.barrier().unwrap_err());
        std::process::exit(4);
    }
    let outcome = ends_in_failure(Srun("pmi2").job().args(this_test()));
    assert_eq!(outcome.stderr.matches("survivor: rank 3 has died").count(), 3, "{outcome}");
}

#[test]
fn a_rank_that_fails_alone_ends_the_job() {
    if World::has_launcher() {
        if World::init().unwrap().rank() == 3 {
            keep_interrupting_this_thread();
            std::process::exit(7);
        }
        loop {
            thread::park();
        }
    }
    for launcher in ALL {
        ends_in_failure(launcher.job().args(this_test())).says("farside: rank 3 has failed");
    }
}

/// On a rank: joins, checks that its node has the ranks that `node_of` says, and passes a value on.
fn nodes_are(node_of: fn(usize) -> usize) -> farside::Result<()> {
    let world = World::init()?;
    let (rank, size) = (world.rank(), world.size());
    let expected: Vec<_> = (0..size).filter(|&peer| node_of(peer) == node_of(rank)).collect();
    assert_eq!(world.split_by_node()?.all_gather(&rank)?, expected);

    let mut window = Window::<usize>::allocate(&world, 1, &Hints::default())?;
    window.fence(|epoch| epoch.put_value(rank, ((rank + 1) % size, 0)))?;
    assert_eq!(window.local()?, [(rank + size - 1) % size]);
    window.free()
}

/// More ranks than read each other's values from the launcher. They learn the rest over the network.
#[test]
fn a_large_job_under_every_launcher() -> farside::Result<()> {
    if World::has_launcher() {
        return nodes_are(|rank| rank / 5);
    }
    for launcher in ALL {
        let mut job = launcher.job_of(18, 5);
        ran_on_tcp(18, &job.env("FARSIDE_STATS", "1").args(this_test()).run().succeeds());
    }
    Ok(())
}

#[test]
fn a_bad_setting_in_a_large_job_reaches_all() {
    let script = r#"if [ $PMI_RANK = 17 ]; then export FARSIDE_PORT=first; fi; exec "$0""#;
    let outcome = Hydra.job_of(18, 5).args(["sh", "-c", script]).arg(ring()).run().exits_with(1);
    assert_eq!(outcome.stderr.matches("rank 17: FARSIDE_PORT=first").count(), 18, "{outcome}");
}

/// Four tasks with the variables of PALS, and a stand-in for Cray's PMI that is built with `options`.
fn under_pals(options: &str) -> Command {
    let script = format!(
        r#"folder=$(mktemp -d); trap 'rm -r "$folder"' EXIT
        cc -shared -fPIC {options} -o "$folder/libpmi.so.0" "$0"
        ln -s libpmi.so.0 "$folder/libpmi2.so.0"
        export LD_LIBRARY_PATH=$folder PALS_APINFO=$folder/apinfo PALS_LOCAL_SIZE=4
        touch "$PALS_APINFO"
        for rank in 0 1 2 3; do PALS_RANKID=$rank timeout {LIMIT_SECONDS} "$@" & tasks="$tasks $!"; done
        for task in $tasks; do wait $task || status=$?; done
        exit ${{status:-0}}"#
    );
    let mut job = isolated();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/cray_pmi.c");
    job.args(["sh", "-ec", &script, source]);
    job.envs([("FARSIDE_PROVIDER", "tcp"), ("FARSIDE_RANKS_PER_NODE", "2")]);
    job
}

#[test]
fn ring_on_a_stand_in_for_the_pmi_of_pals() {
    prints_the_ring(&mut under_pals(""));
}

/// Slurm and Flux have libraries of the same names, which would make each task a job of its own.
#[test]
fn another_pmi_library_under_pals_is_refused() {
    let cause = "run `module load cray-pmi` or add --pmi=pmix";
    every_rank_reports(cause, under_pals("-DPMI_Allgather=absent").arg(ring()));
}

/// Root can open the others' memory, but they cannot open root's.
#[test]
fn ranks_of_two_users_are_two_nodes() -> farside::Result<()> {
    if World::has_launcher() {
        if ["1", "3"].contains(&&*env::var("PMI_RANK").unwrap()) {
            const NOBODY: u32 = 65534;
            // SAFETY: none of these takes a pointer. The last leaves us as `exec` would have.
            let statuses = unsafe {
                [libc::setgid(NOBODY), libc::setuid(NOBODY), libc::prctl(libc::PR_SET_DUMPABLE, 1)]
            };
            assert_eq!(statuses, [0; 3]);
        }
        return nodes_are(|rank| rank % 2);
    }
    let mut job = isolated();
    job.args([FARSIDE, "run", "-n", "4"]).args(this_test()).env("FARSIDE_PROVIDER", "tcp");
    ran_on_tcp(4, &job.env("FARSIDE_STATS", "1").run().succeeds());
    Ok(())
}

/// The ranks share a PID namespace, but their `/proc` is that of the one around it.
#[test]
fn ranks_that_proc_does_not_show_are_nodes_of_one() -> farside::Result<()> {
    if World::has_launcher() {
        return nodes_are(|rank| rank);
    }
    let mut job = isolated();
    job.args("unshare --pid --fork --mount-proc unshare --pid --fork".split(' '));
    job.args([FARSIDE, "run", "-n", "3"]).args(this_test()).env("FARSIDE_PROVIDER", "tcp");
    ran_on_tcp(3, &job.env("FARSIDE_STATS", "1").run().succeeds());
    Ok(())
}

/// Each rank is a container with one end of a veth pair. No setting says so, or names the device.
#[test]
fn check_across_two_network_namespaces() {
    let script = r#"
        mount -t tmpfs tmpfs /run
        ip link add wire0 type veth peer name wire1
        for n in 0 1; do
            ip netns add node$n
            ip link set wire$n netns node$n
            ip -n node$n address add 192.0.2.$((n + 1))/24 dev wire$n
            ip -n node$n link set wire$n up
            ip -n node$n link set lo up
        done
        "$0" run -n 2 sh -c 'exec ip netns exec node$PMI_RANK "$@"' sh \
            unshare --pid --fork --kill-child --mount-proc "$0" check >&2
        ip netns exec node1 cat /sys/class/net/wire1/statistics/rx_bytes"#;
    let mut job = command("unshare");
    job.args(["--net", "--mount", "sh", "-ec", script, FARSIDE]);
    let outcome = job.envs([("FARSIDE_PROVIDER", "tcp"), ("FARSIDE_STATS", "1")]).run().succeeds();
    ran_on_tcp(2, &outcome);
    assert!(outcome.stdout.trim().parse::<u64>().unwrap() > 1 << 20, "{outcome}");
    outcome.says(" right, 0 wrong");
}

/// The devices are only entries of a made-up sysfs, so no library can use them.
#[test]
fn falling_back_to_tcp_beside_an_rdma_device_is_said_once() {
    if World::has_launcher() {
        return drop(World::init().unwrap());
    }
    let stderr = |hardware: &str, provider: &str, ranks_per_node: &str| {
        let script = format!(r#"mount -t tmpfs tmpfs /sys; cd /sys; {hardware}; exec "$@""#);
        let mut job = isolated();
        job.args(["unshare", "--mount", "sh", "-ec", &script, "sh", FARSIDE, "run", "-n", "2"]);
        job.envs([("FARSIDE_PROVIDER", provider), ("FARSIDE_RANKS_PER_NODE", ranks_per_node)]);
        job.args(this_test()).run().succeeds().stderr
    };
    let mellanox = "mkdir -p class/infiniband/mlx5_0";
    for (hardware, words) in [
        (mellanox, "mlx5_0: verbs cannot use it: "),
        ("mkdir -p class/infiniband/efa_0", "efa_0: efa cannot use it: "),
        ("mkdir -p class/cxi/cxi0", "cxi0: cxi cannot use it: "),
        ("mkdir -p bus/pci/devices/7; echo 0x020700 >bus/pci/devices/7/class", "load its driver"),
    ] {
        let said = stderr(hardware, "", "1");
        assert!(said.starts_with("farside: the job uses tcp") && said.contains(words), "{said}");
        assert_eq!(said.lines().count(), 1, "{said}");
    }
    let quiet = [stderr("true", "", "1"), stderr(mellanox, "tcp", "1"), stderr(mellanox, "", "2")];
    assert_eq!(quiet, [""; 3]);
}

#[test]
fn the_pmix_declarations_match_the_header() {
    let found = command("pkg-config").args(["--variable=includedir", "pmix"]).run().succeeds();
    let directory = found.stdout.trim();
    // Debian keeps the header off the compiler's path.
    if env::var("CPATH").as_deref() != Ok(directory) {
        command("env").args(this_test()).env("CPATH", directory).run().succeeds();
        return;
    }
    let mut layout = Layout::of_headers(&["pmix_common.h"]);
    check_struct!(layout, sys::pmix_proc_t, "pmix_proc_t": nspace, rank);
    check_struct!(layout, sys::pmix_byte_object_t, "pmix_byte_object_t": bytes, size);
    check_struct!(layout, sys::pmix_value_t, "pmix_value_t": type_, data);
    check_struct!(layout, sys::pmix_info_t, "pmix_info_t": key, flags, value);
    check_constants!(layout, sys: PMIX_SUCCESS, PMIX_OPERATION_SUCCEEDED, PMIX_RANK_WILDCARD);
    check_constants!(layout, sys: PMIX_GLOBAL, PMIX_BOOL, PMIX_UINT32, PMIX_BYTE_OBJECT);
    check_constants!(layout, sys: PMIX_STRING);
    layout.verify();
}
