//! Ranks that die, stop or are cut off, while the others wait in every way.
//!
//! `ci/test` runs this as root, with all tests at once since they mostly sleep.

mod support;

use std::io::{BufRead, BufReader};
use std::process::{Command, exit};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};
use std::{env, fs, ptr, thread};

use farside::raw::{Assert, Buffer, Element, Place, Shape, Window};
use farside::{ErrorKind, Hints, LockKind, Op, Provider, Result, World};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;
use support::{FARSIDE, Run, TIME_LIMIT, command, finish, is_rank};

/// Of so many, rank 0 has no keepalive connection to the victim.
const RANKS: usize = 6;
const VICTIM: usize = 3;
const BYTES: usize = 256 << 10;
/// The status with which a rank exits once it has reported its error.
const SURVIVED: i32 = 4;
const PROMISED_SECONDS: f64 = 5.0;
/// How long a slow death takes.
const DYING_SECONDS: f64 = 4.0;
const CUT_SECONDS: f64 = 4.0;
/// The launcher sees no rank end, so it ends none. And a dead one stays a zombie.
const UNSEEN: [&str; 4] = ["sh", "-c", r#""$@" & exec sleep 600"#, "sh"];

static SOURCE: [u8; BYTES] = [7; BYTES];

fn test_name() -> String {
    thread::current().name().expect("a test's thread has its name").to_owned()
}

/// Adds the command line that runs the calling test again, in which the victim meets `fate`.
fn with_this_test<'a>(job: &'a mut Command, fate: &str) -> &'a mut Command {
    job.arg(env::current_exe().unwrap()).args(["--exact", "--nocapture", &test_name()]);
    // Many jobs run at once.
    job.envs([("FATE", fate), ("FI_OFI_RXM_MSG_RX_SIZE", "128")])
}

/// With so long a timeout that only the death itself can give the victim away.
fn launcher(provider: &str, ranks: usize) -> Command {
    let mut job = support::farside(["run", "-n", &ranks.to_string()]);
    if provider != "shm" {
        job.args(["--provider", provider]).env("FARSIDE_RANKS_PER_NODE", "2");
    }
    job.env("FARSIDE_LINK_TIMEOUT", "1h");
    job
}

fn seconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

fn put(window: &Window, target: usize) -> Result<()> {
    // SAFETY: the source is static.
    unsafe { window.put(SOURCE.as_ptr(), BYTES, target, 0) }.and_then(|()| window.flush(target))
}

fn allocate(world: &World) -> Window {
    Window::allocate(world, BYTES, 1, &Hints::default()).unwrap()
}

struct Windows {
    locked: Window,
    fenced: Window,
    posted: Window,
    streamed: Window,
}

impl Windows {
    fn await_counter(&self) -> Result<()> {
        self.streamed.counter(0)?.wait(1).map(drop)
    }

    fn stream_to(&self, targets: &[usize]) -> Result<()> {
        targets.iter().cycle().try_for_each(|&target| {
            thread::sleep(Duration::from_millis(2));
            // Puts to mapped memory never wait, and so never learn of a death.
            if *World::init()?.provider() == Provider::Shm {
                self.streamed.counter(0)?.test(1)?;
            }
            put(&self.streamed, target)
        })
    }

    /// On one node it takes rank 0's element lock, or a slot of its mailbox if that is not mapped.
    fn accumulate(&self, origin: *const u8) -> Result<()> {
        let shape = Shape::contiguous(64);
        let (origin, place) = (Buffer::new(origin, shape), Place::new(0, 0, shape));
        // SAFETY: callers lend static memory, or mean to be killed.
        unsafe { self.streamed.accumulate(origin, place, Element::F64, Op::Sum) }?;
        self.streamed.flush(0)
    }
}

