//! Memory of the program's own that operations use without a copy.

use std::fmt;

use farside_providers::Access;

use super::make::check_memory;
use crate::{Result, World, engine};

/// Keeps memory registered with the network, so that an origin buffer inside it needs neither a
/// copy nor a registration of its own. It opens nothing to other ranks.
///
/// Dropping it does not stand in for a flush.
pub struct Registration(
    #[allow(dead_code, reason = "held to be dropped")] Option<engine::Registration>,
);

impl Registration {
    /// Registers `bytes` bytes from `start`. Not collective.
    ///
    /// # Safety
    /// The memory must stay mapped and writable until this is dropped.
    pub unsafe fn new(world: &World, start: *mut u8, bytes: usize) -> Result<Self> {
        check_memory((bytes > 0).then_some(start), bytes)?;
        let engine = world.engine();
        // SAFETY: the same contract.
        let register = || unsafe { engine::Registration::new(engine, start, bytes, Access::Local) };
        (bytes > 0 && engine.has_network()).then(register).transpose().map(Self)
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration").finish_non_exhaustive()
    }
}
