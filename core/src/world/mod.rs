//! The job's ranks, and how a process joins them.

mod assemble;
mod exit;
mod log;

use std::ops::Deref;
use std::sync::Arc;

use self::exit::{MEMBERSHIP, Membership};
use crate::bootstrap::{Bootstrap, launcher, make_way_for_open_mpi};
use crate::engine::Engine;
use crate::error::error;
use crate::settings::Settings;
use crate::{Group, Provider, Result};

/// The [`Group`] of all ranks in the job.
///
/// A program need not call anything to leave it. A process that exits with status 0 first waits for
/// every other rank to do so, and its windows stay reachable until then. One that exits with any
/// other status, or that others still wait for, gives them [`PeerLost`](crate::ErrorKind::PeerLost).
/// It ends the job, through the launcher if they have not followed within 2 s.
#[derive(Clone, Debug)]
pub struct World(Group);

impl World {
    /// Joins the job that the launcher started, by PMI-1 or PMIx. Without a launcher, this process
    /// is a world of one. Later calls give the same world.
    ///
    /// Collective, the first time. If a rank cannot use its settings or the provider, all get its
    /// error.
    pub fn init() -> Result<Self> {
        let join = || {
            let launcher = launcher::connect();
            let world = launcher.clone().and_then(|launcher| Self::join(launcher));
            make_way_for_open_mpi();
            Membership::new(world, launcher.ok())
        };
        MEMBERSHIP.lock().get_or_insert_with(join).world.clone()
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
            return Err(error!(Argument, "this process has joined a job already; use World::init"));
        }
        membership.insert(Membership::new(Self::join(Arc::new(bootstrap)), None)).world.clone()
    }

    fn join(bootstrap: Arc<dyn Bootstrap>) -> Result<Self> {
        let mut settings =
            Settings::from_environment().map_err(|error| Engine::refuse(&*bootstrap, error))?;
        if let Some(filter) = settings.log.take() {
            log::to_stderr(filter);
        }
        Group::of_all(&Engine::start(bootstrap, &settings)?).map(Self)
    }

    /// A simulated process has several.
    #[cfg(test)]
    pub(crate) fn of(everyone: Group) -> Self {
        Self(everyone)
    }

    /// The network provider in use, or [`Provider::Shm`] on one node.
    pub fn provider(&self) -> &Provider {
        &self.engine().provider
    }

    /// What this rank's network can do, for a bug report. The wording may change.
    pub fn diagnostics(&self) -> String {
        self.engine().describe()
    }

    /// One turn of a wait, for a loop that polls memory: serves other ranks, calls
    /// [`Bootstrap::idle`], and gives way if ranks share this core.
    pub fn progress(&self) -> Result<()> {
        self.engine().poll_in_passing()
    }

    /// Only serves other ranks, and says whether any had asked for something. For another
    /// library's wait loop to call: that answers sooner than Farside's own thread does.
    pub fn serve(&self) -> Result<bool> {
        self.engine().poll_as_waiter()
    }
}

impl Deref for World {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.0
    }
}
