//! Runs the built `farside` command under a time limit and captures what it prints.

#![allow(dead_code, reason = "each test binary uses its own part of this module")]

pub mod all_to_all;
pub mod counts;
pub mod openshmem;
pub mod races;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Once, mpsc};
use std::time::Duration;
use std::{env, thread};

use farside_libibverbs::Network;
use nix::sys::signal::{SigHandler, Signal, killpg, signal};
use nix::unistd::{Pid, setsid};

/// The path of the built command.
pub const FARSIDE: &str = env!("CARGO_BIN_EXE_farside");

/// Generous, because it is there to catch hangs on a busy machine, not to time anything.
pub const TIME_LIMIT: Duration = Duration::from_secs(300);

/// Defines the shell function `instructions TEST`, which prints what one iteration of a benchmark
/// of the command `$F` takes at the origin, its loop included. The count starts again with each
/// entry to the loop, which leaves out the warm-up and so the first touch of the target.
pub const COUNT_INSTRUCTIONS: &str = r#"
    instructions() {
        local profile=$(mktemp) loop=farside_bench::timing::repeat
        local origin='[ $PMI_RANK = 1 ] || set -- valgrind -q --tool=callgrind \
            --callgrind-out-file=$0 --toggle-collect='$loop' --zero-before='$loop' "$@"; exec "$@"'
        $F run -n 2 sh -c "$origin" $profile $F bench $1 -m 8:8 -x 100 -i 2000 >&2
        awk '/^totals/ { print int($2 / 2000) }' $profile
        rm $profile
    }
"#;

/// The `farside` command with these arguments, prepared by [`command`].
pub fn farside(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut farside = command(FARSIDE);
    farside.args(arguments);
    farside
}

/// Puts the libraries beside the command, which `cargo test` does not.
pub fn build_library() {
    static BUILT: Once = Once::new();
    BUILT.call_once(|| {
        let mut cargo = command(env!("CARGO"));
        // Naming a test selects the features that `cargo test` did, so nothing is built twice.
        cargo.args(["build", "--locked", "--workspace", "--lib", "--bins", "--test", "mpi"]);
        cargo.arg("--target-dir").arg(Path::new(FARSIDE).ancestors().nth(2).unwrap());
        cargo.args((!cfg!(debug_assertions)).then_some("--release"));
        cargo.run_within(Duration::from_secs(1200)).succeeds();
    });
}

/// Where `ci/common.sh` installs version 5 of `mpich` or `openmpi`.
pub fn newer_mpi(family: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|cache| !cache.is_empty());
    let cache = cache.map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    cache.join(format!("farside-peers/{family}5"))
}

/// What `farside report` prints of a folder, with single spaces. It must contain all of `texts`.
#[track_caller]
pub fn summary(folder: &Path, texts: &[&str]) -> String {
    let printed = farside([Path::new("report"), folder]).run().succeeds().stdout;
    let summary = printed.split(' ').filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" ");
    texts.iter().for_each(|text| assert!(summary.contains(text), "no {text:?} in\n{printed}"));
    summary
}

/// Whether this test process is a rank that [`this_test_on_ranks`] started.
pub fn is_rank() -> bool {
    env::var_os("PMI_RANK").is_some()
}

/// Runs the calling test again on each rank of a job, behind `wrapper` if that is not empty.
pub fn this_test_on_ranks(options: &str, wrapper: &[&str]) -> Command {
    let test = thread::current().name().expect("a test's thread has its name").to_owned();
    let mut job = farside(["run"]);
    job.args(options.split(' ')).args(wrapper).arg(env::current_exe().expect("a path"));
    job.args(["--exact", "--include-ignored", "--nocapture", &test]);
    job
}

/// The settings that connect the nodes of one job: the model of an adapter, or real `tcp` if
/// `TEST_NETWORK` is `tcp`.
pub fn network() -> Vec<(&'static str, OsString)> {
    if has_tcp() { vec![("FARSIDE_PROVIDER", "tcp".into())] } else { model("ports=a") }
}

pub fn has_tcp() -> bool {
    env::var_os("TEST_NETWORK").is_some_and(|network| network == "tcp")
}

/// The settings that put one job on the model of an adapter, which is given `settings`.
pub fn model(settings: &str) -> Vec<(&'static str, OsString)> {
    let network = Box::leak(Box::new(Network::new()));
    network.variables(settings).into_iter().chain([("FARSIDE_PROVIDER", "verbs".into())]).collect()
}

/// A command with its output captured, no input, and none of the caller's Farside settings.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = plain_command(program);
    // A group of its own lets a timeout end everything that it started.
    command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The `farside` command in a session of its own on a new terminal, and that terminal's keyboard
/// and screen.
pub fn farside_on_terminal() -> (Command, File) {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let end = || terminal.slave.try_clone().unwrap();
    let mut command = plain_command(FARSIDE);
    command.stdin(end()).stdout(end()).stderr(end()).env("TERM", "xterm");
    // SAFETY: these are system calls, which take no lock.
    unsafe {
        command.pre_exec(|| {
            setsid()?;
            Ok(nix::errno::Errno::result(libc::ioctl(0, libc::TIOCSCTTY, 0)).map(drop)?)
        })
    };
    (command, terminal.master.into())
}

fn plain_command(program: impl AsRef<OsStr>) -> Command {
    // A shell's background job, or one under `nohup`, would pass these on as ignored.
    static SIGNALS: Once = Once::new();
    SIGNALS.call_once(|| {
        for ignored in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
            // SAFETY: the default action runs no code of ours.
            unsafe { signal(ignored, SigHandler::SigDfl) }.unwrap();
        }
    });
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if ["FARSIDE_", "PMI_", "PMIX_", "SLURM_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a command from [`command`] or [`farside`] to its end.
pub trait Run {
    /// Panics if the command outlasts `limit`.
    fn run_within(&mut self, limit: Duration) -> Outcome;

    /// Panics if the command outlasts [`TIME_LIMIT`].
    #[track_caller]
    fn run(&mut self) -> Outcome {
        self.run_within(TIME_LIMIT)
    }
}

impl Run for Command {
    #[track_caller]
    fn run_within(&mut self, limit: Duration) -> Outcome {
        match self.spawn() {
            Ok(child) => finish(child, limit),
            Err(error) => panic!("cannot start {self:?}: {error}"),
        }
    }
}

/// Waits until the child has exited and all that it started have closed its output.
#[track_caller]
pub fn finish(child: Child, limit: Duration) -> Outcome {
    let group = Pid::from_raw(child.id() as i32);
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(child.wait_with_output().expect("the child can be awaited")));
    let in_time = receiver.recv_timeout(limit).ok();
    let timed_out = in_time.is_none();
    let output = in_time.unwrap_or_else(|| {
        killpg(group, Signal::SIGKILL).expect("the late command can be killed");
        receiver.recv_timeout(limit).expect("killing the late command closes its output")
    });
    let outcome = Outcome {
        status: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    };
    assert!(!timed_out, "still running after {limit:?}\n{outcome}");
    outcome
}

/// How a command ended. Displays in full, for assertions' messages.
pub struct Outcome {
    /// `None` if a signal killed the command itself.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits_with(0)
    }

    #[track_caller]
    pub fn exits_with(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self}");
        self
    }

    /// Asserts that stderr contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}\n{self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, stdout, stderr } = self;
        write!(formatter, "status: {status:?}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
