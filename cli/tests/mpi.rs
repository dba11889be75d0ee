//! MPI programs under `farside mpi`, on every host. They are in `mpi/tests/programs`.
//!
//! `ci/test` installs the hosts and runs this. The ignored tests also need `nwchem-openmpi`.

mod support;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{env, fs};

use Host::{Mpich4, Mpich5, Mpich5Abi, OpenMpi4, OpenMpi5};
use Network::{Shm, SoftRoce, Tcp};
use farside::World;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use support::counts::Profile;
use support::{FARSIDE, Outcome, Run, build_library, command, farside, newer_mpi};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../mpi/tests/programs");
const INCLUDE: &str = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/../mpi/include");
const WITH_SOFTROCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/softroce/with-softroce");
const LIMIT_SECONDS: u64 = 240;
const EVERY_KIND: [&str; 3] = ["puts", "gets", "atomics"];

/// A directory for what a test builds or writes.
fn scratch(name: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mpi").join(name);
    fs::create_dir_all(&directory).unwrap();
    directory
}

#[derive(Clone, Copy, Debug)]
enum Host {
    Mpich4,
    Mpich5,
    /// MPICH 5's library with the standard ABI of MPI 5.
    Mpich5Abi,
    OpenMpi4,
    OpenMpi5,
}

impl Host {
    fn family(self) -> &'static str {
        match self {
            Mpich4 | Mpich5 | Mpich5Abi => "mpich",
            OpenMpi4 | OpenMpi5 => "openmpi",
        }
    }

    /// Where `ci/common.sh` installs a host that is not Debian's.
    fn prefix(self) -> Option<PathBuf> {
        (!matches!(self, Mpich4 | OpenMpi4)).then(|| newer_mpi(self.family()))
    }

    fn tool(self, name: &str) -> PathBuf {
        let path = match self.prefix() {
            Some(prefix) => prefix.join("bin").join(name),
            None => format!("/usr/bin/{name}.{}", self.family()).into(),
        };
        assert!(path.exists(), "{} is missing; ci/test installs the hosts", path.display());
        path
    }

    fn compile(self, compiler: &str, name: &str, arguments: &[impl AsRef<OsStr>]) -> PathBuf {
        // Fortran leaves its modules in the working directory.
        let directory = scratch(&format!("{self:?}-{name}"));
        let mut compile = command(self.tool(compiler));
        compile.current_dir(&directory).args(arguments).args(["-g", "-o", name]);
        compile.args(self.prefix().map(|prefix| format!("-Wl,-rpath,{}/lib", prefix.display())));
        // conda-forge's wrappers would ask for its own compilers.
        compile.envs([("MPICH_CC", "gcc"), ("OMPI_CC", "gcc")]);
        compile.envs([("MPICH_FC", "gfortran"), ("OMPI_FC", "gfortran")]).run().succeeds();
        directory.join(name)
    }

    /// The program that holds all the C cases.
    fn cases(self) -> &'static Path {
        static BUILT: [OnceLock<PathBuf>; 5] = [const { OnceLock::new() }; 5];
        BUILT[self as usize].get_or_init(|| {
            let files = fs::read_dir(format!("{PROGRAMS}/c")).unwrap();
            let mut arguments: Vec<_> = files.map(|file| file.unwrap().path()).collect();
            arguments.retain(|file| file.extension() == Some("c".as_ref()));
            arguments.sort();
            // gcc takes MPICH's MPI_STATUSES_IGNORE for an array that is too short.
            let options = ["-pthread", "-Wall", "-Wextra", "-Werror", "-Wno-stringop-overflow"];
            arguments.extend(options.map(PathBuf::from));
            arguments.push(INCLUDE.into());
            self.compile(self.c_compiler(), "cases", &arguments)
        })
    }

    fn c_compiler(self) -> &'static str {
        if matches!(self, Mpich5Abi) { "mpicc_abi" } else { "mpicc" }
    }

    /// Keeps the host's own traffic to shared memory and loopback.
    fn launcher_options(self) -> &'static str {
        match self {
            Mpich4 | Mpich5 | Mpich5Abi => {
                "-launcher fork -iface lo -genv MPIR_CVAR_CH4_NETMOD ucx -genv UCX_TLS self,sm"
            }
            OpenMpi4 | OpenMpi5 => {
                "--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo \
                --mca pml ob1 --mca btl self,vader --mca osc ^ucx"
            }
        }
    }

    fn job(self, ranks: usize, network: Network) -> Job {
        Job { host: self, ranks, network, spawns: false }
    }
}

