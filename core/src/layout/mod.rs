//! Which bytes an operation touches, and in what order.

#[cfg(test)]
mod fuzz;
mod run;
mod shape;
mod strips;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

pub use shape::Shape;
pub(crate) use strips::{Strip, strips};

use crate::error::{Result, error};
use run::{Run, RunList, check_runs, overflow, span_of_copies};

/// A sequence of blocks of bytes, each at an offset from a start that an operation supplies.
///
/// Blocks keep the order they were given in. They may lie before the start, descend or overlap.
/// Blocks that touch are merged and empty ones vanish. Equally spaced blocks of one size cost the
/// same whatever their number, and a clone shares the list.
///
/// Every constructor fails with [`Argument`](crate::ErrorKind::Argument) if an offset, the span's
/// length or the total exceeds `isize`, or if the list would have more than 2²⁷ runs of equally
/// spaced blocks, or cannot be allocated.
///
/// ```
/// use farside::raw::Layout;
///
/// // The second column of a 3 × 4 matrix of `f64`.
/// let column = Layout::subarray(&[3, 4], &[3, 1], &[0, 1], 8)?;
/// assert_eq!((column.bytes(), column.span(), column.extent()), (24, 8..80, 96));
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Layout {
    list: Arc<RunList>,
    extent: isize,
    /// The largest size that divides every block's; 0 if there is no block.
    granule_bytes: usize,
}

impl Layout {
    /// One block at offset 0.
    pub fn contiguous(bytes: usize) -> Result<Self> {
        Self::indexed([(0, bytes)])
    }

    /// `count` blocks, the first at offset 0 and each `stride_bytes` past the start of the last.
    pub fn strided(count: usize, block_bytes: usize, stride_bytes: isize) -> Result<Self> {
        let mut list = RunList::default();
        list.push(Run::block(0, block_bytes).repeated(count, stride_bytes).ok_or_else(overflow)?)?;
        Ok(Self::from_list(list))
    }

    /// The given blocks, each an offset and a size in bytes.
    pub fn indexed(blocks: impl IntoIterator<Item = (isize, usize)>) -> Result<Self> {
        let mut list = RunList::default();
        for (offset, bytes) in blocks {
            list.push(Run::block(offset, bytes))?;
        }
        Ok(Self::from_list(list))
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
        let mut list = RunList::default();
        if count == 0 || self.bytes() == 0 {
            return Ok(Self::from_list(list));
        }
        span_of_copies(self.span(), count, stride_bytes).ok_or_else(overflow)?;
        if let Some(run) = self.as_one_run(count, stride_bytes) {
            list.push(run)?;
        } else {
            list.reserve(self.runs().len().saturating_mul(count))?;
            for copy in 0..count {
                list.extend(times(copy, stride_bytes)?, self.runs())?;
            }
        }
        Ok(Self::from_list(list))
    }

    /// The given layouts one after another, each moved by its offset in bytes.
    pub fn concat<'a>(parts: impl IntoIterator<Item = (isize, &'a Layout)>) -> Result<Self> {
        let parts = Vec::from_iter(parts);
        // A part's first run may fold into the last of the part before.
        check_runs(parts.iter().map(|(_, part)| part.runs().len().saturating_sub(1)).sum())?;
        let mut list = RunList::default();
        for (offset, part) in parts {
            list.extend(offset, part.runs())?;
        }
        Ok(Self::from_list(list))
    }

    /// The first `bytes` bytes of a shape, or all of it if it is shorter.
    pub fn prefix(shape: Shape<'_>, bytes: usize) -> Result<Self> {
        shape.span().ok_or_else(overflow)?;
        let bytes = bytes.min(shape.total_bytes().ok_or_else(overflow)?);
        if let Some(layout) = shape.layout
            && layout.as_one_run(shape.count, layout.extent).is_none()
        {
            check_runs((bytes / layout.bytes()).saturating_mul(layout.runs().len()))?;
        }
        let mut list = RunList::default();
        for Strip { bytes, count, offsets, strides } in strips([Shape::contiguous(bytes), shape]) {
            list.push(Run { offset: offsets[1], bytes, count, stride: strides[1] })?;
        }
        Ok(Self::from_list(list))
    }

    /// The same blocks with another [extent](Self::extent), which may be zero or negative.
    #[must_use]
    pub fn with_extent(&self, extent_bytes: isize) -> Self {
        Self { extent: extent_bytes, ..self.clone() }
    }

    /// The total size of the blocks.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.list.bytes
    }

    /// The bytes from one copy to the next in a [`Shape`]: by default, the length of the span.
    #[inline]
    pub fn extent(&self) -> isize {
        self.extent
    }

    /// The offsets from the lowest byte to just past the highest; `0..0` if there is none.
    #[inline]
    pub fn span(&self) -> Range<isize> {
        self.list.span.clone()
    }

    fn from_list(mut list: RunList) -> Self {
        // A short list's slack is not worth a call to the allocator.
        list.runs.shrink_to(4);
        Self {
            extent: list.span.end - list.span.start,
            granule_bytes: list.runs.iter().map(|run| run.bytes).fold(0, greatest_common_divisor),
            list: Arc::new(list),
        }
    }

    #[inline]
    fn runs(&self) -> &[Run] {
        &self.list.runs
    }

    /// `copies` of this layout, `stride` apart, if they make one run.
    #[inline]
    fn as_one_run(&self, copies: usize, stride: isize) -> Option<Run> {
        match self.runs() {
            [run] => run.repeated(copies, stride),
            _ => None,
        }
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

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
