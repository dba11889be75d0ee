//! Joining the job, and leaving it.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::bootstrap::{self, Bootstrap};
use crate::engine::Engine;
use crate::error::error;
use crate::group::Call;
use crate::link::Scope;
use crate::settings::Settings;
use crate::{Group, Result};

/// This process's one attempt to join a job.
#[derive(Clone)]
struct Membership {
    world: Result<World>,
    pid: u32,
    /// Not with a runtime's bootstrap, which may be gone by then.
    leaves_at_exit: bool,
}

static MEMBERSHIP: Mutex<Option<Membership>> = Mutex::new(None);
static HAS_LEFT: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// Like `atexit`, but the handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The [`Group`] of all ranks in the job.
///
/// A program need not call anything to leave it. A process that exits with status 0 first waits for
/// every other rank to do so, and its windows stay reachable until then. One that exits with any
/// other status goes at once, which ends the job.
#[derive(Clone, Debug)]
pub struct World(Group);

impl World {
    /// Joins the job that the launcher started. Without a launcher, this process is a world of
    /// one. Later calls give the same world.
    ///
    /// Collective, the first time. If a rank cannot use the provider, all get its error.
    pub fn init() -> Result<Self> {
        let join = || Membership {
            world: bootstrap::from_environment().and_then(Self::join),
            pid: std::process::id(),
            leaves_at_exit: true,
        };
        MEMBERSHIP.lock().get_or_insert_with(join).world.clone()
    }

    /// Like [`init`](Self::init), for a runtime that has started its ranks and can exchange bytes
    /// between them. It must call [`leave`](Self::leave) while it still can.
    ///
    /// # Safety
    /// The all-gather must deliver what the ranks gave, which includes addresses.
    pub unsafe fn init_with(bootstrap: impl Bootstrap + 'static) -> Result<Self> {
        let mut membership = MEMBERSHIP.lock();
        if membership.is_some() {
            return Err(error!(Argument, "this process has joined a job already; use World::init"));
        }
        let (world, pid) = (Self::join(Box::new(bootstrap)), std::process::id());
        membership.insert(Membership { world, pid, leaves_at_exit: false }).world.clone()
    }

    fn join(bootstrap: Box<dyn Bootstrap>) -> Result<Self> {
        let mut settings = Settings::from_environment()?;
        if let Some(filter) = settings.log.take() {
            let logger = tracing_subscriber::fmt().with_env_filter(filter);
            let spans = tracing_subscriber::fmt::format::FmtSpan::CLOSE;
            // A program that has a subscriber of its own keeps it.
            let _ = logger.with_span_events(spans).with_writer(std::io::stderr).try_init();
        }
        let engine = Engine::start(bootstrap, &settings)?;
        // Registered after the providers' libraries have loaded, so it runs before they clean up.
        // SAFETY: the handler ignores its argument.
        unsafe { on_exit(at_exit, std::ptr::null_mut()) };
        Group::of_all(&engine).map(Self)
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
            self.engine().flush_all(Scope::Remote)?;
            self.synchronise(Call::Exit)?;
            self.engine().take_leave()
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
fn tell(line: &str) {
    // With stderr closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    let membership = MEMBERSHIP.try_lock().and_then(|membership| membership.clone());
    let Some(Membership { world: Ok(world), pid, leaves_at_exit }) = membership else { return };
    if pid != std::process::id() {
        return;
    }
    let outcome =
        if status == 0 && leaves_at_exit { world.leave() } else { world.leave_after(|| Ok(())) };
    if let Err(error) = outcome {
        tell(&format!("farside: rank {} could not leave the job: {error}\n", world.rank()));
        // SAFETY: flushes C's streams as `exit` would have, and ends the process.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(1);
        }
    }
}
