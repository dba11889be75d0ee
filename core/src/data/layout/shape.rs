//! One side of an operation: a layout and how often it repeats.

use std::ops::Range;

use super::Layout;
use super::run::{overflow, span_of_copies};
use crate::Result;

/// The bytes that one side of an operation touches, relative to that side's start.
#[derive(Clone, Copy, Debug)]
pub struct Shape<'a> {
    /// Without one, the shape is `count` bytes in a row.
    pub(super) layout: Option<&'a Layout>,
    pub(super) count: usize,
}

impl<'a> Shape<'a> {
    /// One block at offset 0.
    #[inline]
    pub const fn contiguous(bytes: usize) -> Self {
        Self { layout: None, count: bytes }
    }

    /// `count` copies of `layout`, each its [extent](Layout::extent) past the last.
    #[inline]
    pub fn of(layout: &'a Layout, count: usize) -> Self {
        if count == 0 || layout.bytes() == 0 {
            Self::contiguous(0)
        } else {
            Self { layout: Some(layout), count }
        }
    }

    /// Its length, if it has no layout.
    #[inline(always)]
    pub(crate) fn as_block(self) -> Option<usize> {
        self.layout.is_none().then_some(self.count)
    }

    /// The total size of the blocks, or `None` if it overflows.
    #[inline]
    pub fn total_bytes(self) -> Option<usize> {
        self.layout.map_or(1, Layout::bytes).checked_mul(self.count)
    }

    /// The offsets from the lowest byte to just past the highest; `0..0` if there is none.
    ///
    /// `None` if either end, or the distance between them, overflows.
    #[inline]
    pub fn span(self) -> Option<Range<isize>> {
        match self.layout {
            None => Some(0..self.count.try_into().ok()?),
            Some(layout) => span_of_copies(layout.span(), self.count, layout.extent),
        }
    }

    /// Whether this is at most one block. It starts where the [span](Self::span) does, which need
    /// not be at offset 0.
    #[inline]
    pub fn is_contiguous(self) -> bool {
        self.layout
            .is_none_or(|layout| layout.as_one_run(self.count).is_some_and(|run| run.count == 1))
    }

    /// Whether the size of every block is a multiple of `element_bytes`.
    #[inline]
    pub(crate) fn holds_whole(self, element_bytes: usize) -> bool {
        let granule_bytes = match self.layout {
            Some(layout) if !self.is_contiguous() => Some(layout.root.granule_bytes),
            _ => self.total_bytes(),
        };
        granule_bytes.is_some_and(|bytes| bytes.is_multiple_of(element_bytes))
    }
}

impl Layout {
    /// The first `bytes` bytes of a shape, or all of it if it is shorter.
    pub fn prefix(shape: Shape<'_>, bytes: usize) -> Result<Self> {
        shape.span().ok_or_else(overflow)?;
        let bytes = bytes.min(shape.total_bytes().ok_or_else(overflow)?);
        let Some(Self { root, extent }) = shape.layout else { return Self::contiguous(bytes) };
        Self::build(|builder| builder.push_prefix(root, *extent, bytes))
    }
}
