//! Memory from Farside's own allocator.

use std::fmt;

use super::check_alignment;
use crate::job::heap::{Allocated, Pool};
use crate::{Result, World};

/// Memory that this node's ranks can map, and that is registered with the network.
///
/// In a window made by [`create`](crate::window::Window::create) or [`attach`](crate::window::Window::attach) it
/// is as fast as an allocated window's, and as an origin buffer it needs no copy. Dropping frees it.
///
/// A forked child gets its own copy.
pub struct Allocation(Allocated);

impl Allocation {
    /// At least `bytes` bytes at a multiple of `alignment`, with any contents. Not collective.
    pub fn new(world: &World, bytes: usize, alignment: usize) -> Result<Self> {
        check_alignment(alignment)?;
        world.job().allocate(Pool::Registered, bytes, alignment).map(Self)
    }

    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        self.0.start()
    }
}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocation").field("start", &self.start()).finish_non_exhaustive()
    }
}
