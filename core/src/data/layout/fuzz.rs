//! Constructors and strips, with numbers of any size, against a list of blocks in wider integers.

use std::ops::Range;

use farside_fuzz::{Input, fuzz};

use super::*;
use crate::Result;

/// A longer list is not kept, and only its measures are checked.
const BLOCKS_MAX: usize = 256;

type Block = Range<i128>;

#[derive(Clone, Debug, PartialEq)]
struct Model {
    bytes: i128,
    span: Block,
    /// Those that touch are merged.
    blocks: Option<Vec<Block>>,
}

impl Model {
    fn block(offset: i128, bytes: usize) -> Self {
        let span = if bytes == 0 { 0..0 } else { offset..offset + bytes as i128 };
        let blocks = Some(Vec::from_iter((bytes > 0).then(|| span.clone())));
        Self { bytes: bytes as i128, span, blocks }
    }

    fn empty() -> Self {
        Self::block(0, 0)
    }

    fn then(mut self, shift: i128, next: &Self) -> Self {
        if next.bytes == 0 {
            return self;
        }
        let moved = |block: &Block| block.start + shift..block.end + shift;
        let Range { start, end } = moved(&next.span);
        self.span = match self.bytes {
            0 => start..end,
            _ => self.span.start.min(start)..self.span.end.max(end),
        };
        self.bytes += next.bytes;
        self.blocks = self.blocks.zip(next.blocks.as_ref()).map(|(mut blocks, more)| {
            for block in more.iter().map(moved) {
                match blocks.last_mut() {
                    Some(last) if last.end == block.start => last.end = block.end,
                    _ => blocks.push(block),
                }
            }
            blocks
        });
        self.blocks.take_if(|blocks| blocks.len() > BLOCKS_MAX);
        self
    }

    fn copies(&self, count: usize, stride: isize) -> Self {
        if count <= BLOCKS_MAX {
            return (0..count as i128)
                .fold(Self::empty(), |all, n| all.then(n * stride as i128, self));
        }
        // Anything this large is refused, and the clamps keep the model itself from overflowing.
        let clamped = |number: i128| number.clamp(-1 << 100, 1 << 100);
        let ends = self.clone().then(clamped((count - 1) as i128 * stride as i128), self);
        let bytes = clamped(self.bytes.saturating_mul(count as i128));
        Self { bytes, blocks: ends.blocks.filter(|_| bytes == 0), ..ends }
    }

    fn prefix(&self, mut bytes: usize) -> Option<Self> {
        Some(self.blocks.as_ref()?.iter().fold(Self::empty(), |all, block| {
            let taken = bytes.min((block.end - block.start) as usize);
            bytes -= taken;
            all.then(0, &Self::block(block.start, taken))
        }))
    }

    fn span(&self) -> Option<Range<isize>> {
        isize::try_from(self.span.end - self.span.start).ok()?;
        Some(self.span.start.try_into().ok()?..self.span.end.try_into().ok()?)
    }

    fn fits(&self) -> bool {
        isize::try_from(self.bytes).is_ok() && self.span().is_some()
    }
}

type Sample = (Layout, Model);

fn any_subarray(input: &mut Input<'_>) -> Option<(Result<Layout>, Model)> {
    let axes = input.below(4);
    let mut numbers = |end| Vec::from_iter((0..axes).map(|_| input.number(end)));
    let (sizes, subsizes, starts) = (numbers(8), numbers(4), numbers(3));
    let element_bytes = input.number(4);
    let layout = Layout::subarray(&sizes, &subsizes, &starts, element_bytes);
    let (mut model, mut stride) = (Model::block(0, element_bytes), element_bytes as i128);
    for axis in (0..axes).rev() {
        let is_inside = starts[axis] as i128 + subsizes[axis] as i128 <= sizes[axis] as i128;
        let outer = stride.saturating_mul(sizes[axis] as i128);
        if !is_inside
            || [stride, outer, sizes[axis] as i128].iter().any(|&n| n > isize::MAX as i128)
        {
            assert!(layout.is_err());
            return None;
        }
        let row = model.copies(subsizes[axis], stride as isize);
        (model, stride) = (Model::empty().then(starts[axis] as i128 * stride, &row), outer);
    }
    // The corner of an empty box may lie past the end, and so overflow.
    if model.bytes == 0 && layout.is_err() {
        return None;
    }
    assert!(layout.iter().all(|layout| layout.extent() as i128 == stride));
    Some((layout, model))
}

