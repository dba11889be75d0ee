//! Joining the job, and leaving it.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::bootstrap::{Bootstrap, Launcher, launcher};
use crate::engine::Engine;
use crate::error::error;
use crate::group::Call;
use crate::link::Scope;
use crate::settings::Settings;
use crate::{Group, Result};

/// How long a rank that exits in failure waits for the others to do so too, and say why.
const GRACE: Duration = Duration::from_secs(2);
/// How long the launcher then has to pass on what the rank printed, which an abort may discard.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// This process's one attempt to join a job.
#[derive(Clone)]
struct Membership {
    world: Result<World>,
    pid: u32,
    /// None with a runtime's bootstrap, which may be gone by the time of the exit.
    launcher: Option<Arc<dyn Launcher>>,
}

impl Membership {
    fn new(world: Result<World>, launcher: Option<Arc<dyn Launcher>>) -> Self {
        // Registered after the providers' libraries have loaded, so it runs before they clean up.
        // SAFETY: the handler ignores its argument.
        unsafe { on_exit(at_exit, std::ptr::null_mut()) };
        Self { world, pid: std::process::id(), launcher }
    }
}

static MEMBERSHIP: Mutex<Option<Membership>> = Mutex::new(None);
static HAS_LEFT: AtomicBool = AtomicBool::new(false);
/// Whether every rank left together, so that none can be waiting for this one.
static HAVE_ALL_LEFT: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// Like `atexit`, but the handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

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
            let logger = tracing_subscriber::fmt().with_env_filter(filter);
            let spans = tracing_subscriber::fmt::format::FmtSpan::CLOSE;
            // A program that has a subscriber of its own keeps it.
            let _ = logger.with_span_events(spans).with_writer(std::io::stderr).try_init();
        }
        Group::of_all(&Engine::start(bootstrap, &settings)?).map(Self)
    }

    /// A simulated process has several.
    #[cfg(test)]
    pub(crate) fn of(everyone: Group) -> Self {
        Self(everyone)
    }

    /// The network provider in use, as `FARSIDE_PROVIDER` would name it: `shm` on one node.
    pub fn provider(&self) -> &str {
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
        self.engine().poll_as_guest()
    }

    /// Completes this rank's operations, waits for every rank to do so, and shuts the network down.
    /// Whatever needs another rank fails afterwards. Collective; later calls do nothing.
    pub fn leave(&self) -> Result<()> {
        self.leave_after(|| {
            self.engine().flush_every_context(Scope::Remote)?;
            self.engine().bid_farewell()?;
            self.synchronise(Call::Exit)?;
            self.engine().take_leave().inspect(|()| HAVE_ALL_LEFT.store(true, Ordering::Relaxed))
        })
    }

    fn leave_after(&self, farewell: impl FnOnce() -> Result<()>) -> Result<()> {
        if HAS_LEFT.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let outcome = farewell();
        self.engine().stop();
        tell(&self.engine().statistics().unwrap_or_default());
        outcome
    }
}

impl Deref for World {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.0
    }
}

/// In one write, so that the ranks' output cannot split it.
pub(crate) fn tell(line: &str) {
    // With stderr closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    let membership = MEMBERSHIP.try_lock().and_then(|membership| membership.clone());
    let Some(Membership { world, pid, launcher }) = membership else { return };
    if pid != std::process::id() {
        return;
    }
    let mut has_failed_to_leave = false;
    if let Ok(world) = &world {
        let leaves = status == 0 && launcher.is_some();
        let left = match leaves.then(|| world.engine().check_obligations()) {
            Some(Ok(())) => world.leave(),
            refusal => world.leave_after(|| refusal.unwrap_or(Ok(()))),
        };
        if let Err(error) = left {
            tell(&format!("farside: rank {} could not leave the job: {error}\n", world.rank()));
            has_failed_to_leave = true;
        }
    }
    if let Some(launcher) = launcher.filter(|_| !HAVE_ALL_LEFT.load(Ordering::Relaxed)) {
        if world.as_ref().is_ok_and(|world| world.engine().is_survivor()) {
            launcher.report_survival();
        }
        // A program may carry on without the world that it could not join, and so may its peers.
        let is_fatal = status != 0 || world.is_ok();
        part_from(&*launcher, is_fatal.then_some((status as u8).max(1)));
    }
    if has_failed_to_leave {
        flush_c_streams();
        // SAFETY: it ends the process.
        unsafe { libc::_exit(1) };
    }
}

/// Leaves no rank waiting for this one. Plain `srun` would let them wait for good, and `mpiexec`
/// would kill them before they could report an error that all have met.
fn part_from(launcher: &dyn Launcher, failure: Option<u8>) {
    if launcher.ends_failed_jobs() {
        return;
    }
    flush_c_streams();
    // Ranks that carry on without a world may finish hours apart.
    let limit = if failure.is_some() { GRACE } else { Duration::from_secs(u32::MAX.into()) };
    if let (false, Some(status)) = (launcher.finalize_within(limit), failure) {
        tell(&format!("farside: rank {} has failed, and aborts the job\n", launcher.rank()));
        std::thread::sleep(LAST_WORDS);
        launcher.abort(status);
    }
}

/// As `exit` would, if it got that far.
fn flush_c_streams() {
    // SAFETY: null means every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}
