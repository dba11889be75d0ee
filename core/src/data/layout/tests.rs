//! Layouts and strips, by known cases and against a plain list of every byte's offset.

use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::run::Run;
use super::*;
use crate::{ErrorKind, Result};

fn strip<const N: usize>(bytes: usize, count: usize, sides: [(isize, isize); N]) -> Strip<N> {
    Strip { bytes, count, offsets: sides.map(|side| side.0), strides: sides.map(|side| side.1) }
}

#[test]
fn regular_blocks_are_one_run_however_they_are_described() -> Result<()> {
    let half = Layout::strided(512, 8, 24)?;
    for layout in [
        Layout::strided(1024, 8, 24)?,
        Layout::indexed((0..1024).flat_map(|n| [(24 * n, 3), (-5, 0), (24 * n + 3, 5)]))?,
        Layout::subarray(&[32, 32, 3], &[32, 32, 1], &[0, 0, 0], 8)?,
        Layout::contiguous(8)?.repeated(1024, 24)?,
        half.repeated(2, 512 * 24)?,
        Layout::concat([(0, &half), (512 * 24, &half)])?,
    ] {
        assert_eq!(layout.root.list.runs, [Run { offset: 0, bytes: 8, count: 1024, stride: 24 }]);
    }
    Ok(())
}

#[test]
fn a_huge_vector_takes_no_memory() -> Result<()> {
    let layout = Layout::strided(1 << 40, 1, -2)?.repeated(1 << 10, -2 << 40)?;
    assert_eq!((layout.bytes(), layout.span()), (1 << 50, 2 - (2 << 50)..1));
    assert_eq!(Layout::contiguous(0)?.repeated(usize::MAX, isize::MAX)?.span(), 0..0);
    Ok(())
}

#[test]
fn what_is_repeated_or_joined_is_stored_once() -> Result<()> {
    let item = Layout::indexed([(0, 1), (2, 2)])?;
    let array = item.repeated(1 << 20, 8)?.repeated(1 << 20, 1 << 24)?;
    let doubled = (3..43).try_fold(item, |old, n| Layout::concat([(0, &old), (1 << n, &old)]))?;
    for layout in [array, doubled] {
        assert_eq!(layout.bytes(), 3 << 40);
        let most = Layout::prefix(Shape::of(&layout, 2), (3 << 40) - 1)?;
        assert_eq!(most.span(), 0..layout.span().end - 1);
        let start = Layout::prefix(Shape::of(&most, 1), 600)?;
        assert_eq!(walk([Shape::of(&start, 1)]), [copies(&[0, 2, 3], 200, 8)]);
    }
    Ok(())
}

/// A frame of the stack for each level would overflow a test thread's.
#[test]
fn nesting_has_no_limit() -> Result<()> {
    const LEVELS: isize = 100_000;
    let item = Layout::indexed([(0, 1), (2, 2)])?;
    let nested =
        (1..LEVELS).try_fold(item.clone(), |old, _| Layout::concat([(0, &item), (8, &old)]))?;
    let most = Layout::prefix(Shape::of(&nested, 1), nested.bytes() - 3)?;
    for (layout, items) in [(nested, LEVELS), (most, LEVELS - 1)] {
        assert!(walk([Shape::of(&layout, 1)]) == [copies(&[0, 2, 3], items as usize, 8)]);
    }
    Ok(())
}

#[test]
fn regular_shapes_make_one_strip() -> Result<()> {
    let vector = Layout::strided(1024, 8, 32)?;
    let padded = Layout::indexed([(4, 8)])?.with_extent(-16);
    let shapes = [Shape::contiguous(8192), Shape::of(&vector, 1), Shape::of(&padded, 1024)];
    assert_eq!(Vec::from_iter(strips(shapes)), [strip(8, 1024, [(0, 8), (0, 32), (4, -16)])]);
    Ok(())
}

#[test]
fn plain_shapes_make_one_strip_unless_they_are_empty() {
    assert_eq!(Vec::from_iter(strips([Shape::contiguous(5); 2])), [strip(5, 1, [(0, 5); 2])]);
    assert_eq!(strips([Shape::contiguous(0); 2]).next(), None);
}

#[test]
fn a_long_block_is_sliced_to_fit_the_other_side() -> Result<()> {
    let (long, short) = (Layout::strided(2, 12, 100)?, Layout::strided(6, 4, 10)?);
    assert_eq!(
        Vec::from_iter(strips([Shape::of(&long, 1), Shape::of(&short, 1)])),
        [strip(4, 3, [(0, 4), (0, 10)]), strip(4, 3, [(100, 4), (30, 10)])]
    );
    Ok(())
}

