//! Leaving the job: by a call, or as the process exits.
//!
//! A program's exit handlers and destructors may still use its windows, whenever they were
//! registered. So a handler only notes the status, and the rank leaves in the program's last
//! destructor. That runs before those of the libraries, which the providers need.
//!
//! A process leaves together with the others only if it exits with status 0, since a rank that is
//! returning an error must not hang. One that exits in failure waits 2 s in the launcher's barrier.
//! If all come, each has reported its error and exits by itself. If not, it has the launcher abort
//! the job, which plain `srun` would leave running. `farside run` needs neither step, and a rank
//! that a signal kills can take neither.

mod global;
mod signal;

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::Duration;

use farside_providers::shm::is_forked_child;
use parking_lot::Mutex;

use super::World;
use crate::Result;
use crate::group::Call;
use crate::job::bootstrap::Launcher;
use crate::job::races::Races;
use crate::stderr::{flush_c_streams, tell};
use crate::worker::Scope;

/// How long a rank that exits in failure waits for the others to do so too, and say why.
const GRACE: Duration = Duration::from_secs(2);
/// How long the launcher then has to pass on what the rank printed, which an abort may discard.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// Of a job that would have succeeded, had no race been reported. ThreadSanitizer's is the same.
const RACES_STATUS: c_int = 66;
const NO_LIMIT: Duration = Duration::from_secs(u32::MAX as u64);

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
        // A runtime leaves when it ends, which may be in a library's destructor.
        if launcher.is_some() {
            // SAFETY: the handler ignores its argument.
            unsafe { on_exit(note_status, std::ptr::null_mut()) };
        }
        Self { world, pid: std::process::id(), launcher }
    }
}

pub(super) static MEMBERSHIP: Mutex<Option<Membership>> = Mutex::new(None);
static HAS_LEFT: AtomicBool = AtomicBool::new(false);
/// Whether every rank left together, so that none can be waiting for this one.
static HAVE_ALL_LEFT: AtomicBool = AtomicBool::new(false);
static STATUS: AtomicI32 = AtomicI32::new(0);

/// Destructors with a priority run after those without, and 101 is the last that a program may have.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static LAST_DESTRUCTOR: extern "C" fn() = last_destructor;

