//! Selections of elements that need not be contiguous.

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::error::error;
use crate::{Result, raw};

/// Selects elements, in order, counting from the start of a slice or from an index in a window.
///
/// Add one to either side of an operation, or to both. The sides must select equally many.
///
/// ```
/// # use farside::{Hints, Layout, Window, World};
/// # let world = World::init()?;
/// # let me = world.rank();
/// let mut matrix = Window::allocate(&world, 3 * 3, &Hints::default())?;
/// let (evens, diagonal) = (Layout::strided(3, 1, 2)?, Layout::strided(3, 1, 4)?);
/// let values = [1, 2, 3, 4, 5];
/// matrix.fence(|epoch| epoch.put((&values, &evens), (me, 0, &diagonal)))?;
/// assert_eq!(matrix.local()?, [1, 0, 0, 0, 3, 0, 0, 0, 5]);
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Layout<T> {
    pub(super) raw: raw::Layout,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Layout<T> {
    /// The first `elements` elements.
    pub fn contiguous(elements: usize) -> Result<Self> {
        raw::Layout::contiguous(Self::bytes(elements)? as usize).map(Self::over)
    }

    /// `count` blocks of `block` elements, whose starts are `stride` elements apart.
    pub fn strided(count: usize, block: usize, stride: usize) -> Result<Self> {
        let (block_bytes, stride_bytes) = (Self::bytes(block)? as usize, Self::bytes(stride)?);
        raw::Layout::strided(count, block_bytes, stride_bytes).map(Self::over)
    }

    /// A box of `subsizes` whose corner is at `starts`, in a row-major array of `sizes`.
    pub fn subarray(sizes: &[usize], subsizes: &[usize], starts: &[usize]) -> Result<Self> {
        raw::Layout::subarray(sizes, subsizes, starts, size_of::<T>()).map(Self::over)
    }

    /// Any number of blocks in any order, each given as its start and its number of elements.
    pub fn indexed(blocks: impl IntoIterator<Item = (usize, usize)>) -> Result<Self> {
        let in_bytes = |(start, block)| Ok((Self::bytes(start)?, Self::bytes(block)? as usize));
        let blocks: Vec<_> = blocks.into_iter().map(in_bytes).collect::<Result<_>>()?;
        raw::Layout::indexed(blocks).map(Self::over)
    }

    /// How many elements it selects.
    pub fn elements(&self) -> usize {
        self.raw.bytes() / size_of::<T>()
    }

    fn over(raw: raw::Layout) -> Self {
        const { assert!(size_of::<T>() > 0, "the elements have no size; use a type that has") };
        Self { raw, element: PhantomData }
    }

    fn bytes(elements: usize) -> Result<isize> {
        let bytes = elements.checked_mul(size_of::<T>()).and_then(|bytes| bytes.try_into().ok());
        bytes.ok_or_else(|| {
            error!(Argument, "{elements} elements outgrow the address space; use a smaller layout")
        })
    }
}
