//! Walks several shapes in step, in strips that one strided loop can handle.

use super::run::{Run, offset_of_copy};
use super::tree::Child;
use super::{Layout, Shape};

/// `count` blocks of `bytes` in each of `N` shapes. Neither number is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Strip<const N: usize> {
    pub bytes: usize,
    pub count: usize,
    /// Where the first block is, in each shape.
    pub offsets: [isize; N],
    /// From one block to the next, in each shape.
    pub strides: [isize; N],
}

/// Cuts shapes into strips, in order, each as long as their runs allow. None may be shorter than
/// the first, with which the strips end.
///
/// The offsets mean nothing for a shape whose [span](Shape::span) overflows.
#[inline(always)]
pub(crate) fn strips<const N: usize>(
    shapes: [Shape<'_>; N],
) -> impl Iterator<Item = Strip<N>> + Clone {
    match only_strip(&shapes) {
        Some(strip) => Strips::One(Some(strip).filter(|strip| strip.bytes > 0)),
        None => Strips::Walk(shapes.map(Cursor::new)),
    }
}

/// All of the first shape, if it is one run and the others are its like, or single blocks.
#[inline(always)]
fn only_strip<const N: usize>(shapes: &[Shape<'_>; N]) -> Option<Strip<N>> {
    let mut runs = [Run::default(); N];
    for (run, &Shape { layout, count }) in runs.iter_mut().zip(shapes) {
        *run = layout.map_or(Some(Run::block(0, count)), |it| it.as_one_run(count))?;
    }
    let Run { bytes, count, .. } = *runs.iter().find(|run| run.count > 1).unwrap_or(&runs[0]);
    let mut strip = Strip { bytes, count, offsets: [0; N], strides: [bytes as isize; N] };
    for (side, run) in runs.iter().enumerate() {
        strip.offsets[side] = run.offset;
        if run.count > 1 {
            strip.strides[side] = (run.bytes == bytes).then_some(run.stride)?;
        }
    }
    (bytes.checked_mul(count)? == runs[0].bytes.checked_mul(runs[0].count)?).then_some(strip)
}

#[derive(Clone)]
enum Strips<'a, const N: usize> {
    /// Setting up cursors would cost more than a small operation does.
    One(Option<Strip<N>>),
    Walk([Cursor<'a>; N]),
}

impl<const N: usize> Iterator for Strips<'_, N> {
    type Item = Strip<N>;

    #[inline(always)]
    fn next(&mut self) -> Option<Strip<N>> {
        match self {
            Self::One(strip) => strip.take(),
            Self::Walk(cursors) => next_strip(cursors),
        }
    }
}

fn next_strip<const N: usize>(cursors: &mut [Cursor<'_>; N]) -> Option<Strip<N>> {
    let bytes = cursors.iter().map(Cursor::bytes_left_in_block).min().filter(|&bytes| bytes > 0)?;
    let mut strip = Strip { bytes, count: usize::MAX, offsets: [0; N], strides: [0; N] };
    for (side, cursor) in cursors.iter().enumerate() {
        let offer = cursor.offer(bytes);
        strip.count = strip.count.min(offer.count);
        (strip.offsets[side], strip.strides[side]) = (offer.offset, offer.stride);
    }
    for cursor in cursors {
        cursor.advance(bytes, strip.count);
    }
    Some(strip)
}

/// A position in a shape. Its sums wrap, since the position past the last block need not fit.
///
/// It keeps no stack, so that any depth of nesting needs no allocation. It knows its leaf and the
/// leaf's siblings, and past those it finds its way from the root again, by its count of bytes.
#[derive(Clone, Default)]
struct Cursor<'a> {
    /// The blocks of the current run that are not finished. They have no bytes at the end.
    run: Run,
    /// How much of the first of them is behind us.
    bytes_done: usize,
    /// The leaf's.
    runs: &'a [Run],
    next_run: usize,
    copy_offset: isize,
    copies_to_come: usize,
    copy_stride: isize,
    /// The children that follow the leaf, and where their parent lies.
    siblings: &'a [Child],
    parent_offset: isize,
    /// The shape, if it is more than one run.
    whole: Option<(&'a Layout, usize)>,
    /// The total up to the end of the leaf's last copy.
    bytes_entered: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    fn new(Shape { layout, count }: Shape<'a>) -> Self {
        let Some(layout) = layout else {
            return Self { run: Run::block(0, count), ..Self::default() };
        };
        if let Some(run) = layout.as_one_run(count) {
            return Self { run, ..Self::default() };
        }
        let mut cursor = Self { whole: Some((layout, count)), ..Self::default() };
        cursor.run = cursor.take_next_run().unwrap_or_default();
        cursor
    }

    #[inline]
    fn bytes_left_in_block(&self) -> usize {
        self.run.bytes - self.bytes_done
    }

    /// The most blocks of `bytes` that follow evenly: the run's own, or slices of its first.
    #[inline]
    fn offer(&self, bytes: usize) -> Run {
        if bytes == self.run.bytes && self.run.count > 1 {
            return self.run;
        }
        Run {
            offset: self.run.offset.wrapping_add_unsigned(self.bytes_done),
            bytes,
            count: self.bytes_left_in_block() / bytes,
            stride: bytes as isize,
        }
    }

    /// Passes `count` of the blocks on offer.
    #[inline]
    fn advance(&mut self, bytes: usize, count: usize) {
        if bytes == self.run.bytes {
            return self.finish_blocks(count);
        }
        self.bytes_done += bytes * count;
        if self.bytes_done == self.run.bytes {
            self.bytes_done = 0;
            self.finish_blocks(1);
        }
    }

    #[inline]
    fn finish_blocks(&mut self, count: usize) {
        self.run.count -= count;
        if self.run.count > 0 {
            self.run.offset = offset_of_copy(self.run.offset, count, self.run.stride);
        } else {
            self.run = self.take_next_run().unwrap_or_default();
        }
    }

    #[inline]
    fn take_next_run(&mut self) -> Option<Run> {
        if self.next_run == self.runs.len() {
            if self.copies_to_come == 0 {
                self.enter_next_leaf()?;
            } else {
                self.copies_to_come -= 1;
                self.copy_offset = self.copy_offset.wrapping_add(self.copy_stride);
            }
            self.next_run = 0;
        }
        self.next_run += 1;
        Some(self.runs[self.next_run - 1].moved(self.copy_offset))
    }

    #[inline(never)]
    fn enter_next_leaf(&mut self) -> Option<()> {
        let (layout, mut count) = self.whole?;
        if self.bytes_entered >= layout.bytes().saturating_mul(count) {
            return None;
        }
        let (mut node, mut offset, mut stride) = (&*layout.root, 0, layout.extent);
        // The bytes that lie behind us in the next sibling's parent, or else in the whole shape.
        let mut skip = self.siblings.first().map_or(self.bytes_entered, |next| next.bytes_before);
        loop {
            if let Some(child) = self.siblings.split_off_first() {
                (node, count, stride) = (&child.node, child.count, child.stride);
                offset = self.parent_offset.wrapping_add(child.offset);
                skip -= child.bytes_before;
            }
            if node.children.is_empty() {
                break;
            }
            self.parent_offset = offset_of_copy(offset, skip / node.list.bytes, stride);
            skip %= node.list.bytes;
            self.siblings = &node.children[node.child_with(skip)..];
        }
        (self.runs, self.copies_to_come) = (&node.list.runs, count - 1);
        (self.copy_offset, self.copy_stride) = (offset, stride);
        self.bytes_entered =
            self.bytes_entered.saturating_add(node.list.bytes.saturating_mul(count));
        Some(())
    }
}
