//! Joining the job, and leaving it.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::ops::Deref;

use parking_lot::Mutex;

use crate::engine::Engine;
use crate::group::Call;
use crate::link::Scope;
use crate::settings::Settings;
use crate::{Group, Result, bootstrap};

/// The outcome of the first [`World::init`], and the process that made the call.
static WORLD: Mutex<Option<(Result<World>, u32)>> = Mutex::new(None);

unsafe extern "C" {
    /// Like `atexit`, but the handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The [`Group`] of all ranks in the job.
///
/// There is no call to leave it. A process that exits with status 0 first waits for every other
/// rank to do so, and its windows stay reachable until then. One that exits with any other status
/// goes at once, which ends the job.
#[derive(Clone, Debug)]
pub struct World(Group);

impl World {
    /// Joins the job that the launcher started. Without a launcher, this process is a world of
    /// one. Later calls give the same world.
    ///
    /// Collective, the first time. If a rank cannot use the provider, all get its error.
    pub fn init() -> Result<Self> {
        let mut world = WORLD.lock();
        world.get_or_insert_with(|| (Self::join(), std::process::id())).0.clone()
    }

    fn join() -> Result<Self> {
        let mut settings = Settings::from_environment()?;
        if let Some(filter) = settings.log.take() {
            let logger = tracing_subscriber::fmt().with_env_filter(filter);
            let spans = tracing_subscriber::fmt::format::FmtSpan::CLOSE;
            // A program that has a subscriber of its own keeps it.
            let _ = logger.with_span_events(spans).with_writer(std::io::stderr).try_init();
        }
        let engine = Engine::start(bootstrap::from_environment()?, &settings)?;
        // Registered after the providers' libraries have loaded, so it runs before they clean up.
        // SAFETY: the handler ignores its argument.
        unsafe { on_exit(leave, std::ptr::null_mut()) };
        Group::of_all(&engine).map(Self)
    }

    /// The network provider in use, as `FARSIDE_PROVIDER` would name it: `shm` on one node.
    pub fn provider(&self) -> &str {
        &self.engine().provider
    }

    fn finalize(&self) -> Result<()> {
        self.engine().flush_all(Scope::Remote)?;
        self.synchronise(Call::Exit)?;
        self.engine().take_leave()
    }
}

impl Deref for World {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.0
    }
}

extern "C" fn leave(status: c_int, _: *mut c_void) {
    let Some((Ok(world), pid)) = WORLD.try_lock().and_then(|world| world.clone()) else { return };
    if pid != std::process::id() {
        return;
    }
    let outcome = if status == 0 { world.finalize() } else { Ok(()) };
    world.engine().stop();
    let mut report = world.engine().statistics().unwrap_or_default();
    if let Err(error) = &outcome {
        report += &format!("farside: rank {} could not leave the job: {error}\n", world.rank());
    }
    let _ = std::io::stderr().write_all(report.as_bytes());
    if outcome.is_err() {
        // SAFETY: flushes C's streams as `exit` would have, and ends the process.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(1);
        }
    }
}
