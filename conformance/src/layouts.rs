//! Layouts select the right elements, on either side.

use farside::raw::{Assert, Element, Layout, Place, Shape};
use farside::{ErrorKind, Op, Result};

use crate::dynamic::load;
use crate::fixture::{Fixture, sink, source};
use crate::support::Check;

crate::cases!(
    one_element_on_each_side: 1 on every_flavour,
    fetching_into_a_layout_and_replacing_from_one: 1 on every_flavour,
    every_constructor_on_both_sides: 1 on every_flavour,
    no_limit_on_blocks: 1 on every_flavour,
    a_displacement_and_an_offset_wrap_into_an_address: 1 on dynamic,
    impossible_layouts_are_refused: 1,
);

/// Selects these 32-bit elements, in this order.
fn picking(elements: &[usize]) -> Result<Layout> {
    Layout::indexed(elements.iter().map(|&element| (4 * element as isize, 4)))
}

fn one_element_on_each_side(check: &Check) -> Result<()> {
    let (window, values) = (check.window::<i32>(8)?, [0, 0, 7]);
    let (third, sixth) = (picking(&[2])?, picking(&[5])?);
    let place = window.place(check.next(), 0, Shape::of(&sixth, 1));
    window.fence(Assert::NONE)?;
    // SAFETY: the layout stays inside the values, which outlive the epoch.
    unsafe {
        window.accumulate(source(&values, Shape::of(&third, 1)), place, Element::I32, Op::Sum)
    }?;
    window.fence(Assert::NO_SUCCEED)?;
    check.same(&window.peek::<i32>(), &[0, 0, 0, 0, 0, 7, 0, 0]);
    window.free()
}

fn fetching_into_a_layout_and_replacing_from_one(check: &Check) -> Result<()> {
    let (window, values, mut fetched) = (check.window::<i32>(1)?, [-2, 9], [-1; 3]);
    let second = picking(&[1])?;
    let (second, place) =
        (Shape::of(&second, 1), window.place(check.next(), 0, Shape::contiguous(4)));
    let nothing = source::<i32>(&[], Shape::contiguous(0));
    window.poke(&[11]);
    window.fence(Assert::NONE)?;
    // SAFETY: the layout stays inside both buffers, which outlive the epoch.
    unsafe {
        window.get_accumulate(
            nothing,
            sink(&mut fetched, second),
            place,
            Element::I32,
            Op::NoOp,
        )?;
        window.accumulate(source(&values, second), place, Element::I32, Op::Replace)?;
    }
    window.fence(Assert::NO_SUCCEED)?;
    check.equal((fetched, window.peek::<i32>()), ([-1, 11, -1], vec![9]));
    window.free()
}

/// Puts from each layout to each other one, and gets back the same way.
fn every_constructor_on_both_sides(check: &Check) -> Result<()> {
    const ROOM: usize = 24;
    let (one, two) = (Layout::contiguous(4)?, Layout::strided(2, 4, 8)?);
    let layouts = [
        (Layout::contiguous(16)?, 1, [0, 1, 2, 3]),
        (Layout::strided(2, 8, 20)?, 1, [0, 1, 5, 6]),
        (Layout::subarray(&[2, 3, 4], &[2, 1, 2], &[0, 2, 1], 4)?, 1, [9, 10, 21, 22]),
        (Layout::indexed([(28, 8), (60, 0), (12, 4), (0, 4)])?, 1, [7, 8, 3, 0]),
        (Layout::concat([(40, &two.repeated(2, -36)?)])?, 1, [10, 12, 1, 3]),
        (Layout::concat([(16, &one), (0, &two), (20, &one)])?, 1, [4, 0, 2, 5]),
        (two.with_extent(4), 2, [0, 2, 1, 3]),
    ];
    let pairs = || layouts.iter().flat_map(|ours| layouts.iter().map(move |theirs| (ours, theirs)));
    let (values, rooms) = (Vec::from_iter(1..=ROOM as i32), layouts.len().pow(2));
    let window = check.window::<i32>(rooms * ROOM)?;
    let [mut fetched, mut right_fetched, mut right_put] = [(); 3].map(|()| vec![0; rooms * ROOM]);
    for is_put in [true, false] {
        window.fence(Assert::NONE)?;
        for ((ours, theirs), at) in pairs().zip((0..).step_by(ROOM)) {
            let shape = Shape::of(&ours.0, ours.1);
            let place = window.place(check.next(), at, Shape::of(&theirs.0, theirs.1));
            // SAFETY: each layout stays inside a room, and the buffers outlive the epoch.
            unsafe {
                match is_put {
                    true => window.put_shaped(source(&values, shape), place),
                    false => window.get_shaped(sink(&mut fetched[at..], shape), place),
                }
            }?;
            for (here, there) in ours.2.into_iter().zip(theirs.2) {
                (right_fetched[at + here], right_put[at + there]) = (values[here], values[here]);
            }
        }
    }
    window.fence(Assert::NO_SUCCEED)?;
    check.same(&window.peek::<i32>(), &right_put);
    check.same(&fetched, &right_fetched);
    window.free()
}

