//! Memory that the network can reach as it is.

use std::ops::Range;
use std::sync::Arc;

use farside_providers::shm::is_forked_child;
use farside_providers::{Access, Region, Remote};

use super::{Lane, Scope, Worker};
use crate::{ErrorKind, Result};

/// Keeps memory registered with the network provider.
pub(crate) struct Registration {
    worker: Arc<Worker>,
    addresses: Range<usize>,
    region: Option<Region>,
}

impl Registration {
    /// # Safety
    /// The memory, of at least one byte, must stay mapped and writable until this is dropped.
    pub(crate) unsafe fn new(
        worker: &Arc<Worker>,
        start: *mut u8,
        bytes: usize,
        access: Access,
    ) -> Result<Self> {
        let _span = tracing::debug_span!("register", bytes).entered();
        // The inner result, since a refusal here is no failure of the endpoint.
        let register = || {
            worker.drive(Lane::Network, |endpoint| {
                // SAFETY: the same contract.
                Ok(Some(unsafe { endpoint.register(start, bytes, access) }))
            })
        };
        let region = match register()? {
            Err(error) if error.kind() == ErrorKind::LockedMemory && worker.empty_caches()? => {
                register()?
            }
            outcome => outcome,
        }?;
        let addresses = start.addr()..start.addr() + bytes;
        for context in worker.contexts() {
            context.endpoint(Lane::Network).lock().share_region(&addresses, &region);
        }
        Ok(Self { worker: worker.clone(), addresses, region: Some(region) })
    }

    /// Keeps new operations from using it for their origin buffers. Unlike dropping, it does not wait.
    pub(crate) fn retire(&self) {
        let region = self.region.as_ref().expect("only dropping takes it");
        let retire =
            |on: &Worker| on.endpoint(Lane::Network).lock().retire(&self.addresses, region);
        // In this order, since a new context copies the first endpoint's list.
        retire(&self.worker);
        self.worker.contexts().for_each(|context| retire(&context));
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
        let _ = self.worker.flush_every_context(Scope::Buffers);
        let region = self.region.take().expect("it drops once");
        self.worker.endpoint(Lane::Network).lock().deregister(region);
    }
}

impl Worker {
    /// Gives up the locked memory of every registration cache, and says whether there was any.
    fn empty_caches(&self) -> Result<bool> {
        let empty = |on: &Self| on.endpoint(Lane::Network).lock().empty_cache();
        let empty_all = || self.contexts().fold(empty(self.primary()), |any, it| any | empty(&it));
        let had_entries = empty_all();
        if had_entries {
            self.flush_every_context(Scope::Buffers)?;
            empty_all();
        }
        Ok(had_entries)
    }

    /// Brings a new context's list of registered memory up to date.
    pub(super) fn copy_regions(&self) {
        if let (Some(primary), Some(own)) = (&self.primary().network, &self.network) {
            let primary = primary.lock();
            own.lock().copy_regions(&primary);
        }
    }
}