unsafe extern "C" {
    /// Like `atexit`, but the handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

impl World {
    /// Completes this rank's operations, waits for every rank to do so, and shuts the network down.
    /// Whatever needs another rank fails afterwards. Collective; later calls do nothing.
    pub fn leave(&self) -> Result<()> {
        self.leave_after(|| {
            self.job().worker.check_not_in_handler("leave the job")?;
            self.job().worker.flush_messages()?;
            self.job().worker.flush_every_context(Scope::Remote)?;
            self.job().races.as_ref().map_or(Ok(()), Races::finish)?;
            self.job().departure.announce(|| self.synchronise(Call::Exit))?;
            self.job().worker.close_streams();
            self.job().worker.recorder().inspect(|it| it.note_leaving());
            self.wait_for_the_rest().inspect(|()| HAVE_ALL_LEFT.store(true, Ordering::Relaxed))
        })
    }

    /// The same, but it fails at once if other ranks may be waiting for this one to close an epoch.
    pub(crate) fn leave_unless_awaited(&self) -> Result<()> {
        match self.job().departure.check_obligations() {
            Ok(()) => self.leave(),
            refusal => self.leave_after(|| refusal),
        }
    }

    /// Keeps serving the ranks that have yet to see that all have come.
    fn wait_for_the_rest(&self) -> Result<()> {
        let launcher = MEMBERSHIP.lock().as_ref().and_then(|it| it.launcher.clone());
        let Some(launcher) = launcher else { return self.job().take_leave() };
        // Beside an MPI library, the connection to the launcher may be gone, and its barrier with it.
        // Then a second one of ours stands in: a rank that is gone has seen all pass the first.
        let met = self.synchronise(Call::Exit).and_then(|()| self.job().take_leave());
        met.or_else(|error| if launcher.finalize_within(GRACE) { Ok(()) } else { Err(error) })
    }

    fn leave_after(&self, last_steps: impl FnOnce() -> Result<()>) -> Result<()> {
        if HAS_LEFT.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let outcome = last_steps();
        self.job().stop();
        if let Some(recorder) = self.job().worker.recorder() {
            recorder.finish();
        }
        if let Some(races) = &self.job().races {
            races.report_alone();
        }
        if let Some(counts) = &self.job().counts {
            tell(&format!(
                "farside: rank {} provider {}{}\n",
                self.rank(),
                self.provider(),
                counts.describe()
            ));
        }
        outcome
    }
}

extern "C" fn last_destructor() {
    at_exit();
    if farside_races::has_printed() {
        // SAFETY: the handler ignores its argument. One that is added now runs after the libraries'
        // destructors, so the program's output is complete by then.
        unsafe { on_exit(fail_for_races, std::ptr::null_mut()) };
    }
}

extern "C" fn fail_for_races(status: c_int, _: *mut c_void) {
    if status == 0 && !is_forked_child() {
        flush_c_streams();
        // SAFETY: it ends the process.
        unsafe { libc::_exit(RACES_STATUS) };
    }
}

extern "C" fn note_status(status: c_int, _: *mut c_void) {
    STATUS.store(status, Ordering::Relaxed);
    at_exit();
}

/// Acts at the later of its two calls. The handler's is the later only if a library's constructor
/// has joined the job.
fn at_exit() {
    static IS_SECOND: AtomicBool = AtomicBool::new(false);
    if !IS_SECOND.swap(true, Ordering::Relaxed) {
        return;
    }
    finish_exit(STATUS.load(Ordering::Relaxed));
}

fn finish_exit(status: c_int) {
    let membership = MEMBERSHIP.try_lock().and_then(|membership| membership.clone());
    let Some(Membership { world, pid, launcher: Some(launcher) }) = membership else { return };
    if pid != std::process::id() {
        return;
    }
    if signal::is_in_handler() {
        // The program could not choose its moment, so it keeps its status.
        signal::run_apart(status, || _ = leave_at_exit(&world, &*launcher, status));
    } else if !leave_at_exit(&world, &*launcher, status) {
        flush_c_streams();
        // SAFETY: it ends the process.
        unsafe { libc::_exit(1) };
    }
}

/// False if the rank should have left in good order, and could not.
fn leave_at_exit(world: &Result<World>, launcher: &dyn Launcher, status: c_int) -> bool {
    let mut has_failed_to_leave = false;
    if let Ok(world) = world {
        let left = match status == 0 && world.exit_status().is_none() {
            true => world.leave_unless_awaited(),
            false => world.leave_after(|| Ok(())),
        };
        if let Err(error) = left
            && !world.is_excused()
        {
            tell(&format!("farside: rank {} could not leave the job: {error}\n", world.rank()));
            has_failed_to_leave = true;
        }
    }
    if HAVE_ALL_LEFT.load(Ordering::Relaxed) {
        launcher.finalize_within(NO_LIMIT);
    } else {
        if world.as_ref().is_ok_and(|world| world.job().is_survivor()) {
            launcher.report_survival();
        }
        // A program may carry on without the world that it could not join, and so may its peers.
        let is_fatal = status != 0 || world.is_ok();
        let least = u8::from(!world.as_ref().is_ok_and(World::is_excused));
        part_from(launcher, is_fatal.then_some((status as u8).max(least)));
    }
    !has_failed_to_leave
}

/// Leaves no rank waiting for this one. Plain `srun` would let them wait for good, and `mpiexec`
/// would kill them before they could report an error that all have met.
fn part_from(launcher: &dyn Launcher, failure: Option<u8>) {
    if launcher.ends_failed_jobs() {
        return;
    }
    flush_c_streams();
    // Ranks that carry on without a world may finish hours apart.
    let limit = if failure.is_some() { GRACE } else { NO_LIMIT };
    if let (false, Some(status)) = (launcher.finalize_within(limit), failure) {
        tell(&format!("farside: rank {} has failed, and aborts the job\n", launcher.rank()));
        std::thread::sleep(LAST_WORDS);
        launcher.abort(status);
    }
}