/// Rank 0 adds through an irregular layout, then reads back through it.
fn no_limit_on_blocks(check: &Check) -> Result<()> {
    const COUNTS: [usize; 3] = [256, 4096, 131_072];
    let element_of = |block: usize| 3 * block + block.count_ones() as usize % 2;
    let (target, room) = (check.last(), 3 * COUNTS[2]);
    let window = check.window::<f32>(if check.rank() == target { room } else { 0 })?;
    if check.rank() != 0 && check.rank() != target {
        check.barrier()?;
        return window.free();
    }
    let mut right = vec![0.0; room];
    for blocks in COUNTS {
        check.trying(blocks);
        let elements = Vec::from_iter((0..blocks).map(element_of));
        elements.iter().for_each(|&element| right[element] += 1.0);
        if check.rank() == 0 {
            let (layout, ones) = (picking(&elements)?, vec![1.0_f32; blocks]);
            let (shape, mut fetched) = (Shape::of(&layout, 1), vec![0.0; 3 * blocks]);
            let (origin, place) =
                (source(&ones, Shape::contiguous(4 * blocks)), window.place(target, 0, shape));
            window.lock_all(Assert::NONE)?;
            // SAFETY: the shapes stay inside their buffers, which outlive the epoch.
            unsafe {
                window.accumulate(origin, place, Element::F32, Op::Sum)?;
                window.flush(target)?;
                window.get_shaped(sink(&mut fetched, shape), place)?;
            }
            window.unlock_all()?;
            check.same(&fetched, &right[..3 * blocks]);
        }
    }
    check.barrier()?;
    if check.rank() == target {
        check.same(&window.own::<f32>(), &right);
    }
    window.free()
}

fn a_displacement_and_an_offset_wrap_into_an_address(check: &Check) -> Result<()> {
    let (window, target, mut fetched) = (Fixture::bare_dynamic(check)?, check.next(), [0_u64; 2]);
    let (start, address) = window.attach_new(&[1, 2, 3])?;
    let beyond = check.all_gather(&address)?[target].displacement() as isize + 64;
    let (ends, both) = (Layout::indexed([(beyond + 16, 8), (beyond, 8)])?, Shape::contiguous(16));
    let place =
        |displacement: isize| Place::new(target, displacement as usize, Shape::of(&ends, 1));
    let (origin, result) = (source(&[10_u64, 20], both), sink(&mut fetched, both));
    window.fence(Assert::NONE)?;
    // SAFETY: both buffers hold 16 bytes, and outlive the epoch.
    unsafe { window.get_accumulate(origin, result, place(-64), Element::U64, Op::Sum) }?;
    window.fence(Assert::NO_SUCCEED)?;
    window.lock_all(Assert::NONE)?;
    for displacement in [-72, -beyond - 8, isize::MIN] {
        // SAFETY: as above.
        check.refused(unsafe { window.put_shaped(origin, place(displacement)) }, ErrorKind::Range);
    }
    window.unlock_all()?;
    check.barrier()?;
    check.equal((fetched, load(&window, start)), ([3, 1], [21, 2, 13]));
    window.free()
}

fn impossible_layouts_are_refused(check: &Check) -> Result<()> {
    let word = Layout::contiguous(8)?;
    for layout in [
        Layout::contiguous(usize::MAX),
        Layout::strided(3, 8, isize::MAX),
        Layout::indexed([(isize::MAX, 8)]),
        Layout::subarray(&[4, 4], &[2, 2], &[0, 3], 8),
        Layout::subarray(&[4, 4], &[2], &[0, 0], 8),
        Layout::concat([(isize::MAX, &word)]),
        word.repeated(usize::MAX, 8),
    ] {
        check.refused(layout, ErrorKind::Argument);
    }
    Ok(())
}