fn any_layout(input: &mut Input<'_>, samples: &[Sample]) -> Option<(Result<Layout>, Model)> {
    let (old, model) = &samples[input.below(samples.len())];
    let (count, distance) = (input.number(5), input.distance(10));
    Some(match input.below(7) {
        0 => {
            let bytes = input.number(5);
            (
                Layout::strided(count, bytes, distance),
                Model::block(0, bytes).copies(count, distance),
            )
        }
        1 => {
            let blocks =
                Vec::from_iter((0..count % 8).map(|_| (input.distance(10), input.number(5))));
            let add = |all: Model, &(at, bytes)| all.then(at as i128, &Model::block(0, bytes));
            (Layout::indexed(blocks.clone()), blocks.iter().fold(Model::empty(), add))
        }
        2 => any_subarray(input)?,
        3 => (old.repeated(count, distance), model.copies(count, distance)),
        4 => {
            let (other, others_model) = &samples[input.below(samples.len())];
            let shift: isize = input.distance(10);
            let both =
                Model::empty().then(distance as i128, model).then(shift as i128, others_model);
            (Layout::concat([(distance, old), (shift, other)]), both)
        }
        5 => {
            let (bytes, whole) = (input.number(40), model.copies(count, old.extent()));
            let prefix = Some(&whole).filter(|whole| whole.fits())?.prefix(bytes)?;
            (Layout::prefix(Shape::of(old, count), bytes), prefix)
        }
        _ => (Ok(old.with_extent(distance)), model.clone()),
    })
}

/// Checks a shape's measures, and gives it if it is short enough to walk.
fn any_shape<'a>(input: &mut Input<'_>, (layout, model): &'a Sample) -> Option<(Shape<'a>, Model)> {
    let count = input.number(4);
    let (shape, model) = (Shape::of(layout, count), model.copies(count, layout.extent()));
    assert_eq!(shape.total_bytes(), model.bytes.try_into().ok());
    if !model.fits() {
        assert!(model.span().is_some() || shape.span().is_none());
        return None;
    }
    assert_eq!(shape.span(), model.span());
    let blocks = model.blocks.as_ref()?;
    assert_eq!(shape.is_contiguous(), blocks.len() <= 1);
    // It may refuse a shape whose copies only make whole elements together.
    let element_bytes = 1 + input.below(8);
    let is_whole = |block: &Block| (block.end - block.start) % element_bytes as i128 == 0;
    assert!(!shape.holds_whole(element_bytes) || blocks.iter().all(is_whole));
    Some((shape, model))
}

fn check_strips([(first, first_model), (second, second_model)]: [(Shape<'_>, Model); 2]) {
    let total = first_model.bytes.min(second_model.bytes) as usize;
    let mut walked = [(); 3].map(|()| Model::empty());
    for Strip { bytes, count, offsets, strides } in
        strips([Shape::contiguous(total), first, second])
    {
        assert!(bytes > 0 && count > 0);
        for (side, model) in walked.iter_mut().enumerate() {
            let strip = Model::block(0, bytes).copies(count, strides[side]);
            *model = std::mem::replace(model, Model::empty()).then(offsets[side] as i128, &strip);
        }
    }
    for (walked, whole) in walked.iter().zip([Model::block(0, total), first_model, second_model]) {
        let expected = whole.prefix(total).unwrap();
        assert_eq!((walked.bytes, &walked.span), (expected.bytes, &expected.span));
        assert!(walked.blocks.is_none() || walked.blocks == expected.blocks);
    }
}

#[test]
fn fuzz_layouts() {
    let (mut walks, mut refusals) = (0_u64, 0_u64);
    fuzz(5_000, |input| {
        let mut samples = vec![(Layout::contiguous(1).unwrap(), Model::block(0, 1))];
        for _ in 0..12 {
            let Some((layout, model)) = any_layout(input, &samples) else { continue };
            let layout = match layout {
                Ok(layout) => layout,
                Err(error) => {
                    assert!(!model.fits(), "{error}: {model:?}");
                    refusals += 1;
                    continue;
                }
            };
            assert!(model.fits(), "{layout:?} is not {model:?}");
            assert_eq!((layout.bytes() as i128, Some(layout.span())), (model.bytes, model.span()));
            samples.push((layout, model));
            let pair = [samples.len() - 1, input.below(samples.len())];
            if let [Some(first), Some(second)] = pair.map(|n| any_shape(input, &samples[n])) {
                check_strips([first, second]);
                walks += 1;
            }
        }
    });
    assert!(walks > 5000 && refusals > 100, "{walks} walks and {refusals} refusals");
}