/// The life of a rank in a job that loses its victim. It prints when that was, and what it was told.
fn live() -> ! {
    let world = World::init().unwrap();
    let [locked, fenced, posted, mut streamed] = [(); 4].map(|()| allocate(&world));
    let fate = env::var("FATE").unwrap();
    if fate == "fault_in_push" || fate.starts_with("kill_slowly") {
        let memory = vec![0_u64; BYTES / 8].leak().as_mut_ptr().cast();
        // SAFETY: the memory is leaked.
        streamed = unsafe { Window::create(&world, memory, BYTES, 1, &Hints::default()) }.unwrap();
    }
    streamed.set_counters(1).unwrap();
    streamed.lock_all(Assert::NO_CHECK).unwrap();
    let windows = Windows { locked, fenced, posted, streamed };
    if world.rank() == VICTIM && fate != "return" {
        windows.locked.lock(LockKind::Exclusive, 4, Assert::NONE).unwrap();
    }
    let outcome = world.barrier().and_then(|()| match world.rank() {
        0 => windows.await_counter(),
        // A panic gives the lock up.
        1 => (windows.locked.lock(LockKind::Exclusive, 4, Assert::NONE))
            .and_then(|()| windows.await_counter()),
        // Only whoever waits for the victim itself sees it leave, which among nodes is its leader.
        2 if fate == "return" => windows.fenced.fence(Assert::NONE),
        2 => windows.posted.post(&[0], Assert::NONE).and_then(|()| windows.posted.wait()),
        VICTIM => meet(&fate, &windows),
        4 if fate.starts_with("fault") => loop {
            windows.accumulate(SOURCE.as_ptr())?;
            thread::sleep(Duration::from_millis(2));
        },
        4 => windows.fenced.fence(Assert::NONE),
        // Only an adapter's own operations show it a cut.
        _ if fate.starts_with("tc ")
            || fate.starts_with("kill_slowly")
            || fate == "kill_in_transfer" =>
        {
            windows.stream_to(&[4, VICTIM])
        }
        // To a rank that will shut its links in consequence.
        _ => windows.stream_to(&[2]),
    });
    let error = outcome.unwrap_err();
    let ErrorKind::PeerLost { rank } = error.kind() else { panic!("{error:?}") };
    println!("\nreport {} {rank} {} {error}", world.rank(), seconds());
    exit(SURVIVED)
}

fn meet(fate: &str, windows: &Windows) -> Result<()> {
    let announce = || println!("\nfate {}", seconds());
    let kill_soon = || {
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(200));
            announce();
            raise(Signal::SIGKILL)
        })
    };
    // By then the others wait, though nothing depends on that.
    thread::sleep(Duration::from_secs(1));
    setrlimit(Resource::RLIMIT_CORE, 0, 0).unwrap();
    match fate {
        "kill_in_fence" | "kill_in_transfer" => drop(kill_soon()),
        _ => announce(),
    }
    match fate {
        "kill_in_fence" => windows.fenced.fence(Assert::NONE)?,
        "kill_in_transfer" => windows.stream_to(&[0, 2])?,
        "kill" => raise(Signal::SIGKILL).unwrap(),
        // SAFETY: the child only sleeps.
        "kill_after_fork" => unsafe {
            if libc::fork() == 0 {
                libc::pause();
            }
            libc::raise(libc::SIGKILL);
        },
        "kill_slowly" | "kill_slowly_nearby" => die_slowly(),
        "exit" => exit(3),
        "exit_with_0" | "return" => exit(0),
        "panic" => panic!("as planned"),
        "fault_in_accumulate" => windows.accumulate(ptr::dangling())?,
        "fault_in_push" => {
            protect_mailboxes();
            loop {
                windows.accumulate(SOURCE.as_ptr())?;
            }
        }
        cut => _ = command("sh").args(["-ec", cut]).run().succeeds(),
    }
    windows.await_counter()
}

