//! Memory that the network can reach as it is.

use std::sync::Arc;

use farside_providers::{Access, Region, Remote};

use super::{Engine, Lane};
use crate::Result;
use crate::link::Scope;

/// Keeps memory registered with the network provider.
pub(crate) struct Registration {
    engine: Arc<Engine>,
    start: usize,
    region: Option<Region>,
}

impl Registration {
    /// # Safety
    /// The memory, of at least one byte, must stay mapped and writable until this is dropped.
    pub(crate) unsafe fn new(
        engine: &Arc<Engine>,
        start: *mut u8,
        bytes: usize,
        access: Access,
    ) -> Result<Self> {
        let _span = tracing::debug_span!("register", bytes).entered();
        // The inner result, since a refusal here is no failure of the link.
        let region = engine.drive(Lane::Network, |link| {
            // SAFETY: the same contract.
            Ok(Some(unsafe { link.register(start, bytes, access) }))
        })??;
        engine.contexts.iter().for_each(|context| context.copy_regions());
        Ok(Self { engine: engine.clone(), start: start.addr(), region: Some(region) })
    }

    /// How peers name the first byte.
    pub(crate) fn remote(&self) -> Remote {
        self.region.as_ref().expect("only dropping takes it").remote
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let (link, region) = (&self.engine.links[Lane::Network as usize], self.region.take());
        let Some(region) = region else { return };
        link.lock().retire(self.start, &region);
        self.engine.contexts.iter().for_each(|context| context.copy_regions());
        // Operations on other windows may have their origin buffers here. A failure stops them too.
        let _ = self.engine.flush_every_context(Scope::Local);
        link.lock().deregister(region);
    }
}
