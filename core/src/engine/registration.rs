//! Memory that the network can reach as it is.

use std::ops::Range;
use std::sync::Arc;

use farside_providers::shm::is_forked_child;
use farside_providers::{Access, Region, Remote};

use super::{Engine, Lane};
use crate::Result;
use crate::link::Scope;

/// Keeps memory registered with the network provider.
pub(crate) struct Registration {
    engine: Arc<Engine>,
    addresses: Range<usize>,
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
        let addresses = start.addr()..start.addr() + bytes;
        for context in engine.contexts.iter() {
            context.link(Lane::Network).lock().share_region(&addresses, &region);
        }
        Ok(Self { engine: engine.clone(), addresses, region: Some(region) })
    }

    /// Keeps new operations from using it for their origin buffers. Unlike dropping, it does not wait.
    pub(super) fn retire(&self) {
        let region = self.region.as_ref().expect("only dropping takes it");
        let retire = |on: &Engine| on.link(Lane::Network).lock().retire(&self.addresses, region);
        // In this order, since a new context copies the first link's list.
        retire(&self.engine);
        self.engine.contexts.iter().for_each(|context| retire(&context));
    }

    /// How peers name the first byte.
    pub(crate) fn remote(&self) -> Remote {
        self.region.as_ref().expect("only dropping takes it").remote
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if is_forked_child() {
            return;
        }
        self.retire();
        // Operations on other windows may have their origin buffers here. A failure stops them too.
        let _ = self.engine.flush_every_context(Scope::Local);
        let region = self.region.take().expect("it drops once");
        self.engine.link(Lane::Network).lock().deregister(region);
    }
}
