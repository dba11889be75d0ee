//! Whole jobs in one thread: an engine and a node for each rank, on a simulated network.

mod collectives;
mod heap;
mod late;
mod scale;
mod schedules;
mod trips;

use std::cell::RefCell;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use farside_providers::Config;
use farside_providers::sim::{self, Conditions, Endpoint, Network, Sim, Traffic};
use parking_lot::Mutex;

use crate::bootstrap::Bootstrap;
use crate::engine::Engine;
use crate::settings::Settings;
use crate::{Group, Provider, Result};

thread_local! {
    /// That of the job which this thread is running.
    static NETWORK: RefCell<Option<Network>> = const { RefCell::new(None) };
}

/// Opens the simulated network in place of this provider, for a simulated rank.
pub(crate) struct StandIn(pub(crate) Provider);

impl StandIn {
    pub(crate) fn open_network(&self, config: &Config) -> Result<Endpoint> {
        NETWORK.with_borrow(|network| match network {
            Some(network) => Ok(Endpoint::Sim(Sim::open(network, config.rank))),
            None => self.0.open_network(config).map(Into::into),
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

/// Starts a job, and gives what `program` returns on each rank. The engines are never released.
fn run<T>(size: usize, conditions: Conditions, program: impl Fn(&Rank) -> Result<T>) -> Vec<T> {
    allow_all_descriptors();
    heap::start_counting(size);
    let network = Network::new(size, conditions);
    NETWORK.set(Some(network.clone()));
    let (gatherings, arrivals) = Default::default();
    let job = Arc::new(Job { network, size, gatherings, arrivals });
    let settings = Settings {
        // The stand-in replaces it. Any other, or none, could load a library.
        provider: Some(Provider::Shm),
        ranks_per_node: NonZeroUsize::new(1),
        batches: true,
        ..Settings::default()
    };
    let live = |rank| {
        let launcher = Launcher { job: job.clone(), rank, gatherings: 0.into() };
        let engine = Engine::start(Arc::new(launcher), &settings)?;
        let rank = Rank { world: Group::of_all(&engine)?, job: job.clone() };
        let outcome = program(&rank)?;
        rank.meet().map(|()| outcome)
    };
    job.network.run(|rank| live(rank).unwrap_or_else(|error| panic!("rank {rank}: {error}")))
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
