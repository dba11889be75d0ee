//! The collective calls that move data, on the whole team and on subgroups.

use std::task::{Context, Poll, Waker};

use farside::raw::Element;
use farside::{ErrorKind, Group, Op, Pair, Result};

use crate::support::{Check, dawdle, pattern};

crate::cases!(
    reductions_and_scans_at_every_length: 1,
    reductions_of_pairs_and_raw_elements: 1,
    a_float_sum_has_the_same_bits_everywhere: 1,
    gathers_at_every_length: 1,
    all_to_all_with_equal_parts: 1,
    all_to_all_with_unequal_parts: 1,
    one_ranks_wrong_argument_fails_all: 2,
    non_blocking_calls_keep_their_order: 1,
    a_non_blocking_call_ends_while_a_rank_computes: 2,
    subgroups_need_only_their_members: 2,
);

/// Counts of words on both sides of each change of algorithm.
const COUNTS: [usize; 6] = [0, 1, 5, 300, 9001, 40_003];

fn words(rank: usize, count: usize) -> Vec<u64> {
    bytemuck::pod_collect_to_vec(&pattern(rank, 8 * count))
}

/// The sum of the words of so many ranks.
fn sum(ranks: usize, count: usize) -> Vec<u64> {
    let add = |mut sum: Vec<u64>, rank| {
        sum.iter_mut().zip(words(rank, count)).for_each(|(a, b)| *a = a.wrapping_add(b));
        sum
    };
    (0..ranks).fold(vec![0; count], add)
}

fn reductions_and_scans_at_every_length(check: &Check) -> Result<()> {
    let (rank, last) = (check.rank(), check.last());
    for count in COUNTS {
        check.trying(count);
        let (ours, total) = (words(rank, count), sum(check.size(), count));
        let gives = |right: &[u64], call: &dyn Fn(&mut [u64]) -> Result<()>| {
            let mut values = ours.clone();
            call(&mut values).map(|()| check.same(&values, right))
        };
        gives(&total, &|it| check.all_reduce(it, Op::Sum))?;
        gives(if rank == last { &total } else { &ours }, &|it| check.reduce(last, it, Op::Sum))?;
        gives(&sum(rank + 1, count), &|it| check.scan(it, Op::Sum))?;
        gives(&sum(rank, count), &|it| check.exclusive_scan(it, Op::Sum))?;
    }
    Ok(())
}

/// Pairs have twelve bytes, which divide none of the pieces that data moves in.
fn reductions_of_pairs_and_raw_elements(check: &Check) -> Result<()> {
    let (rank, size) = (check.rank(), check.size());
    for count in [3, 30_001] {
        let pair = |at: usize| Pair::new(((at + rank) % size) as f64, rank as i32);
        let mut pairs: Vec<_> = (0..count).map(pair).collect();
        check.all_reduce(&mut pairs, Op::MinLoc)?;
        let least = |at: usize| Pair::new(0.0, ((size - at % size) % size) as i32);
        check.same(&pairs, &(0..count).map(least).collect::<Vec<_>>());
    }
    let mut flags = [1, u8::from(rank > 0)];
    check.all_reduce_bytes(&mut flags, Element::Bool, Op::LogicalAnd)?;
    check.equal(flags, [1, 0]);
    Ok(())
}

/// The terms differ so much that each order of adding rounds differently, and ranks take turns at
/// being late.
fn a_float_sum_has_the_same_bits_everywhere(check: &Check) -> Result<()> {
    for count in [4, 40_003] {
        let term = |word: u64| (word as i64 >> (word >> 20 & 31)) as f32;
        let ours: Vec<_> = words(check.rank(), count).into_iter().map(term).collect();
        let mut first = None;
        for late in 0..check.size().min(3) {
            let mut values = ours.clone();
            (late == check.rank()).then(dawdle);
            check.all_reduce(&mut values, Op::Sum)?;
            let bits: Vec<u32> = bytemuck::cast_vec(values);
            let first = first.get_or_insert_with(|| bits.clone());
            check.broadcast(0, first)?;
            check.same(&bits, first);
        }
    }
    Ok(())
}

fn gathers_at_every_length(check: &Check) -> Result<()> {
    for count in COUNTS {
        check.trying(count);
        let ours = words(check.rank(), count);
        let right: Vec<_> = (0..check.size()).flat_map(|rank| words(rank, count)).collect();
        let mut all = vec![0; right.len()];
        check.all_gather_into(&ours, &mut all)?;
        check.same(&all, &right);
        for root in [0, check.last()] {
            let right = if root == check.rank() { &right[..] } else { &[] };
            let mut all = vec![0; right.len()];
            check.gather(root, &ours, &mut all)?;
            check.same(&all, right);
        }
        let counts = Vec::from_iter((0..check.size()).map(|rank| (rank + 1) % 3 * count));
        let part = |rank: usize| words(rank, counts[rank]);
        let right: Vec<_> = (0..check.size()).flat_map(part).collect();
        let mut all = vec![0; right.len()];
        check.all_gather_parts_into(&part(check.rank()), &counts, &mut all)?;
        check.same(&all, &right);
    }
    Ok(())
}

