//! Memory from Farside's own allocator.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::make::check_alignment;
use crate::engine::Engine;
use crate::{Result, World};

/// Memory that this node's ranks can map, and that is registered with the network.
///
/// In a window made by [`create`](super::Window::create) or [`attach`](super::Window::attach) it
/// is as fast as an allocated window's, and as an origin buffer it needs no copy. Dropping frees it.
pub struct Allocation {
    engine: Arc<Engine>,
    addresses: Range<usize>,
}

impl Allocation {
    /// At least `bytes` bytes at a multiple of `alignment`, with any contents. Not collective.
    pub fn new(world: &World, bytes: usize, alignment: usize) -> Result<Self> {
        check_alignment(alignment)?;
        let engine = world.engine().clone();
        Ok(Self { addresses: engine.allocate(bytes, alignment)?, engine })
    }

    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.addresses.start)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.engine.release(self.addresses.clone());
    }
}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocation").field("start", &self.start()).finish_non_exhaustive()
    }
}
