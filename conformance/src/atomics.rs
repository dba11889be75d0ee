//! Atomics lose nothing and keep their order, whichever node they come from.

use farside::raw::{Assert, Element};
use farside::{Op, Result};

use crate::support::{Check, pattern};

crate::cases!(
    fetch_add_hands_out_each_number_once: 1 on every_actor,
    all_64_bits_take_part: 1 on every_actor,
    mixed_operations_lose_nothing: 1 on every_actor,
    bulk_sums_are_atomic_against_single_ones: 2 on every_actor,
    long_sums_of_any_length: 1 on every_flavour,
    everyone_adds_to_everyone: 2 on every_actor,
    narrow_elements_leave_their_neighbours_alone: 1 on every_actor,
    one_origin_keeps_its_order: 1 on every_actor,
);

/// Far more are in flight than a queue holds, and the word's owner joins in.
fn fetch_add_hands_out_each_number_once(check: &Check) -> Result<()> {
    let each = check.repeats(5000);
    let window = check.window::<u64>(1)?;
    let mut numbers = vec![u64::MAX; each];
    window.lock_all(Assert::NONE)?;
    numbers.iter_mut().try_for_each(|number| window.add(1, number, 0, 0))?;
    window.unlock_all()?;
    check.equal(numbers.is_sorted(), true);
    let gathered = check.all_gather_bytes(bytemuck::cast_slice(&numbers))?.concat();
    let mut everyones: Vec<u64> = bytemuck::pod_collect_to_vec(&gathered);
    everyones.sort_unstable();
    check.same(&everyones, &Vec::from_iter(0..(each * check.size()) as u64));
    window.free()
}

/// Would show a swapped byte order, a narrow add, or a compare that ignores bits.
fn all_64_bits_take_part(check: &Check) -> Result<()> {
    const VALUE: u64 = 0x0102_0304_ffff_ffff;
    let (window, target) = (check.window::<u64>(3)?, check.next());
    window.store(&[1, VALUE, 2]);
    check.barrier()?;
    window.lock_all(Assert::NONE)?;
    check.equal(window.swap_if(VALUE ^ (1 << 63), 9, target, 1)?, VALUE);
    let mut earlier = [0; 2];
    window.add(1, &mut earlier[0], target, 1)?;
    window.add(u64::MAX - 1, &mut earlier[1], target, 1)?;
    check.equal(window.swap_if(VALUE - 1, !VALUE, target, 1)?, VALUE - 1);
    check.equal(earlier, [VALUE, VALUE + 1]);
    window.unlock_all()?;
    check.barrier()?;
    check.same(&window.own::<u64>(), &[1, !VALUE, 2]);
    window.free()
}

/// The owner, its neighbours and remote ranks all work on one element. Sums and swaps count;
/// the other operations leave the count alone, unless they write back a stale one.
fn mixed_operations_lose_nothing(check: &Check) -> Result<()> {
    const TOP: u64 = 1 << 31;
    let (window, target) = (check.window::<u64>(2)?, 0);
    window.lock_all(Assert::NONE)?;
    // The low bytes of a `u64` come first, so it can stand for the narrower element too.
    for (element, at) in [(Element::U64, 0), (Element::U32, 1)] {
        check.trying(element);
        let (cell, mut swaps) = (window.cells(element, target, at), 0_u64);
        let one = &1_u64.to_le_bytes()[..element.bytes()];
        let rounds =
            check.contend(check.repeats(if check.is_one_node { 2000 } else { 60 }), || {
                let [mut ignored, mut seen, mut found] = [[0_u64]; 3];
                cell.accumulate(Op::Sum, one)?;
                cell.accumulate(Op::Product, one)?;
                cell.fetch_and_op(Op::BitOr, &[TOP], &mut ignored)?;
                cell.fetch_and_op(Op::Sum, &[1], &mut seen)?;
                window.flush_local(target)?;
                cell.swap_if(&[seen[0] + 1], &[seen[0] + 2], &mut found)?;
                window.flush(target)?;
                swaps += u64::from(found[0] == seen[0] + 1);
                Ok(())
            })?;
        let swaps: u64 = check.all_gather(&swaps)?.iter().sum();
        check.equal(window.read::<u64>(target, at)?, TOP + 2 * rounds + swaps);
    }
    window.unlock_all()?;
    window.free()
}

