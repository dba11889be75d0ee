//! Walks several shapes in step, in pieces that one strided loop can handle.

use super::Shape;
use super::run::Run;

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
        *run = layout.map_or(Some(Run::block(0, count)), |it| it.as_one_run(count, it.extent))?;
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
#[derive(Clone, Default)]
struct Cursor<'a> {
    /// The blocks of the current run that are not finished. They have no bytes at the end.
    run: Run,
    /// How much of the first of them is behind us.
    bytes_done: usize,
    runs: &'a [Run],
    next_run: usize,
    copy_offset: isize,
    copies_to_come: usize,
    extent: isize,
}

impl<'a> Cursor<'a> {
    #[inline]
    fn new(Shape { layout, count }: Shape<'a>) -> Self {
        let Some(layout) = layout else {
            return Self { run: Run::block(0, count), ..Self::default() };
        };
        let (runs, extent) = (layout.runs(), layout.extent);
        if let Some(run) = layout.as_one_run(count, extent) {
            return Self { run, ..Self::default() };
        }
        let copies_to_come = count - 1;
        Self { run: runs[0], runs, next_run: 1, copies_to_come, extent, ..Self::default() }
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
            let distance = self.run.stride.wrapping_mul(count as isize);
            self.run.offset = self.run.offset.wrapping_add(distance);
        } else {
            self.run = self.take_next_run().unwrap_or_default();
        }
    }

    #[inline]
    fn take_next_run(&mut self) -> Option<Run> {
        if self.next_run == self.runs.len() {
            self.copies_to_come = self.copies_to_come.checked_sub(1)?;
            self.copy_offset = self.copy_offset.wrapping_add(self.extent);
            self.next_run = 0;
        }
        let run = self.runs[self.next_run];
        self.next_run += 1;
        Some(Run { offset: run.offset.wrapping_add(self.copy_offset), ..run })
    }
}
