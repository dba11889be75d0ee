//! Leaving the job: by a call, or as the process exits.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::World;
use crate::Result;
use crate::bootstrap::Launcher;
use crate::engine::Call;
use crate::link::Scope;
use crate::stderr::tell;

/// How long a rank that exits in failure waits for the others to do so too, and say why.
const GRACE: Duration = Duration::from_secs(2);
/// How long the launcher then has to pass on what the rank printed, which an abort may discard.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// This process's one attempt to join a job.
#[derive(Clone)]
pub(super) struct Membership {
    pub(super) world: Result<World>,
    pid: u32,
    /// None with a runtime's bootstrap, which may be gone by the time of the exit.
    launcher: Option<Arc<dyn Launcher>>,
}

impl Membership {
    pub(super) fn new(world: Result<World>, launcher: Option<Arc<dyn Launcher>>) -> Self {
        // Registered after the providers' libraries have loaded, so it runs before they clean up.
        // SAFETY: the handler ignores its argument.
        unsafe { on_exit(at_exit, std::ptr::null_mut()) };
        Self { world, pid: std::process::id(), launcher }
    }
}

pub(super) static MEMBERSHIP: Mutex<Option<Membership>> = Mutex::new(None);
static HAS_LEFT: AtomicBool = AtomicBool::new(false);
/// Whether every rank left together, so that none can be waiting for this one.
static HAVE_ALL_LEFT: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// Like `atexit`, but the handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

impl World {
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
