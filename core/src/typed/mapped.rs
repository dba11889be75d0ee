//! Loads and stores on the memory of ranks on this node.

use std::marker::PhantomData;

use bytemuck::Pod;
use farside_providers::copy::copy;

use super::Access;
use crate::Result;
use crate::error::error;

/// A rank's part of a window, reached by plain loads and stores for as long as an epoch is open.
///
/// Others may be writing to it, so it is read and written by copy and never as a slice. A race can
/// give a mixture of old and new bytes, but an aligned 8-byte element is never torn.
///
/// ```
/// # use farside::{Hints, Window, World};
/// # let world = World::init()?;
/// let node = world.split_by_node()?;
/// let mut window = Window::allocate_shared(&node, 1, &Hints::default())?;
/// window.fence(|epoch| {
///     let next = epoch.shared_query((node.rank() + 1) % node.size())?;
///     next.expect("a shared window is mapped").store(0, 2.5)
/// })?;
/// assert_eq!(window.local()?, [2.5]);
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Mapped<'epoch, T> {
    start: *mut T,
    elements: usize,
    epoch: PhantomData<&'epoch ()>,
}

// SAFETY: it only copies plain bytes, in a way that tolerates races.
unsafe impl<T: Pod> Send for Mapped<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for Mapped<'_, T> {}

/// # Loads and stores
impl<T: Pod> Access<'_, T> {
    /// The memory of `target`, unless it is not mapped here or the model is separate. It waits
    /// until the target has opened its side of the epoch.
    pub fn shared_query(&self, target: usize) -> Result<Option<Mapped<'_, T>>> {
        let window = self.reach(target)?;
        let Some(memory) = window.mapped_memory(target)? else { return Ok(None) };
        // Until then the target may hold a slice.
        window.await_target(target)?;
        let elements = memory.bytes / size_of::<T>();
        Ok(Some(Mapped { start: memory.start.cast(), elements, epoch: PhantomData }))
    }
}

impl<T: Pod> Mapped<'_, T> {
    /// How many elements there are.
    #[inline]
    pub fn elements(&self) -> usize {
        self.elements
    }

    /// Reads one element. Every call reads it anew, so a loop can watch it.
    #[inline]
    pub fn load(&self, index: usize) -> Result<T> {
        let mut value = T::zeroed();
        self.read(index, std::slice::from_mut(&mut value)).map(|()| value)
    }

    /// Writes one element.
    #[inline]
    pub fn store(&self, index: usize, value: T) -> Result<()> {
        self.write(index, std::slice::from_ref(&value))
    }

    /// Fills `values` from the elements that start at `index`.
    #[inline]
    pub fn read(&self, index: usize, values: &mut [T]) -> Result<()> {
        let (from, bytes) = (self.locate(index, values.len())?, size_of_val(values));
        // SAFETY: the range lies in the window, and `values` is written through its own reference.
        unsafe { copy(from, values.as_mut_ptr().cast(), bytes) };
        Ok(())
    }

    /// Writes `values` to the elements that start at `index`.
    #[inline]
    pub fn write(&self, index: usize, values: &[T]) -> Result<()> {
        let to = self.locate(index, values.len())?;
        // SAFETY: the range lies in the window, of which the epoch rules out any slice.
        unsafe { copy(values.as_ptr().cast(), to, size_of_val(values)) };
        Ok(())
    }

    #[inline(always)]
    fn locate(&self, index: usize, count: usize) -> Result<*mut u8> {
        let elements = self.elements;
        if index > elements || count > elements - index {
            return Err(error!(
                Range,
                "{count} elements at index {index} end outside the {elements} that are mapped; \
                 stay inside them, or make the window larger"
            ));
        }
        Ok(self.start.wrapping_add(index).cast())
    }
}
