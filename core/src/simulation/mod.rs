//! Whole jobs in one thread: an engine for each rank, on a simulated network.

mod actors;
mod collectives;
mod heap;
mod late;
mod random;
mod scale;
mod trips;

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use farside_providers::sim::{self, Conditions, Network, Sim, Traffic};
use farside_providers::{Config, Endpoint};
use parking_lot::Mutex;

use crate::bootstrap::Bootstrap;
use crate::engine::Engine;
use crate::settings::Settings;
use crate::{Group, Provider, Result};

thread_local! {
    /// That of the job which this thread is running.
    static NETWORK: RefCell<Option<Network>> = const { RefCell::new(None) };
    /// What that job would leak if it were real.
    static REMAINS: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// Gives `remains` back unless this thread is running a job.
pub(crate) fn keep_until_the_end<T: Any>(remains: T) -> Option<T> {
    if !NETWORK.try_with(|network| network.borrow().is_some()).unwrap_or(false) {
        return Some(remains);
    }
    heap::uncounted(|| REMAINS.with_borrow_mut(|all| all.push(Box::new(remains))));
    None
}

/// The simulated time, if the caller is a simulated rank.
pub(crate) fn instant() -> Option<Instant> {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    sim::now().map(|elapsed| *START + elapsed)
}

/// Opens the simulated network in place of this provider, for a simulated rank.
pub(crate) struct StandIn(pub(crate) Provider);

impl StandIn {
    pub(crate) fn open_network(&self, config: &Config) -> Result<Endpoint> {
        NETWORK.with_borrow(|network| match network {
            Some(network) => Ok(Endpoint::Custom(Box::new(Sim::open(network, config.rank)))),
            None => self.0.open_network(config),
        })
    }
}

impl fmt::Display for StandIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Who has given what to one of the launcher's all-gathers.
type Gathering = Vec<(usize, Vec<u8>)>;

/// What the ranks share beside the network.
struct Job {
    network: Network,
    size: usize,
    gatherings: Mutex<Vec<Gathering>>,
    /// How often any rank has come to a meeting.
    arrivals: AtomicUsize,
}

struct Launcher {
    job: Arc<Job>,
    rank: usize,
    gatherings: AtomicUsize,
}

impl Bootstrap for Launcher {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.job.size
    }

    fn all_gather(&self, ours: &[u8]) -> Result<Vec<Vec<u8>>> {
        let number = self.gatherings.fetch_add(1, Ordering::Relaxed);
        let gatherings = &self.job.gatherings;
        heap::uncounted(|| {
            let mut gatherings = gatherings.lock();
            if gatherings.len() == number {
                gatherings.push(Vec::new());
            }
            gatherings[number].push((self.rank, ours.to_vec()));
        });
        while gatherings.lock()[number].len() < self.job.size {
            sim::pass_turn();
        }
        let mut everyones = vec![Vec::new(); self.job.size];
        for (rank, theirs) in &gatherings.lock()[number] {
            everyones[*rank].clone_from(theirs);
        }
        Ok(everyones)
    }
}

/// One rank of a simulated job.
struct Rank {
    world: Group,
    job: Arc<Job>,
}

impl Rank {
    fn traffic(&self) -> Traffic {
        self.job.network.traffic(self.world.rank())
    }

    /// What this rank gave to each of the launcher's all-gathers, in bytes.
    fn launcher_bytes(&self) -> Vec<usize> {
        let gatherings = self.job.gatherings.lock();
        let ours = gatherings.iter().flatten().filter(|(rank, _)| *rank == self.world.rank());
        ours.map(|(_, bytes)| bytes.len()).collect()
    }

    /// A barrier that sends nothing. It serves other ranks meanwhile.
    fn meet(&self) -> Result<()> {
        let Job { arrivals, size, .. } = &*self.job;
        let all = (arrivals.fetch_add(1, Ordering::Relaxed) + 1).next_multiple_of(*size);
        self.world.engine().wait(|| Ok((arrivals.load(Ordering::Relaxed) >= all).then_some(())))
    }
}

/// Runs a job with a node for each rank, and gives what `program` returns on each.
fn run<T>(size: usize, conditions: Conditions, program: impl Fn(&Rank) -> Result<T>) -> Vec<T> {
    let settings =
        Settings { ranks_per_node: NonZeroUsize::new(1), batches: true, ..Settings::default() };
    launch(size, conditions, settings, |rank| {
        let outcome = program(rank).and_then(|outcome| rank.meet().map(|()| outcome));
        outcome.unwrap_or_else(|error| panic!("rank {}: {error}", rank.world.rank()))
    })
}

/// Runs any job, and then releases its engines. A rank that has returned serves nobody.
fn launch<T>(
    size: usize,
    conditions: Conditions,
    settings: Settings,
    program: impl Fn(&Rank) -> T,
) -> Vec<T> {
    allow_all_descriptors();
    heap::start_counting(size);
    let network = Network::new(size, conditions);
    NETWORK.set(Some(network.clone()));
    let (gatherings, arrivals) = Default::default();
    let job = Arc::new(Job { network, size, gatherings, arrivals });
    // The stand-in replaces it. Any other, or none, could load a library.
    let settings = Settings { provider: Some(Provider::Shm), ..settings };
    // After a panic the network is not quiet, so nothing that it can reach may go.
    let _leak = scopeguard::guard_on_unwind((), |()| std::mem::forget(REMAINS.take()));
    let (engines, outcomes): (Vec<_>, _) = (job.network)
        .run(|rank| {
            let launcher = Launcher { job: job.clone(), rank, gatherings: 0.into() };
            let engine = Engine::start(Arc::new(launcher), &settings).expect("the engine starts");
            let world = Group::of_all(&engine).expect("the arena is empty");
            (engine, program(&Rank { world, job: job.clone() }))
        })
        .into_iter()
        .unzip();
    engines.into_iter().for_each(|engine| engine.stop());
    // Dropping some leaves others.
    while !REMAINS.take().is_empty() {}
    NETWORK.set(None);
    outcomes
}

/// Each rank holds a few.
fn allow_all_descriptors() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both pointers are to live limits.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
        limit.rlim_cur = limit.rlim_max;
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0);
    }
}