fn all_to_all_with_equal_parts(check: &Check) -> Result<()> {
    let (rank, size) = (check.rank(), check.size());
    for count in [0, 1, 64, 300, 20_003] {
        check.trying(count);
        let sent: Vec<_> = (0..size).flat_map(|to| words(rank * size + to, count)).collect();
        let right: Vec<_> = (0..size).flat_map(|from| words(from * size + rank, count)).collect();
        let mut received = vec![0; sent.len()];
        check.all_to_all(&sent, &mut received)?;
        check.same(&received, &right);
    }
    Ok(())
}

fn all_to_all_with_unequal_parts(check: &Check) -> Result<()> {
    let (rank, size) = (check.rank(), check.size());
    for scale in [0, 3, 9001] {
        check.trying(scale);
        let part = |from: usize, to: usize| words(from * size + to, (from + 2 * to) % 4 * scale);
        let sent: Vec<_> = (0..size).map(|to| part(rank, to)).collect();
        let received = check.all_to_all_parts(&sent)?;
        check.equal(received.len(), size);
        received.iter().enumerate().for_each(|(from, got)| check.same(got, &part(from, rank)));
    }
    Ok(())
}

/// No buffer changes, and the group stays in step.
fn one_ranks_wrong_argument_fails_all(check: &Check) -> Result<()> {
    let (is_odd, size) = (check.rank() == check.last(), check.size());
    let (odd, differ) = (usize::from(is_odd), ErrorKind::Mismatch);
    for count in [2 * size, 20_000 * size] {
        let ours = words(check.rank(), count);
        let values = &mut ours.clone();
        let op = |theirs| if is_odd { theirs } else { Op::Sum };
        check.refused(check.broadcast(odd, values), differ);
        check.refused(check.all_reduce(&mut values[odd..], Op::Sum), differ);
        check.refused(check.all_reduce(values, op(Op::Max)), differ);
        check.refused(check.scan(values, op(Op::Replace)), ErrorKind::Argument);
        check.refused(check.reduce(odd * size, values, Op::Sum), ErrorKind::Rank);
        check.refused(check.gather(0, &ours, values), ErrorKind::Argument);
        let mut counts = vec![count / size; size];
        let part = &ours[..count / size - odd];
        check.refused(check.all_gather_parts_into(part, &counts, values), ErrorKind::Argument);
        (counts[0], counts[size - 1]) = (counts[0] + odd, part.len());
        check.refused(check.all_gather_parts_into(part, &counts, values), differ);
        check.refused(check.all_to_all(&ours[odd..], values), ErrorKind::Argument);
        check.refused(check.all_to_all_parts(&vec![[0_u8]; size + odd]), ErrorKind::Argument);
        let pending = check.start_all_reduce(ours.clone(), op(Op::MinLoc))?;
        check.refused(pending.wait(), ErrorKind::Argument);
        check.same(values, &ours);
    }
    Ok(())
}

/// They are tested, awaited, waited for and dropped, and a blocking call comes behind them.
fn non_blocking_calls_keep_their_order(check: &Check) -> Result<()> {
    let start = |count| check.start_all_reduce(words(check.rank(), count), Op::Sum);
    let (mut barrier, long, mut short) = (check.start_barrier()?, start(40_003)?, start(2)?);
    let awaited = loop {
        let polled = std::pin::Pin::new(&mut short).poll(&mut Context::from_waker(Waker::noop()));
        if let Poll::Ready(outcome) = polled {
            break outcome?;
        }
    };
    check.same(&awaited, &sum(check.size(), 2));
    check.equal(barrier.test()?, true);
    check.same(&long.wait()?, &sum(check.size(), 40_003));
    drop(start(9001)?);
    check.same(&check.all_gather(&check.rank())?, &check.everyone());
    Ok(())
}

fn a_non_blocking_call_ends_while_a_rank_computes(check: &Check) -> Result<()> {
    let start = || check.start_all_reduce(words(check.rank(), 300), Op::Sum);
    let pending = if check.rank() == 0 {
        let mut pending = start()?;
        check.equal(pending.test()?, false);
        check.signal(1)?;
        check.await_signal(1);
        pending
    } else {
        (check.rank() == 1).then(|| check.await_signal(0));
        start()?
    };
    check.same(&pending.wait()?, &sum(check.size(), 300));
    if check.rank() == 1 { check.signal(0) } else { Ok(()) }
}

/// The members' ranks in the team, by way of a long call.
fn members(check: &Check, group: &Group) -> Result<Vec<usize>> {
    let mut all = vec![[0; 1024]; group.size()];
    group.all_gather_into(&[[check.rank(); 1024]], &mut all)?;
    Ok(all.iter().map(|part| part[1023]).collect())
}

/// Rank 0 stays outside the library while the others form theirs, backwards.
fn subgroups_need_only_their_members(check: &Check) -> Result<()> {
    let others: Vec<_> = (1..check.size()).rev().collect();
    if check.rank() == 0 {
        check.refused(check.subgroup(&others), ErrorKind::Argument);
        check.refused(check.subgroup(&[0, 1, 1]), ErrorKind::Argument);
        check.refused(check.subgroup(&[0, check.size()]), ErrorKind::Rank);
        check.await_signal(1);
    } else {
        check.same(&members(check, &check.subgroup(&others)?)?, &others);
        (check.rank() == 1).then(|| check.signal(0)).transpose()?;
    }
    let half: Vec<_> = (check.rank() % 2..check.size()).step_by(2).collect();
    for _ in 0..3 {
        check.same(&members(check, &check.subgroup(&half)?)?, &half);
    }
    Ok(())
}