/// As a killed process with much memory does: that is out of reach, and the provider's sockets may
/// have closed, long before the kernel gets to its other descriptors.
fn die_slowly() {
    extern "C" fn end_this_thread(_: libc::c_int) {
        // SAFETY: the main thread only waits for the test's.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    }
    let pid = std::process::id();
    let killer = format!("(sleep {DYING_SECONDS}; kill -KILL {pid}) >&- 2>&- &");
    Command::new("sh").args(["-c", &killer]).status().unwrap();
    // SAFETY: no call takes a pointer but to the handler, and this process means to be killed.
    unsafe {
        libc::signal(libc::SIGUSR1, end_this_thread as *const () as _);
        libc::syscall(libc::SYS_tgkill, pid, pid, libc::SIGUSR1);
        while !fs::read_to_string("/proc/self/status").unwrap().contains("(zombie)") {
            thread::yield_now();
        }
        // Rust's sockets close on `exec`, and libfabric's do not.
        let is_providers = |&fd: &i32| {
            libc::fcntl(fd, libc::F_GETFD) == 0 && env::var("PMI_FD") != Ok(fd.to_string())
        };
        (3..256).filter(is_providers).for_each(|fd| _ = libc::shutdown(fd, libc::SHUT_RDWR));
    }
    raise(Signal::SIGSTOP).unwrap();
}

/// Leaves writable only each mailbox's first page, where a sender claims a slot before it fills it.
fn protect_mailboxes() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    for line in maps.lines().filter(|line| line.contains("farside-mailbox")) {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).unwrap());
        // SAFETY: this process means to be killed for it.
        unsafe { libc::mprotect((start + 4096) as _, end - start - 4096, libc::PROT_READ) };
    }
}

/// Asserts that each survivor named the victim, within `limit` seconds of its fate.
#[track_caller]
fn check_reports(output: &str, limit: f64) {
    let lines =
        |start: &'static str| output.lines().filter_map(move |line| line.strip_prefix(start));
    let fate: f64 = lines("fate ").next().expect(output).parse().unwrap();
    for survivor in (0..RANKS).filter(|&rank| rank != VICTIM) {
        let report = lines("report ").find_map(|line| line.strip_prefix(&format!("{survivor} ")));
        let [named, time, message] = report.expect(output).splitn(3, ' ').collect::<Vec<_>>()[..]
        else {
            panic!("{output}")
        };
        assert_eq!(named.parse(), Ok(VICTIM), "{output}");
        assert!(message.contains(&format!("rank {VICTIM}")), "{output}");
        assert!((0.0..limit).contains(&(time.parse::<f64>().unwrap() - fate)), "{output}");
    }
}

/// Runs a job of [`UNSEEN`] ranks until the survivors have reported, and then kills its launcher.
fn survivors_find_out(provider: &str, fate: &str) {
    let mut job = launcher(provider, RANKS);
    if fate.ends_with("nearby") {
        job.env("FARSIDE_RANKS_PER_NODE", "3");
    }
    let mut launcher = with_this_test(job.args(UNSEEN), fate).spawn().unwrap();
    let (sender, lines) = mpsc::channel();
    let stdout = BufReader::new(launcher.stdout.take().unwrap());
    thread::spawn(move || stdout.lines().for_each(|line| _ = sender.send(line.unwrap())));
    let mut output = format!("{provider}, {fate}\n");
    while output.matches("\nreport ").count() < RANKS - 1
        && let Ok(line) = lines.recv_timeout(TIME_LIMIT / 10)
    {
        output += &(line + "\n");
    }
    launcher.kill().unwrap();
    // Any process that remained would hold the output open.
    output += &finish(launcher, TIME_LIMIT).stderr;
    let dying = if fate.starts_with("kill_slowly") { DYING_SECONDS } else { 0.0 };
    check_reports(&output, dying + PROMISED_SECONDS);
    if fate.starts_with("kill") {
        let deaths = output.matches(&format!("rank {VICTIM} has died")).count();
        assert_eq!(deaths, RANKS - 1, "{output}");
    }
}

fn every_death_is_reported(provider: &str, further: &[&str]) {
    if is_rank() {
        live();
    }
    let usual = [
        "kill",
        "kill_in_fence",
        "kill_in_transfer",
        "kill_after_fork",
        "exit",
        "exit_with_0",
        "return",
        "panic",
    ];
    usual.iter().chain(further).for_each(|fate| survivors_find_out(provider, fate));
}

#[test]
fn deaths_on_shm() {
    every_death_is_reported("shm", &["fault_in_accumulate", "fault_in_push"]);
}

#[test]
fn deaths_on_tcp() {
    every_death_is_reported("tcp", &[]);
}

#[test]
fn deaths_on_libfabric() {
    every_death_is_reported("fabric:tcp", &[]);
}

#[test]
fn deaths_on_sockets() {
    every_death_is_reported("sockets", &[]);
}