#[derive(Clone, Copy, Debug)]
enum Network {
    Shm,
    Tcp { ranks_per_node: usize },
    SoftRoce,
}

const TCP: Network = Tcp { ranks_per_node: 1 };

impl Network {
    fn provider(self) -> &'static str {
        match self {
            Shm => "shm",
            Tcp { .. } => "tcp",
            SoftRoce => "verbs",
        }
    }

    /// Runs the arguments that are added to it where no other machine can be reached.
    fn enclosure(self) -> Command {
        let mut enclosure =
            command(if matches!(self, SoftRoce) { WITH_SOFTROCE } else { "unshare" });
        if !matches!(self, SoftRoce) {
            enclosure.args(["--map-root-user", "--net", "sh", "-ec"]);
            enclosure.args([r#"ulimit -c 0; ip link set lo up; exec "$@""#, "sh"]);
        }
        let ranks_per_node = match self {
            Shm => return enclosure,
            Tcp { ranks_per_node } => ranks_per_node,
            SoftRoce => 1,
        };
        enclosure.env("FARSIDE_PROVIDER", self.provider());
        enclosure.env("FARSIDE_RANKS_PER_NODE", ranks_per_node.to_string());
        enclosure
    }
}

#[derive(Clone, Copy, Debug)]
struct Job {
    host: Host,
    ranks: usize,
    network: Network,
    spawns: bool,
}

impl Job {
    #[track_caller]
    fn launch(self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Outcome {
        self.launch_under(&[FARSIDE, "mpi"], program, arguments)
    }

    /// One job at a time, since ranks spin while they wait.
    #[track_caller]
    fn launch_under(
        self,
        wrapper: &[&str],
        program: impl AsRef<OsStr>,
        arguments: &[&str],
    ) -> Outcome {
        static CORES: Mutex<()> = Mutex::new(());
        build_library();
        let mut job = self.network.enclosure();
        // Ranks leave the launcher's process group, so it must be asked to end them.
        job.args(["timeout", "-k", "5", &LIMIT_SECONDS.to_string()]).arg(self.host.tool("mpiexec"));
        // Open MPI's shared memory does not reach another job.
        let transports =
            if self.spawns { "vader,tcp --mca btl_tcp_if_include lo" } else { "vader" };
        job.args(self.host.launcher_options().replace("vader", transports).split(' '))
            .args(["-n", &self.ranks.to_string()]);
        job.args(wrapper).arg(program).args(arguments).env("FARSIDE_STATS", "1");

        let _turn = CORES.lock();
        println!("{self:?} {arguments:?}");
        let directory = scratch("job");
        let outcome =
            job.current_dir(&directory).run_within(Duration::from_secs(LIMIT_SECONDS + 300));
        fs::remove_dir_all(directory).unwrap();
        outcome
    }

    /// The host alone would give most right answers too, so this asks who did the work.
    #[track_caller]
    fn farside_did(self, kinds: &[&str], outcome: &Outcome) {
        let counts_of = |rank| {
            let start = format!("farside: rank {rank} provider {} ", self.network.provider());
            let line = outcome.stderr.lines().find_map(|line| line.strip_prefix(&start));
            line.unwrap_or_else(|| panic!("no line starts with {start:?}\n{outcome}"))
        };
        let words: Vec<_> = (0..self.ranks).flat_map(|rank| counts_of(rank).split(' ')).collect();
        for kind in kinds {
            let counted = words.windows(2).any(|pair| pair[0] == *kind && pair[1] != "0");
            assert!(counted, "Farside did no {kind}\n{outcome}");
        }
    }

    #[track_caller]
    fn is_right(self, program: impl AsRef<OsStr>, arguments: &[&str], kinds: &[&str]) {
        let outcome = self.launch(program, arguments).succeeds();
        assert!(outcome.stdout.contains("all right\n"), "{outcome}");
        self.farside_did(kinds, &outcome);
    }

    /// `selection` is a thread level and then filters, as `c/main.c` describes.
    #[track_caller]
    fn passes(self, selection: &str) {
        let arguments: Vec<_> = selection.split_whitespace().collect();
        self.is_right(self.host.cases(), &arguments, &EVERY_KIND);
    }
}

/// What any two ranks can do in good time, at any thread level.
const USUAL: &str = "all -crowd/ -fatal/ -limits/ -threads/";

fn serves_c(host: Host) {
    let job = host.job(2, Shm);
    job.passes(&format!("plain {USUAL}"));
    job.passes("multiple threads/ requests/ progress/");

    let outcome = job.launch(host.cases(), &["plain", "fatal/"]);
    let is_complaint = |line: &str| line.starts_with("farside: ") && !line.contains(" provider ");
    assert!(outcome.stderr.lines().any(is_complaint), "{outcome}");
    // 124 is the time limit's.
    assert!(!matches!(outcome.status, Some(0 | 124)), "{outcome}");
}

#[test]
fn c_on_mpich_4() {
    serves_c(Mpich4);
}

#[test]
fn c_on_mpich_5() {
    serves_c(Mpich5);
}

#[test]
fn c_on_the_standard_abi() {
    serves_c(Mpich5Abi);
}

#[test]
fn c_on_open_mpi_4() {
    serves_c(OpenMpi4);
}

#[test]
fn c_on_open_mpi_5() {
    serves_c(OpenMpi5);
}

/// Not position-independent, which is where weak symbols would fail.
#[test]
fn the_header_needs_no_library_and_says_when_farside_is_missing() {
    let source = format!("{PROGRAMS}/header.c");
    let options = "-std=c99 -pedantic -Wall -Wextra -Werror -O2 -fno-pie -no-pie";
    let arguments: Vec<_> = options.split(' ').chain([INCLUDE, &source]).collect();
    for host in [Mpich4, Mpich5, Mpich5Abi, OpenMpi4, OpenMpi5] {
        let (job, program) =
            (host.job(1, Shm), host.compile(host.c_compiler(), "include", &arguments));
        job.is_right(&program, &[], &["puts"]);
        let outcome = job.launch_under(&[], &program, &[]).succeeds();
        let outcome = outcome.says("MPIX_Win_set_num_notify needs Farside; start each rank with");
        assert!(outcome.stdout.contains("has notify: 0\nunsupported\n"), "{outcome}");
    }
}

#[test]
fn every_fast_path_is_within_its_limit_of_instructions() {
    for host in [Mpich4, Mpich5, Mpich5Abi, OpenMpi5] {
        let source = format!("{PROGRAMS}/counted.c");
        let program = host.compile(host.c_compiler(), "counted", &[&source, "-O2"]);
        let (job, profile) = (host.job(1, Shm), Profile::new(&format!("{host:?}")));
        let wrapper = [&[FARSIDE, "mpi", "env", "PMI_RANK=0"], &profile.wrapper()[..]].concat();
        job.farside_did(&EVERY_KIND, &job.launch_under(&wrapper, program, &[]).succeeds());
        profile.is_within(&[
            ("put", 65),
            ("get", 65),
            ("three_puts", 3 * 65),
            ("put_block", 130),
            ("flush", 42),
            ("flush_local", 42),
            ("flush_all", 55),
            ("fetch_add", 100),
            ("swap", 175),
            ("compare_swap", 100),
            ("accumulate", 100),
            ("accumulate_max", 180),
            ("lock_epoch", 270),
            ("start_epoch", 1400),
            ("fence_epoch", 670),
        ]);
    }
}

#[test]
fn c_over_tcp() {
    Mpich5.job(2, TCP).passes("multiple all -crowd/ -fatal/ -limits/windows");
    OpenMpi4.job(3, TCP).passes(&format!("funneled {USUAL}"));
}

/// Open MPI hosts the jobs with more ranks than cores, because its waits yield.
#[test]
fn c_with_two_ranks_a_node() {
    OpenMpi5.job(4, Tcp { ranks_per_node: 2 }).passes("serialized all -fatal/ -limits/ -threads/");
}

#[test]
fn c_with_four_ranks_in_other_placements() {
    for network in [Shm, TCP, Tcp { ranks_per_node: 3 }] {
        OpenMpi4.job(4, network).passes("single crowd/ teams/ memory/");
    }
}

#[test]
fn c_beyond_the_limits() {
    for host in [Mpich5, OpenMpi4] {
        let job = host.job(2, Shm);
        job.is_right(host.cases(), &["plain", "limits/"], &["puts"]);
    }
}

#[test]
fn c_on_softroce() {
    Mpich4.job(2, SoftRoce).passes(
        "plain epochs/ transfers/ constructors/irregular requests/all atomics/compare progress/ \
        notify/each notify/thresholds",
    );
}

/// The program of that name, compiled once for each host.
fn program(host: Host, name: &'static str, build: impl FnOnce(&str) -> PathBuf) -> PathBuf {
    static BUILT: Mutex<BTreeMap<(usize, &str), PathBuf>> = Mutex::new(BTreeMap::new());
    let source = format!("{PROGRAMS}/{name}.c");
    BUILT.lock().unwrap().entry((host as usize, name)).or_insert_with(|| build(&source)).clone()
}

fn hosts(host: Host) -> PathBuf {
    program(host, "hosts", |source| host.compile(host.c_compiler(), "hosts", &[source, INCLUDE]))
}

#[test]
fn windows_of_sessions_are_the_hosts() {
    for host in [Mpich5, OpenMpi5] {
        host.job(2, Shm).is_right(hosts(host), &["sessions"], &EVERY_KIND);
    }
}

#[test]
fn windows_with_spawned_and_connected_ranks_are_the_hosts() {
    for host in [Mpich5, OpenMpi5] {
        let job = Job { spawns: true, ..host.job(1, Shm) };
        job.is_right(hosts(host), &["spawned", FARSIDE], &["gets"]);
    }
}

#[test]
fn a_shared_window_across_farsides_nodes_is_the_hosts() {
    for host in [Mpich5, Mpich5Abi, OpenMpi5] {
        host.job(2, TCP).is_right(hosts(host), &["shared"], &EVERY_KIND);
    }
    // As rootless containers have it. Open MPI must be told that it cannot copy between them.
    let apart = "env OMPI_MCA_smsc=^cma FARSIDE_RANKS_PER_NODE=2 unshare --map-root-user";
    let wrapper: Vec<_> = apart.split(' ').chain([FARSIDE, "mpi"]).collect();
    let job = OpenMpi5.job(2, TCP);
    job.farside_did(
        &EVERY_KIND,
        &job.launch_under(&wrapper, hosts(OpenMpi5), &["shared"]).succeeds(),
    );
}

fn endings(host: Host) -> PathBuf {
    program(host, "endings", |source| {
        let library = host.compile("mpicc", "library", &[source, "-DLIBRARY", "-shared", "-fPIC"]);
        host.compile("mpicc", "endings", &[source.as_ref(), library.as_path()])
    })
}

#[test]
fn exit_handlers_and_destructors_may_use_windows() {
    for (host, network) in [(Mpich5, TCP), (OpenMpi5, Shm)] {
        host.job(2, network).is_right(endings(host), &["late"], &["puts", "atomics"]);
    }
}

#[test]
fn on_mpich_the_worlds_attributes_may_use_windows_as_they_are_deleted() {
    for host in [Mpich4, Mpich5] {
        host.job(2, Shm).is_right(endings(host), &["attribute"], &["puts", "atomics"]);
    }
}

/// Open MPI's launcher passes on the first rank's status, where MPICH's mixes in those that it kills.
#[test]
fn an_exit_without_finalising_keeps_its_status() {
    for (ending, network) in [("unfinished", TCP), ("interrupted", TCP), ("interrupted", Shm)] {
        OpenMpi5.job(2, network).launch(endings(OpenMpi5), &[ending]).exits_with(7);
    }
}

/// Open MPI would allow every process to copy, and MPICH none.
#[test]
fn farside_names_a_tracer_only_where_its_copies_are_refused() {
    let source = format!("{PROGRAMS}/yama.c");
    let yama = Mpich5.compile("mpicc", "yama", &[&source, "-shared", "-fPIC"]);
    let preload = format!("LD_PRELOAD={}", yama.display());
    for (setting, calls) in [("ALLOWS_ALL=1", 0), ("ALLOWS_NONE=1", 2)] {
        let wrapper =
            ["env", &preload, setting, "UCX_TLS=self,posix", "FARSIDE_LOG=debug", FARSIDE, "mpi"];
        let outcome =
            Mpich5.job(2, Shm).launch_under(&wrapper, endings(Mpich5), &["late"]).succeeds();
        assert_eq!(outcome.stdout.matches("names a tracer").count(), calls, "{outcome}");
        assert!(!outcome.stderr.contains("the kernel forbids"), "{outcome}");
    }
}

/// On a rank: starts and ends Farside and an MPI library, in the order of `steps`.
fn take_steps(steps: &str) {
    type Call = unsafe extern "C" fn(usize, usize) -> i32;
    let path = env::var("MPI_LIBRARY").unwrap();
    // SAFETY: MPI's initialisers ask nothing of the caller.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) }.unwrap();
    for step in steps.split(',') {
        match step {
            "join" => World::init().unwrap().barrier().unwrap(),
            "leave" => World::init().unwrap().leave().unwrap(),
            // SAFETY: `MPI_Init` takes two null pointers, and `MPI_Finalize` nothing.
            call => assert_eq!(unsafe { library.get::<Call>(call.as_bytes()).unwrap()(0, 0) }, 0),
        }
    }
    library.into_raw();
}

#[test]
fn a_program_may_share_its_launcher_with_an_mpi_library() {
    if let Ok(steps) = env::var("STEPS") {
        return take_steps(&steps);
    }
    let test = ["--exact", "--nocapture", "a_program_may_share_its_launcher_with_an_mpi_library"];
    for (host, network, library) in [
        (Mpich4, Shm, "libmpich.so.12".into()),
        (Mpich5, TCP, newer_mpi("mpich").join("lib/libmpi.so")),
        (OpenMpi5, Shm, newer_mpi("openmpi").join("lib/libmpi.so")),
    ] {
        for steps in [
            "join,MPI_Init,MPI_Finalize",
            "MPI_Init,join,MPI_Finalize",
            "MPI_Init,join,leave,MPI_Finalize",
        ] {
            let settings = [format!("STEPS={steps}"), format!("MPI_LIBRARY={}", library.display())];
            let (job, wrapper) = (host.job(2, network), ["env", &settings[0], &settings[1]]);
            let outcome = job.launch_under(&wrapper, env::current_exe().unwrap(), &test).succeeds();
            job.farside_did(&[], &outcome);
        }
    }
}

fn serves_fortran(host: Host, name: &str, source: &str, options: &[&str]) {
    let source = format!("{PROGRAMS}/{source}");
    let program = host.compile("mpifort", name, &[&[source.as_str()], options].concat());
    host.job(2, Shm).is_right(program, &[], &EVERY_KIND);
}

/// MPICH 5's modules need a newer gfortran than Debian's.
const WITH_MODULES: [Host; 3] = [Mpich4, OpenMpi4, OpenMpi5];

#[test]
fn fortran_with_mpif_h() {
    for host in [Mpich4, Mpich5, OpenMpi4, OpenMpi5] {
        serves_fortran(host, "header", "classic.F90", &[]);
    }
}

#[test]
fn fortran_on_a_window_of_the_hosts() {
    for host in [Mpich5, OpenMpi5] {
        let program = host.compile("mpifort", "shared", &[format!("{PROGRAMS}/shared.f90")]);
        host.job(2, TCP).is_right(program, &[], &[]);
    }
}

#[test]
fn fortran_with_the_mpi_module() {
    for host in WITH_MODULES {
        serves_fortran(host, "module", "classic.F90", &["-DUSE_MODULE"]);
    }
}

#[test]
fn fortran_with_the_mpi_f08_module() {
    for host in WITH_MODULES {
        serves_fortran(host, "f08", "modern.f90", &[]);
    }
}

#[test]
fn coarrays() {
    for host in [Mpich4, OpenMpi4] {
        let library = format!("-lcaf_{}", host.family());
        serves_fortran(host, "coarrays", "coarrays.f90", &["-fcoarray=lib", &library]);
    }
}

#[test]
fn mpi4py() {
    let script = format!("{PROGRAMS}/windows.py");
    for network in [Shm, TCP] {
        // With `-m mpi4py` an exception ends the job, where it would leave the other rank waiting.
        let arguments = ["-m", "mpi4py", &script];
        OpenMpi4.job(2, network).is_right("/usr/bin/python3", &arguments, &EVERY_KIND);
    }
}

fn nwchem_finds_the_energy_of_water(host: Host, network: Network) {
    let job = host.job(2, network);
    let outcome = job.launch(host.tool("nwchem"), &[&format!("{PROGRAMS}/water.nw")]).succeeds();
    let line = outcome.stdout.lines().find_map(|line| line.split_once("Total DFT energy ="));
    let energy: f64 = line.unwrap_or_else(|| panic!("{outcome}")).1.trim().parse().unwrap();
    assert!((energy - -76.408_731_344).abs() < 1e-6, "the energy is {energy}");
    job.farside_did(&["atomics"], &outcome);
}

/// On this host alone the job aborts.
#[test]
fn nwchem_on_mpich() {
    nwchem_finds_the_energy_of_water(Mpich4, Shm);
}

#[test]
#[ignore = "one run of NWChem is enough for every change"]
fn nwchem_in_the_other_three_ways() {
    for (host, network) in [(Mpich4, TCP), (OpenMpi4, Shm), (OpenMpi4, TCP)] {
        nwchem_finds_the_energy_of_water(host, network);
    }
}

#[test]
fn a_program_without_mpi_is_left_alone() {
    build_library();
    let script = r#"grep -q libfarside_mpi /proc/$$/maps && ls /proc/$$/task | wc -l; exit $0"#;
    let mut shell = farside(["mpi", "sh", "-c", script, "7"]);
    let outcome = shell.env("FARSIDE_STATS", "1").run().exits_with(7);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("1\n", ""), "{outcome}");
}

#[test]
fn an_unknown_host_is_refused() {
    build_library();
    let directory = scratch("stranger");
    for options in
        ["-DLIBRARY -shared -fPIC -o libmpi.so", "-L. -lmpi -Wl,-rpath,$ORIGIN -o program"]
    {
        let mut gcc = command("gcc");
        gcc.current_dir(&directory).arg(format!("{PROGRAMS}/stranger.c"));
        gcc.args(options.split(' ')).run().succeeds();
    }
    let program = directory.join("program");
    command(&program).run().succeeds();

    let outcome = farside(["mpi"]).arg(program).run().says("farside: ").says("Stranger MPI 1.0");
    assert!(outcome.status != Some(0) && outcome.stdout.is_empty(), "{outcome}");
}

#[test]
fn a_program_that_cannot_be_taken_over_is_refused() {
    let directory = scratch("self-contained");
    let source = "int PMPI_Init(void) { return 0; } int main(void) { return PMPI_Init(); }";
    fs::write(directory.join("program.c"), source).unwrap();
    command("gcc").current_dir(&directory).args(["program.c", "-o", "program"]).run().succeeds();
    let run = |name| farside(["mpi"]).arg(directory.join(name)).run().exits_with(1);
    run("program").says("link it to MPI dynamically");
    run("missing").says("cannot find a program");
}