fn bulk_sums_are_atomic_against_single_ones(check: &Check) -> Result<()> {
    let (window, target, times) = (check.window::<i32>(1024)?, check.last(), check.repeats(400));
    let (cells, ones) = (window.cells(Element::I32, target, 0), [1; 1024]);
    let mut fetched = vec![0; times];
    window.fence(Assert::NONE)?;
    if check.rank() == 0 {
        (0..times).try_for_each(|_| cells.accumulate(Op::Sum, &ones))?;
    } else if check.rank() == 1 {
        fetched.chunks_mut(1).try_for_each(|earlier| cells.fetch_and_op(Op::Sum, &[1], earlier))?;
    }
    window.fence(Assert::NO_SUCCEED)?;
    if check.rank() == 1 {
        check.equal(fetched.is_sorted_by(|a, b| a < b), true);
    }
    if check.rank() == target {
        let mut right = [times as i32; 1024];
        right[0] *= 2;
        check.same(&window.peek::<i32>(), &right);
    }
    window.free()
}

/// Around the lengths at which an accumulate is cut into frames, and sent without a copy.
fn long_sums_of_any_length(check: &Check) -> Result<()> {
    const LENGTHS: [usize; 4] = [65_536, 65_539, 262_144, 330_001];
    let (window, operands) = (check.window::<u8>(LENGTHS[3])?, pattern(1, LENGTHS[3]));
    let mut right = vec![0_u8; operands.len()];
    window.fence(Assert::NONE)?;
    for part in LENGTHS.map(|bytes| &operands[..bytes]) {
        window.cells(Element::U8, check.next(), 0).accumulate(Op::Sum, part)?;
        right.iter_mut().zip(part).for_each(|(sum, add)| *sum = sum.wrapping_add(*add));
    }
    window.fence(Assert::NO_SUCCEED)?;
    check.same(&window.own::<u8>(), &right);
    window.free()
}

fn everyone_adds_to_everyone(check: &Check) -> Result<()> {
    let (window, times) = (check.window::<i64>(16)?, check.repeats(60));
    window.lock_all(Assert::NONE)?;
    for _ in 0..times {
        for target in (0..check.size()).filter(|&target| target != check.rank()) {
            window.cells(Element::I64, target, 0).accumulate(Op::Sum, &[1_i64; 8])?;
            window.cells(Element::F64, target, 8).accumulate(Op::Sum, &[1.0_f64; 8])?;
        }
    }
    window.unlock_all()?;
    check.barrier()?;
    let total = times * (check.size() - 1);
    check.same(&window.own::<i64>()[..8], &[total as i64; 8]);
    check.same(&window.own::<f64>()[8..], &[total as f64; 8]);
    window.free()
}

/// Three elements of a word count down through their borrows, while puts change its other byte.
fn narrow_elements_leave_their_neighbours_alone(check: &Check) -> Result<()> {
    let (window, target, mut byte) = (check.window::<u8>(8)?, check.last(), 0_u8);
    window.lock_all(Assert::NONE)?;
    let rounds = check.contend(check.repeats(100), || {
        window.cells(Element::U8, target, 0).accumulate(Op::Sum, &[u8::MAX])?;
        window.cells(Element::I16, target, 2).accumulate(Op::Sum, &[-1_i16])?;
        window.cells(Element::I32, target, 4).accumulate(Op::Sum, &[-1_i32])?;
        if check.rank() == target {
            check.equal(window.read::<u8>(target, 1)?, byte);
            byte = byte.wrapping_add(1);
            window.send(&[byte], target, 1)?;
        }
        window.flush(target)
    })?;
    if check.rank() == target {
        let left = rounds.wrapping_neg().to_le_bytes();
        check.same(&window.own::<u8>(), &[&left[..1], &[byte], &left[..2], &left[..4]].concat());
    }
    window.unlock_all()?;
    window.free()
}

/// On an adapter, replace and product are loops of compare-swap, which a sum could overtake.
fn one_origin_keeps_its_order(check: &Check) -> Result<()> {
    let (window, rounds) = (check.window::<u64>(2)?, check.repeats(40));
    for (element, at) in [(Element::I64, 0), (Element::I16, 1)] {
        check.trying(element);
        let cell = window.cells(element, check.next(), at);
        let apply =
            |op, operand: u64| cell.accumulate(op, &operand.to_le_bytes()[..element.bytes()]);
        let mut fetched = vec![[[0_u64]; 2]; rounds];
        window.lock_all(Assert::NONE)?;
        for ([first, second], start) in fetched.iter_mut().zip(10..) {
            apply(Op::Replace, start)?;
            apply(Op::Sum, 5)?;
            cell.fetch_and_op(Op::NoOp, &[0], first)?;
            apply(Op::Product, 3)?;
            apply(Op::Sum, 1)?;
            cell.fetch_and_op(Op::Replace, &[7], second)?;
        }
        window.unlock_all()?;
        let right = (15..).take(rounds).map(|sum| [[sum], [3 * sum + 1]]);
        check.same(&fetched, &right.collect::<Vec<_>>());
    }
    window.free()
}