fn a_slow_death_is_no_cut(provider: &str, fate: &str) {
    if is_rank() {
        live();
    }
    survivors_find_out(provider, fate);
}

#[test]
fn a_slow_death_on_the_only_node() {
    a_slow_death_is_no_cut("shm", "kill_slowly");
}

#[test]
fn a_slow_death_on_the_same_node() {
    a_slow_death_is_no_cut("tcp", "kill_slowly_nearby");
}

#[test]
fn a_slow_death_on_another_node() {
    a_slow_death_is_no_cut("sockets", "kill_slowly");
}

/// Both machines have a bridge with the same address, and a network that drops everything. The
/// provider is on one of those, and only the last interface leads to the other machine.
#[test]
fn a_death_is_seen_through_any_interface() {
    if is_rank() {
        let world = World::init().unwrap();
        if world.rank() == 1 {
            raise(Signal::SIGKILL).unwrap();
        }
        loop {
            world.progress().unwrap();
            thread::sleep(Duration::from_millis(10));
        }
    }
    let script = r#"mount -t tmpfs tmpfs /run
        for n in 0 1; do ip netns add node$n; done
        attach() { ip -n node$n address add $2 dev $1 $3; ip -n node$n link set $1 up; }
        for n in 0 1; do
            ip -n node$n link set lo up
            for name in bridge0 void0; do
                ip -n node$n link add $name type veth peer name to$name
                ip -n node$n link set to$name up
            done
            attach bridge0 172.17.0.1/16
            attach void0 198.51.100.$((n + 1))/24
        done
        ip -n node0 link add wire0 type veth peer name wire0 netns node1
        for n in 0 1; do attach wire0 $NETWORK$((n + 1))/$BITS $FLAGS; done
        for n in 0 1; do
            while ip -n node$n link show wire0 | grep -qv 'state UP\|link/'; do sleep 0.05; done
        done
        exec "$0" run -n 2 --provider tcp --ranks-per-node 1 \
            sh -c 'exec ip netns exec node$PMI_RANK "$@"' sh "$@""#;
    for (device, network, bits, flags) in
        [("bridge0", "192.0.2.", "24", ""), ("void0", "2001:db8::", "64", "nodad")]
    {
        let mut job = command("unshare");
        job.args(["--net", "--mount", "sh", "-ec", script, FARSIDE]);
        job.envs([("FARSIDE_DEVICE", device), ("NETWORK", network), ("BITS", bits)]);
        with_this_test(job.env("FLAGS", flags), "kill").run().says("rank 1 has died");
    }
}

