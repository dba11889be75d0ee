//! Running a `#[test]` on several ranks, with plain `cargo test` or `cargo nextest`.
//!
//! ```standalone_crate
//! use farside::testing::Ranks;
//! use farside::{Hints, Window};
//!
//! // In a function with #[test]:
//! Ranks::new(3).run(|world| {
//!     let (rank, size) = (world.rank(), world.size());
//!     let mut window = Window::<usize>::allocate(world, 1, &Hints::default())?;
//!     window.fence(|epoch| epoch.put_value(rank, ((rank + 1) % size, 0)))?;
//!     assert_eq!(window.local()?, [(rank + size - 1) % size]);
//!     Ok(())
//! });
//! ```

mod launcher;
mod rank;
mod report;

use std::cell::Cell;
use std::env;
use std::error::Error;
use std::process::Command;
use std::time::Duration;

use crate::World;

/// Tells a process which of its test's jobs it belongs to, its rank, and the job's size.
const ROLE: &str = "TEST_RANK_OF_FARSIDE";
const RANKS_MAX: usize = 256;

thread_local! {
    /// How many jobs this thread's test has run.
    static JOBS: Cell<usize> = const { Cell::new(0) };
}

/// The ranks of a test's job: processes on this machine, which share memory unless told otherwise.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing starts before `run`"]
pub struct Ranks {
    count: usize,
    per_node: Option<usize>,
    timeout: Duration,
}

impl Ranks {
    /// So many ranks, from 1 to 256.
    pub fn new(count: usize) -> Self {
        Self { count, per_node: None, timeout: Duration::from_secs(60) }
    }

    /// Treats every so many ranks as a node of their own. The nodes use `tcp` on the
    /// loopback interface, unless `FARSIDE_PROVIDER` names another network.
    pub fn per_node(self, ranks: usize) -> Self {
        Self { per_node: Some(ranks), ..self }
    }

    /// How long the job may take, in place of 60 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs `body` on every rank, and prints their output as the test's own.
    ///
    /// Each rank is a new process that runs the calling test from its start. So call this on the
    /// test's own thread, and let what comes before it bear repeating. A test may run several jobs:
    /// in the ranks of a later one, the earlier calls return at once.
    ///
    /// # Panics
    /// If a rank panics, returns an error or dies, or the time is up. The message is that rank's,
    /// and no rank is left running.
    #[track_caller]
    pub fn run(self, body: impl FnOnce(&World) -> Result<(), Box<dyn Error>>) {
        let job = JOBS.replace(JOBS.get() + 1);
        if let Ok(role) = env::var(ROLE) {
            let numbers: Option<Vec<usize>> = role.split(' ').map(|it| it.parse().ok()).collect();
            match numbers.as_deref() {
                Some(&[ours, rank, size]) if ours == job => rank::play(rank, size, body),
                Some(&[ours, _, _]) if ours > job => return,
                _ => panic!("this process is a rank already; start no job inside a test's job"),
            }
        }
        let Self { count, per_node, timeout } = self;
        assert!((1..=RANKS_MAX).contains(&count), "cannot run {count} ranks; use 1 to {RANKS_MAX}");
        assert!(per_node != Some(0), "a node cannot have 0 ranks; give it at least 1");
        let command = |rank| {
            let mut command = this_test()?;
            command.env(ROLE, format!("{job} {rank} {count}"));
            self.place(&mut command);
            Ok(command)
        };
        if let Err(failure) = launcher::run(count, timeout, command) {
            panic!("{failure}");
        }
    }

    fn place(&self, command: &mut Command) {
        let Some(ranks) = self.per_node else { return };
        command.env("FARSIDE_RANKS_PER_NODE", ranks.to_string());
        if env::var("FARSIDE_PROVIDER").unwrap_or_default().trim().is_empty() {
            command.env("FARSIDE_PROVIDER", "tcp").env("FARSIDE_DEVICE", "lo");
        }
    }
}

/// Runs the calling test again, which the test harness has named its thread after.
fn this_test() -> std::io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    match std::thread::current().name() {
        // A doctest, or a test with no harness.
        Some("main") => command.args(env::args_os().skip(1)),
        Some(test) => {
            command.args([test, "--exact", "--include-ignored", "--nocapture", "--quiet"])
        }
        None => {
            return Err(std::io::Error::other(
                "this thread has no test; call it on the test's own",
            ));
        }
    };
    Ok(command)
}