#[test]
fn impossible_layouts_are_refused() -> Result<()> {
    let irregular = Layout::indexed([(0, 1), (2, 2)])?;
    let refusals = [
        (Layout::contiguous(usize::MAX), "address space"),
        (Layout::strided(usize::MAX, 2, 2), "address space"),
        (Layout::strided(1 << 62, 4, 0), "address space"),
        (Layout::strided(3, 1, isize::MAX), "address space"),
        (Layout::strided(2, 1, isize::MIN), "address space"),
        (Layout::indexed([(isize::MAX, 1)]), "address space"),
        (Layout::indexed([(isize::MIN, 1), (0, 1)]), "address space"),
        (Layout::concat([(isize::MAX - 1, &irregular)]), "address space"),
        (irregular.repeated(usize::MAX, 8), "address space"),
        (Layout::subarray(&[1 << 40, 1 << 40], &[1, 1], &[0, 0], 1), "address space"),
        (Layout::subarray(&[4], &[2], &[3], 1), "inside the array"),
        (Layout::subarray(&[4], &[2], &[usize::MAX], 1), "inside the array"),
        (Layout::subarray(&[4, 4], &[2], &[0, 0], 1), "every axis"),
    ];
    for (layout, complaint) in refusals {
        let error = layout.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Argument && error.to_string().contains(complaint),
            "{error}"
        );
    }
    Ok(())
}

#[test]
fn a_shape_that_overflows_has_no_measure() -> Result<()> {
    let word = Layout::contiguous(8)?;
    assert_eq!(Shape::of(&word, 1 << 61).total_bytes(), None);
    assert_eq!(Shape::of(&word, 1 << 60).span(), None);
    assert_eq!(Shape::of(&word.with_extent(isize::MIN), 2).span(), None);
    assert_eq!(Shape::contiguous(usize::MAX).span(), None);
    Ok(())
}

/// A layout, and what it should be.
#[derive(Clone, Debug)]
struct Sample {
    layout: Layout,
    offsets: Vec<isize>,
    extent: isize,
}

impl Sample {
    fn new(layout: Result<Layout>, offsets: impl IntoIterator<Item = isize>) -> Self {
        let offsets = Vec::from_iter(offsets);
        Self { layout: layout.unwrap(), extent: span(&offsets).len() as isize, offsets }
    }
}

fn span(offsets: &[isize]) -> Range<isize> {
    offsets.iter().min().zip(offsets.iter().max()).map_or(0..0, |(&low, &high)| low..high + 1)
}

fn block(offset: isize, bytes: usize) -> Vec<isize> {
    (offset..).take(bytes).collect()
}

fn copies(offsets: &[isize], count: usize, stride: isize) -> Vec<isize> {
    (0..count as isize).flat_map(|n| offsets.iter().map(move |at| at + n * stride)).collect()
}

fn block_sizes(offsets: &[isize]) -> Vec<usize> {
    offsets.chunk_by(|a, b| a + 1 == *b).map(<[_]>::len).collect()
}

fn subarrays() -> impl Strategy<Value = Sample> {
    let margins_and_subsize = (0..2usize, 0..4usize, 0..2usize);
    (vec(margins_and_subsize, 0..4), 1..3usize).prop_map(|(axes, element_bytes)| {
        let sizes = Vec::from_iter(axes.iter().map(|(before, size, after)| before + size + after));
        let (starts, subsizes): (Vec<_>, Vec<_>) = axes.iter().map(|axis| (axis.0, axis.1)).unzip();
        let is_inside = |mut index: usize| {
            (0..axes.len()).rev().all(|axis| {
                let position = index % sizes[axis];
                index /= sizes[axis];
                (starts[axis]..starts[axis] + subsizes[axis]).contains(&position)
            })
        };
        let extent = (sizes.iter().product::<usize>() * element_bytes) as isize;
        let offsets = (0..extent).filter(|&at| is_inside(at as usize / element_bytes));
        let layout = Layout::subarray(&sizes, &subsizes, &starts, element_bytes);
        Sample { extent, ..Sample::new(layout, offsets) }
    })
}

