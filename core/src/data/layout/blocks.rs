//! A layout, and the ways to build one.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::run::{Run, overflow, span_of_copies};
use super::tree::{Builder, Node};
use crate::error::{Result, error};

/// A sequence of blocks of bytes, each at an offset from a start that an operation supplies.
///
/// Blocks keep the order they were given in. They may lie before the start, descend or overlap.
/// Empty blocks vanish, and those of one list that touch are merged. A layout takes memory in
/// proportion to its description, whatever its counts: what it repeats or joins is shared, at any
/// depth of nesting.
///
/// Every constructor fails with [`Argument`](crate::ErrorKind::Argument) if an offset, the span's
/// length or the total exceeds `isize`, or if one list has more than 2²⁷ irregular blocks.
///
/// ```
/// use farside::raw::Layout;
///
/// // The second column of a 3 × 4 matrix of `f64`.
/// let column = Layout::subarray(&[3, 4], &[3, 1], &[0, 1], 8)?;
/// assert_eq!((column.bytes(), column.span(), column.extent()), (24, 8..80, 96));
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone)]
pub struct Layout {
    pub(super) root: Arc<Node>,
    pub(super) extent: isize,
}

impl Layout {
    /// One block at offset 0.
    pub fn contiguous(bytes: usize) -> Result<Self> {
        Self::indexed([(0, bytes)])
    }

    /// `count` blocks, the first at offset 0 and each `stride_bytes` past the start of the last.
    pub fn strided(count: usize, block_bytes: usize, stride_bytes: isize) -> Result<Self> {
        let run = Run::block(0, block_bytes).repeated(count, stride_bytes).ok_or_else(overflow)?;
        Self::build(|builder| builder.last_runs.push(run))
    }

    /// The given blocks, each an offset and a size in bytes.
    pub fn indexed(blocks: impl IntoIterator<Item = (isize, usize)>) -> Result<Self> {
        let mut runs = blocks.into_iter().map(|(offset, bytes)| Run::block(offset, bytes));
        Self::build(|builder| runs.try_for_each(|run| builder.last_runs.push(run)))
    }

    /// The box of `subsizes` elements at `starts` in a row-major array of `sizes` elements.
    ///
    /// The box must lie inside the array. The extent is that of the whole array.
    pub fn subarray(
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        element_bytes: usize,
    ) -> Result<Self> {
        check_box(sizes, subsizes, starts)?;
        let mut layout = Self::contiguous(if subsizes.contains(&0) { 0 } else { element_bytes })?;
        let mut stride = isize::try_from(element_bytes).map_err(|_| overflow())?;
        let mut corner = 0;
        for axis in (0..sizes.len()).rev() {
            let outer_stride = times(sizes[axis], stride)?;
            corner = times(starts[axis], stride)?.checked_add(corner).ok_or_else(overflow)?;
            layout = layout.repeated(subsizes[axis], stride)?;
            stride = outer_stride;
        }
        Ok(Self::concat([(corner, &layout)])?.with_extent(stride))
    }

    /// `count` copies of this layout, each `stride_bytes` past the last.
    pub fn repeated(&self, count: usize, stride_bytes: isize) -> Result<Self> {
        if count == 1 {
            return Ok(self.with_extent(self.span().end - self.span().start));
        }
        if count > 0 && self.bytes() > 0 {
            span_of_copies(self.span(), count, stride_bytes).ok_or_else(overflow)?;
        }
        Self::build(|builder| builder.push(&self.root, 0, count, stride_bytes))
    }

    /// The given layouts one after another, each moved by its offset in bytes.
    pub fn concat<'a>(parts: impl IntoIterator<Item = (isize, &'a Layout)>) -> Result<Self> {
        Self::build(|builder| {
            parts.into_iter().try_for_each(|(offset, part)| {
                let Range { start, end } = part.span();
                start.checked_add(offset).and(end.checked_add(offset)).ok_or_else(overflow)?;
                builder.push(&part.root, offset, 1, 0)
            })
        })
    }

    /// The same blocks with another [extent](Self::extent), which may be zero or negative.
    #[must_use]
    pub fn with_extent(&self, extent_bytes: isize) -> Self {
        Self { extent: extent_bytes, ..self.clone() }
    }

    /// The total size of the blocks.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.root.list.bytes
    }

    /// The bytes from one copy to the next in a [`Shape`](super::Shape): by default, the length of the span.
    #[inline]
    pub fn extent(&self) -> isize {
        self.extent
    }

    /// The offsets from the lowest byte to just past the highest; `0..0` if there is none.
    #[inline]
    pub fn span(&self) -> Range<isize> {
        self.root.list.span.clone()
    }

    pub(super) fn build(fill: impl FnOnce(&mut Builder) -> Result<()>) -> Result<Self> {
        let mut builder = Builder::default();
        fill(&mut builder)?;
        let root = builder.finish()?;
        Ok(Self { extent: root.list.span.end - root.list.span.start, root })
    }

    /// `copies` of this layout, each an extent past the last, if they make one run.
    #[inline]
    pub(super) fn as_one_run(&self, copies: usize) -> Option<Run> {
        self.root.as_one_run(copies, self.extent)
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes in {:?}, of extent {}", self.bytes(), self.span(), self.extent)
    }
}

fn check_box(sizes: &[usize], subsizes: &[usize], starts: &[usize]) -> Result<()> {
    if subsizes.len() != sizes.len() || starts.len() != sizes.len() {
        return Err(error!(
            Argument,
            "a subarray has {} sizes, {} subsizes and {} starts; give one of each for every axis",
            sizes.len(),
            subsizes.len(),
            starts.len()
        ));
    }
    for (axis, ((&size, &subsize), &start)) in sizes.iter().zip(subsizes).zip(starts).enumerate() {
        if start.checked_add(subsize).is_none_or(|end| end > size) {
            return Err(error!(
                Argument,
                "a subarray takes {subsize} elements from index {start} of axis {axis}, \
                 which has {size}; keep it inside the array"
            ));
        }
    }
    Ok(())
}

fn times(count: usize, stride: isize) -> Result<isize> {
    isize::try_from(count).ok().and_then(|count| count.checked_mul(stride)).ok_or_else(overflow)
}
