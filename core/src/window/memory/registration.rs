//! Memory of the program's own that operations use without a copy.

use std::fmt;

use farside_providers::Access;

use super::check_memory;
use crate::{Result, World, worker};

/// Keeps memory registered with the network, so that an origin buffer inside it needs neither a
/// copy nor a registration of its own. It opens nothing to other ranks.
///
/// Dropping it does not stand in for a flush.
pub struct Registration(
    #[allow(dead_code, reason = "held to be dropped")] Option<worker::registration::Registration>,
);

impl Registration {
    /// Registers `bytes` bytes from `start`. Not collective.
    ///
    /// # Safety
    /// The memory must stay mapped and writable until this is dropped.
    pub unsafe fn new(world: &World, start: *mut u8, bytes: usize) -> Result<Self> {
        check_memory((bytes > 0).then_some(start), bytes)?;
        let job = world.job();
        // SAFETY: the same contract.
        let register = || unsafe {
            worker::registration::Registration::new(&job.worker, start, bytes, Access::Local)
        };
        (bytes > 0 && job.network.is_some()).then(register).transpose().map(Self)
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration").finish_non_exhaustive()
    }
}