/// The numbers are small, so that blocks often touch, overlap and fall into step.
fn samples() -> impl Strategy<Value = Sample> {
    let (small, distance) = (|| 0..5usize, || -6..10isize);
    let leaves = prop_oneof![
        (small(), small(), distance()).prop_map(|(count, bytes, stride)| {
            Sample::new(
                Layout::strided(count, bytes, stride),
                copies(&block(0, bytes), count, stride),
            )
        }),
        vec((distance(), small()), 0..6).prop_map(|blocks| {
            let offsets = blocks.iter().flat_map(|&(offset, bytes)| block(offset, bytes));
            Sample::new(Layout::indexed(blocks.clone()), offsets)
        }),
        subarrays(),
    ];
    leaves.prop_recursive(3, 8, 3, move |inner| {
        prop_oneof![
            (inner.clone(), prop_oneof![small(), 9..14usize], distance()).prop_map(
                |(old, count, stride)| {
                    Sample::new(
                        old.layout.repeated(count, stride),
                        copies(&old.offsets, count, stride),
                    )
                }
            ),
            vec((distance(), inner.clone()), 0..4).prop_map(|parts| {
                let layout = Layout::concat(parts.iter().map(|(shift, old)| (*shift, &old.layout)));
                let moved = parts.into_iter().flat_map(|(shift, old)| {
                    old.offsets.into_iter().map(move |offset| offset + shift)
                });
                Sample::new(layout, moved)
            }),
            (inner, distance()).prop_map(|(old, extent)| {
                Sample { extent, ..Sample::new(Ok(old.layout.with_extent(extent)), old.offsets) }
            }),
        ]
    })
}

fn walk<const N: usize>(shapes: [Shape<'_>; N]) -> [Vec<isize>; N] {
    let mut sides = [const { Vec::new() }; N];
    for Strip { bytes, count, offsets, strides } in strips(shapes) {
        assert!(bytes > 0 && count > 0);
        for (side, visited) in sides.iter_mut().enumerate() {
            visited.extend(copies(&block(offsets[side], bytes), count, strides[side]));
        }
    }
    sides
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn layouts_match_their_bytes(Sample { layout, offsets, extent } in samples()) {
        assert_eq!((layout.bytes(), layout.extent()), (offsets.len(), extent));
        assert_eq!(layout.span(), span(&offsets));
        let blocks = layout.root.list.runs.iter().flat_map(|run| vec![run.bytes; run.count]);
        assert!(!layout.root.children.is_empty() || blocks.eq(block_sizes(&offsets)));
    }

    #[test]
    fn shapes_match_their_bytes(sample in samples(), count in 0..4usize) {
        let shape = Shape::of(&sample.layout, count);
        let offsets = copies(&sample.offsets, count, sample.extent);
        let blocks = block_sizes(&offsets);
        assert_eq!((shape.total_bytes(), shape.span()), (Some(offsets.len()), Some(span(&offsets))));
        assert_eq!(shape.is_contiguous(), blocks.len() <= 1);
        for element_bytes in 1..=4 {
            let whole = blocks.iter().all(|bytes| bytes % element_bytes == 0);
            // Blocks of different children are not merged, and so may be refused.
            let (holds, is_nested) = (shape.holds_whole(element_bytes), !sample.layout.root.children.is_empty());
            assert!(holds == whole || (is_nested && whole));
        }
        assert_eq!(walk([shape]), [offsets]);
    }

    #[test]
    fn a_prefix_is_the_first_bytes(sample in samples(), count in 0..4usize, bytes in 0..400usize) {
        let prefix = Layout::prefix(Shape::of(&sample.layout, count), bytes).unwrap();
        let mut offsets = copies(&sample.offsets, count, sample.extent);
        offsets.truncate(bytes);
        assert_eq!(walk([Shape::of(&prefix, 1)]), [offsets]);
    }

    #[test]
    fn strips_visit_every_byte_in_order(a in samples(), b in samples()) {
        let (a_bytes, b_bytes) = (a.offsets.len(), b.offsets.len());
        let total = a_bytes * b_bytes;
        prop_assume!(total < 20_000);
        let shapes = [Shape::of(&a.layout, b_bytes), Shape::of(&b.layout, a_bytes), Shape::contiguous(total)];
        let expected = [copies(&a.offsets, b_bytes, a.extent), copies(&b.offsets, a_bytes, b.extent), block(0, total)];
        assert_eq!(walk(shapes), expected);
        for bytes in [2, 3].into_iter().filter(|&bytes| shapes.iter().all(|shape| shape.holds_whole(bytes))) {
            assert!(strips(shapes).all(|strip| strip.bytes % bytes == 0));
        }
    }
}
