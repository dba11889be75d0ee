//! Equally spaced blocks of one size, and lists of them.

use std::ops::Range;

use crate::error::{Error, Result, error};

/// They take 4 GiB.
const RUNS_MAX: usize = 1 << 27;

/// `count` blocks of `bytes`, the first at `offset` and each `stride` past the one before.
///
/// The stride of a single block means nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Run {
    pub offset: isize,
    pub bytes: usize,
    pub count: usize,
    pub stride: isize,
}

impl Run {
    #[inline]
    pub fn block(offset: isize, bytes: usize) -> Self {
        Self { offset, bytes, count: 1, stride: 0 }
    }

    /// `copies` of this run, `stride` apart, if they make one run whose sizes fit.
    #[inline]
    pub fn repeated(self, copies: usize, stride: isize) -> Option<Self> {
        if copies == 1 {
            Some(self)
        } else if self.count > 1 {
            let continues = self.stride.checked_mul(self.count.try_into().ok()?)? == stride;
            continues.then_some(Self { count: self.count.checked_mul(copies)?, ..self })
        } else if usize::try_from(stride) == Ok(self.bytes) {
            Some(Self::block(self.offset, self.bytes.checked_mul(copies)?))
        } else {
            Some(Self { count: copies, stride, ..self })
        }
    }

    #[inline]
    pub fn moved(self, bytes: isize) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }

    /// From the lowest byte to just past the highest, unless that overflows.
    fn span(self) -> Option<Range<isize>> {
        let first = self.offset..self.offset.checked_add_unsigned(self.bytes)?;
        span_of_copies(first, self.count, self.stride)
    }

    /// Cannot overflow once `span` has succeeded.
    fn last_offset(self) -> isize {
        self.offset + (self.count - 1) as isize * self.stride
    }
}

/// Where copy number `copy` lies. It wraps, since only the sum of all offsets to a block must fit.
#[inline]
pub(super) fn offset_of_copy(first: isize, copy: usize, stride: isize) -> isize {
    first.wrapping_add(stride.wrapping_mul(copy as isize))
}

/// The span of one or more copies of `first`, unless an end or the length overflows.
#[inline]
pub(super) fn span_of_copies(
    first: Range<isize>,
    copies: usize,
    stride: isize,
) -> Option<Range<isize>> {
    let reach = isize::try_from(copies - 1).ok()?.checked_mul(stride)?;
    measurable(first.start.checked_add(reach.min(0))?..first.end.checked_add(reach.max(0))?)
}

#[inline]
fn measurable(span: Range<isize>) -> Option<Range<isize>> {
    span.end.checked_sub(span.start).map(|_| span)
}

/// Runs in the order they were pushed, as few as merging and folding neighbours can make them.
#[derive(Debug, Default)]
pub(super) struct RunList {
    pub runs: Vec<Run>,
    pub bytes: usize,
    pub span: Range<isize>,
}

impl RunList {
    pub fn push(&mut self, run: Run) -> Result<()> {
        if run.bytes == 0 || run.count == 0 {
            return Ok(());
        }
        self.measure(run.span(), run.bytes.checked_mul(run.count)).ok_or_else(overflow)?;
        // From here on every block lies inside a span whose length fits: nothing can overflow.
        if self.runs.len() >= RUNS_MAX || self.runs.try_reserve(2).is_err() {
            return Err(too_irregular());
        }
        if let Some(touching) = self.take_block_ending_at(run.offset) {
            self.fold(Run::block(touching.offset, touching.bytes + run.bytes));
            if run.count > 1 {
                self.fold(Run { offset: run.offset + run.stride, count: run.count - 1, ..run });
            }
        } else {
            self.fold(run);
        }
        Ok(())
    }

    /// Adds to the span and the total. `None` stands for an overflow, here or in an argument.
    pub fn measure(&mut self, span: Option<Range<isize>>, bytes: Option<usize>) -> Option<()> {
        let mut span = span?;
        if self.bytes > 0 {
            span = measurable(span.start.min(self.span.start)..span.end.max(self.span.end))?;
        }
        let bytes = bytes?.checked_add(self.bytes)?;
        isize::try_from(bytes).ok()?;
        (self.bytes, self.span) = (bytes, span);
        Some(())
    }

    fn take_block_ending_at(&mut self, end: isize) -> Option<Run> {
        let last = self.runs.last_mut()?;
        let block = Run::block(last.last_offset(), last.bytes);
        if block.offset + block.bytes as isize != end {
            return None;
        }
        last.count -= 1;
        self.runs.pop_if(|last| last.count == 0);
        Some(block)
    }

    /// Appends `run`, as part of the last one if it keeps that one's rhythm.
    fn fold(&mut self, run: Run) {
        if let Some(last) = self.runs.last_mut() {
            let stride = run.offset - last.last_offset();
            let in_step = |run: Run| run.count == 1 || run.stride == stride;
            if last.bytes == run.bytes && in_step(*last) && in_step(run) {
                *last = Run { count: last.count + run.count, stride, ..*last };
                return;
            }
        }
        self.runs.push(run);
    }
}

#[cold]
pub(super) fn overflow() -> Error {
    error!(
        Argument,
        "a layout is larger than the address space; check its counts, sizes and strides"
    )
}

#[cold]
fn too_irregular() -> Error {
    error!(
        Argument,
        "a layout has too many irregular blocks to fit in memory, or more than {RUNS_MAX}; \
         describe fewer, and repeat them"
    )
}