#[test]
fn the_launcher_names_the_victim_and_lets_survivors_report() {
    if is_rank() {
        live();
    }
    // The victim is then the last to end.
    let slow = ["sh", "-c", r#""$@"; status=$?; [ $status = 3 ] && sleep 3; exit $status"#, "sh"];
    for (fate, wrapper, status, words) in [
        ("kill", &[][..], 137, "was killed by signal 9 (SIGKILL)"),
        ("exit", &slow, 3, "exited with status 3"),
    ] {
        let outcome = with_this_test(launcher("tcp", RANKS).args(wrapper), fate).run();
        check_reports(&outcome.stdout, PROMISED_SECONDS);
        assert_eq!(outcome.exits_with(status).stderr, format!("farside: rank {VICTIM} {words}\n"));
    }
}

/// The victim is alone at one end of a veth pair, and takes it down.
fn a_cut_is_reported(provider: &str) {
    if is_rank() {
        live();
    }
    let script = format!(
        r#"mount -t tmpfs tmpfs /run
        ip link add wire0 type veth peer name wire1
        for n in 0 1; do
            ip netns add node$n
            ip link set wire$n netns node$n
            ip -n node$n address add 192.0.2.$((n + 1))/24 dev wire$n
            ip -n node$n link set wire$n up
            ip -n node$n link set lo up
        done
        exec "$0" run -n {RANKS} --provider {provider} --ranks-per-node 1 \
            sh -c 'exec ip netns exec node$((PMI_RANK == {VICTIM})) "$@"' sh "$@""#
    );
    let mut job = command("unshare");
    job.args(["--net", "--mount", "sh", "-ec", &script, FARSIDE]);
    job.env("FARSIDE_LINK_TIMEOUT", format!("{CUT_SECONDS} s"));
    let outcome = with_this_test(&mut job, "ip link set wire1 down").run().exits_with(SURVIVED);
    check_reports(&outcome.to_string(), CUT_SECONDS + PROMISED_SECONDS);
    assert!(outcome.stdout.contains(&format!("report {VICTIM} ")), "{outcome}");
}

#[test]
fn a_cut_on_tcp() {
    a_cut_is_reported("tcp");
}

#[test]
fn a_cut_on_sockets() {
    a_cut_is_reported("sockets");
}

/// `softroce.rs` stops a rank.
#[test]
fn a_death_and_a_cut_on_verbs() {
    if is_rank() {
        live();
    }
    let scripts = concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/softroce");
    let script = format!(
        r#"export FARSIDE_PROVIDER=verbs FARSIDE_RANKS_PER_NODE=1
        FARSIDE_LINK_TIMEOUT=1h "$0" run -n {RANKS} "$@" || [ $? = 137 ]
        echo next job
        {scripts}/rxe-pair
        export FATE='tc qdisc add dev vb root netem loss 100%' FARSIDE_LINK_TIMEOUT={CUT_SECONDS}
        "$0" run -n {RANKS} sh -c 'FARSIDE_DEVICE=rxe$((1 + (PMI_RANK == {VICTIM}))) exec "$@"' \
            sh "$@" || [ $? = {SURVIVED} ]"#
    );
    let mut guest = command(format!("{scripts}/with-softroce"));
    // With two processors the link reorders packets.
    guest.args(["sh", "-ec", &script, FARSIDE]).env("SOFTROCE_CPUS", "1");
    let outcome = with_this_test(&mut guest, "kill").run_within(2 * TIME_LIMIT).succeeds();
    let (death, cut) = outcome.stdout.split_once("next job").unwrap();
    check_reports(death, PROMISED_SECONDS);
    // Well below the default timeout, though starting `tc` takes seconds there.
    check_reports(cut, 25.0);
}

/// Among eight ranks, those that are three apart have not connected. So one origin waits for a
/// connection, another fills its own, and the rest wait in a barrier.
fn a_stopped_rank_is_waited_for(provider: &str) {
    /// Beyond the 10 s that a connection may always take.
    const STOP: Duration = Duration::from_secs(14);
    if !is_rank() {
        let mut job = launcher(provider, 8);
        job.env("FARSIDE_LINK_TIMEOUT", "2s");
        let outcome = with_this_test(&mut job, "stop").run().succeeds();
        assert!(!outcome.stderr.contains("could not leave"), "{outcome}");
        return;
    }
    let world = World::init().unwrap();
    let window = allocate(&world);
    let victim = Pid::from_raw(world.all_gather(&std::process::id()).unwrap()[VICTIM] as i32);
    window.lock_all(Assert::NO_CHECK).unwrap();
    world.barrier().unwrap();
    let await_stop = || {
        while !fs::read_to_string(format!("/proc/{victim}/status")).unwrap().contains("(stopped)") {
            thread::sleep(Duration::from_millis(10));
        }
    };
    match world.rank() {
        VICTIM => {
            // Its signals of that barrier must leave first, or rank 1 could never resume it.
            for _ in 0..200 {
                window.sync().unwrap();
                thread::sleep(Duration::from_millis(10));
            }
            raise(Signal::SIGSTOP).unwrap();
        }
        0 | 4 => {
            await_stop();
            (0..64).try_for_each(|_| put(&window, VICTIM)).unwrap();
        }
        1 => {
            await_stop();
            thread::sleep(STOP);
            kill(victim, Signal::SIGCONT).unwrap();
        }
        _ => {}
    }
    window.unlock_all().unwrap();
    window.free().unwrap();
}

#[test]
fn a_stop_on_shm() {
    a_stopped_rank_is_waited_for("shm");
}

#[test]
fn a_stop_on_tcp() {
    a_stopped_rank_is_waited_for("tcp");
}

#[test]
fn a_stop_on_sockets() {
    a_stopped_rank_is_waited_for("sockets");
}
