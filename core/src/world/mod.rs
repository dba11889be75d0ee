//! The job's ranks, and how a process joins them.

mod assemble;
mod exit;
mod log;

use std::ops::Deref;
use std::sync::Arc;

use self::exit::{MEMBERSHIP, Membership};
use crate::clock::Clock;
use crate::error::error;
use crate::job::Job;
use crate::job::bootstrap::{Bootstrap, launcher, make_way_for_open_mpi};
use crate::job::provider::Custom;
use crate::job::settings::Settings;
use crate::transport::{self, Config, Transport};
use crate::{Error, Group, Provider, Result};

/// The [`Group`] of all ranks in the job.
///
/// A program need not call anything to leave it. A process that exits with status 0 first waits for
/// every other rank to do so, and its windows stay reachable until then. One that exits with any
/// other status, or that others still wait for, gives them [`PeerLost`](crate::ErrorKind::PeerLost).
/// It ends the job, through the launcher if they have not followed within 2 s.
#[derive(Clone, Debug)]
pub struct World(pub(crate) Group);

impl World {
    /// Joins the job that the launcher started, by PMI-1 or PMIx. Without a launcher, this process
    /// is a world of one. Later calls give the same world.
    ///
    /// Collective, the first time. If a rank cannot use its settings or the provider, all get its
    /// error.
    pub fn init() -> Result<Self> {
        Self::join_launched(None)
    }

    /// Like [`init`](Self::init), with a [transport](crate::transport) of the program's as the network
    /// between nodes. `open` is called if there are several, and `name` stands for it in messages.
    ///
    /// It fails if this process has joined a job already.
    pub fn init_with_transport<T: Transport + 'static>(
        name: &str,
        open: impl FnOnce(&Config) -> transport::Result<T>,
    ) -> Result<Self> {
        Self::join_launched(Some(Custom::new(name, open)))
    }

    fn join_launched(custom: Option<Custom<'_>>) -> Result<Self> {
        let mut membership = MEMBERSHIP.lock();
        if membership.is_some() && custom.is_some() {
            return Err(has_joined());
        }
        let join = || {
            let launcher = launcher::connect();
            let world = launcher.clone().and_then(|launcher| Self::join(launcher, custom));
            make_way_for_open_mpi();
            Membership::new(world, launcher.ok())
        };
        membership.get_or_insert_with(join).world.clone()
    }

    /// Whether a launcher started this process, even one that [`init`](Self::init) would refuse.
    pub fn has_launcher() -> bool {
        launcher::is_present()
    }

    /// Like [`init`](Self::init), for a runtime that has started its ranks and can exchange bytes
    /// between them. It must call [`leave`](Self::leave) while it still can, and
    /// end the job itself if a rank fails. [`Bootstrap`] has an example.
    ///
    /// # Safety
    /// The all-gather must deliver what the ranks gave, which includes addresses.
    pub unsafe fn init_with(bootstrap: impl Bootstrap + 'static) -> Result<Self> {
        let mut membership = MEMBERSHIP.lock();
        if membership.is_some() {
            return Err(has_joined());
        }
        membership
            .insert(Membership::new(Self::join(Arc::new(bootstrap), None), None))
            .world
            .clone()
    }

    fn join(bootstrap: Arc<dyn Bootstrap>, custom: Option<Custom<'_>>) -> Result<Self> {
        let mut settings =
            Settings::from_environment().map_err(|error| Job::refuse(&*bootstrap, error))?;
        if let Some(filter) = settings.log.take() {
            log::to_stderr(filter);
        }
        Group::of_all(&Job::start(bootstrap, &settings, Clock::real(), custom)?).map(Self)
    }

    /// The network provider in use, or [`Provider::Shm`] on one node.
    pub fn provider(&self) -> &Provider {
        &self.job().provider
    }

    /// What this rank's network can do, for a bug report. The wording may change.
    pub fn diagnostics(&self) -> String {
        self.job().describe()
    }

    /// One turn of a wait, for a loop that polls memory: serves other ranks, calls
    /// [`Bootstrap::idle`], and gives way if ranks share this core.
    pub fn progress(&self) -> Result<()> {
        self.job().worker.progress()
    }

    /// Only serves other ranks, and says whether any had asked for something. For another
    /// library's wait loop to call: that answers sooner than Farside's own thread does.
    pub fn serve(&self) -> Result<bool> {
        self.job().worker.serve()
    }
}

fn has_joined() -> Error {
    error!(Argument, "this process has joined a job already; use World::init")
}

impl Deref for World {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.0
    }
}
