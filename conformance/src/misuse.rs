//! Bad calls get the right error, and change nothing.

use farside::raw::{Assert, Element, Layout, Shape, Window};
use farside::{ErrorKind, Flavour, Hints, LockKind, Op, Result};

use crate::fixture::{Fixture, sink, source};
use crate::support::Check;

crate::cases!(
    ranks_and_ranges: 1 on every_flavour,
    layouts_that_reach_outside: 1 on every_flavour,
    sides_that_do_not_match: 1 on every_flavour,
    calls_outside_their_epoch: 1 on every_flavour,
    calls_that_do_not_fit_a_lock: 1 on every_flavour,
    calls_that_do_not_fit_post_and_start: 1 on every_flavour,
    attaching_to_another_flavour: 1 on unified,
    freeing_inside_an_epoch: 1,
    a_bad_argument_on_one_rank: 1,
    different_collective_calls: 2,
);

/// Tries each operation on two words, or on the second of them if it takes only one.
#[track_caller]
fn all_refused(check: &Check, window: &Fixture, target: usize, at: usize, kind: ErrorKind) {
    let (mut fetched, second) = ([7_u64; 2], at.saturating_add(1));
    check.refused(window.send(&[1_u64; 2], target, at), kind);
    check.refused(window.fetch(&mut fetched, target, at), kind);
    check.refused(window.add(1, &mut fetched[0], target, second), kind);
    check.refused(window.swap_if(0, 1, target, second), kind);
    for element in [Element::U64, Element::U8] {
        let [both, one] = [at, second].map(|at| window.cells(element, target, at));
        check.refused(both.accumulate(Op::Sum, &[1_u64; 2]), kind);
        check.refused(both.get_accumulate(Op::Replace, &[1; 2], &mut fetched), kind);
        check.refused(one.fetch_and_op(Op::Sum, &[1], &mut fetched), kind);
        check.refused(one.swap_if(&[0], &[1], &mut fetched), kind);
    }
    check.equal(fetched, [7; 2]);
}

/// Inside an epoch on the next rank.
#[track_caller]
fn no_access_epoch_opens(check: &Check, window: &Fixture) {
    check.refused(window.start(&[check.next()], Assert::NONE), ErrorKind::Epoch);
    check.refused(window.lock(LockKind::Shared, check.next(), Assert::NONE), ErrorKind::Epoch);
    check.refused(window.lock_all(Assert::NONE), ErrorKind::Epoch);
}

/// Ends a case: the window must still be all zeros.
fn free_unchanged(check: &Check, window: Fixture) -> Result<()> {
    check.barrier()?;
    check.same(&window.own::<u64>(), &[0; 4]);
    window.free()
}

fn ranks_and_ranges(check: &Check) -> Result<()> {
    let window = check.window::<u64>(4)?;
    for rank in [check.size(), usize::MAX] {
        check.refused(window.lock(LockKind::Shared, rank, Assert::NONE), ErrorKind::Rank);
        check.refused(window.post(&[0, rank], Assert::NONE), ErrorKind::Rank);
        check.refused(window.start(&[0, rank], Assert::NONE), ErrorKind::Rank);
        check.refused(window.bytes(rank), ErrorKind::Rank);
        check.refused(window.unit_bytes(rank), ErrorKind::Rank);
        check.refused(window.shared_query(rank), ErrorKind::Rank);
    }
    window.lock_all(Assert::NONE)?;
    // Before a target's first touch, and after.
    for _ in 0..2 {
        for rank in [check.size(), usize::MAX] {
            all_refused(check, &window, rank, 0, ErrorKind::Rank);
            check.refused(window.flush(rank), ErrorKind::Rank);
            check.refused(window.flush_local(rank), ErrorKind::Rank);
            check.refused(window.request(rank), ErrorKind::Rank);
        }
        for at in [3, 4, 1 << 61, usize::MAX / 8, usize::MAX] {
            all_refused(check, &window, check.next(), at, ErrorKind::Range);
        }
        window.send(&[0_u64], check.next(), 3)?;
        window.send::<u64>(&[], check.next(), 4)?;
    }
    window.unlock_all()?;
    free_unchanged(check, window)
}

/// The first block lies inside the window, and must not be touched either.
fn layouts_that_reach_outside(check: &Check) -> Result<()> {
    let (window, both, mut fetched) = (check.window::<u64>(4)?, Shape::contiguous(16), [7_u64; 2]);
    window.lock_all(Assert::NONE)?;
    for stride_bytes in [-9, 17, 1 << 61] {
        let layout = Layout::strided(2, 8, stride_bytes)?;
        let place = window.place(check.next(), 1, Shape::of(&layout, 1));
        let (origin, result) = (source(&[1_u64; 2], both), sink(&mut fetched, both));
        // SAFETY: both buffers hold 16 bytes, and outlive the epoch.
        let outcomes = unsafe {
            [
                window.put_shaped(origin, place),
                window.get_shaped(result, place),
                window.accumulate(origin, place, Element::U64, Op::Sum),
                window.get_accumulate(origin, result, place, Element::U32, Op::Sum),
            ]
        };
        outcomes.into_iter().for_each(|outcome| check.refused(outcome, ErrorKind::Range));
    }
    window.unlock_all()?;
    check.equal(fetched, [7; 2]);
    free_unchanged(check, window)
}

fn sides_that_do_not_match(check: &Check) -> Result<()> {
    let (window, ones, mut fetched) = (check.window::<u64>(4)?, [1_u64; 2], [7_u64; 2]);
    let ([one, two], halves) = ([8, 16].map(Shape::contiguous), Layout::strided(2, 4, 8)?);
    let (halves, origin, element) = (Shape::of(&halves, 1), source(&ones, one), Element::U64);
    let place = |shape| window.place(check.next(), 0, shape);
    window.lock_all(Assert::NONE)?;
    // SAFETY: no shape exceeds its buffer, and the buffers outlive the epoch.
    let outcomes = unsafe {
        [
            window.put_shaped(origin, place(two)),
            window.put_shaped(source(&ones, two), place(one)),
            window.get_shaped(sink(&mut fetched, one), place(two)),
            window.accumulate(origin, place(two), element, Op::Sum),
            window.get_accumulate(origin, sink(&mut fetched, two), place(one), element, Op::Sum),
            window.get_accumulate(origin, sink(&mut fetched, two), place(two), element, Op::Sum),
            window.accumulate(origin, place(halves), element, Op::Sum),
            window.accumulate(source(&ones, halves), place(one), element, Op::Sum),
            window.cells(element, check.next(), 0).accumulate(Op::Sum, &[1_u32; 3]),
        ]
    };
    for (index, outcome) in outcomes.into_iter().enumerate() {
        check.trying(index);
        check.refused(outcome, ErrorKind::Argument);
    }
    window.unlock_all()?;
    check.equal(fetched, [7; 2]);
    free_unchanged(check, window)
}

fn calls_outside_their_epoch(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(4)?, check.next());
    let expect_closed = || {
        all_refused(check, &window, target, 0, ErrorKind::Epoch);
        let flushes = [window.flush(target), window.flush_local(target), window.flush_all()];
        let closings = [window.unlock(target), window.unlock_all(), window.complete()];
        let others = [window.flush_local_all(), window.wait(), window.test().map(drop)];
        for outcome in [flushes, closings, others].into_iter().flatten() {
            check.refused(outcome, ErrorKind::Epoch);
        }
    };
    expect_closed();
    window.lock_all(Assert::NONE)?;
    no_access_epoch_opens(check, &window);
    check.refused(window.fence(Assert::NONE), ErrorKind::Epoch);
    check.refused(window.unlock(target), ErrorKind::Epoch);
    window.send(&[0_u64], target, 0)?;
    window.unlock_all()?;
    expect_closed();
    window.fence(Assert::NONE)?;
    window.send(&[0_u64], target, 0)?;
    no_access_epoch_opens(check, &window);
    window.fence(Assert::NO_SUCCEED)?;
    expect_closed();
    free_unchanged(check, window)
}

fn calls_that_do_not_fit_a_lock(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(4)?, check.next());
    window.lock(LockKind::Exclusive, target, Assert::NONE)?;
    no_access_epoch_opens(check, &window);
    for outcome in [window.fence(Assert::NONE), window.unlock_all(), window.complete()] {
        check.refused(outcome, ErrorKind::Epoch);
    }
    for other in (0..check.size()).filter(|&other| other != target) {
        all_refused(check, &window, other, 0, ErrorKind::Epoch);
        check.refused(window.flush(other), ErrorKind::Epoch);
        check.refused(window.unlock(other), ErrorKind::Epoch);
    }
    window.send(&[0_u64], target, 0)?;
    window.unlock(target)?;
    all_refused(check, &window, target, 0, ErrorKind::Epoch);
    free_unchanged(check, window)
}

fn calls_that_do_not_fit_post_and_start(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(4)?, check.next());
    window.post(&[check.previous()], Assert::NONE)?;
    check.refused(window.post(&[check.previous()], Assert::NONE), ErrorKind::Epoch);
    check.refused(window.fence(Assert::NONE), ErrorKind::Epoch);
    all_refused(check, &window, check.previous(), 0, ErrorKind::Epoch);
    window.start(&[target], Assert::NONE)?;
    no_access_epoch_opens(check, &window);
    check.refused(window.unlock(target), ErrorKind::Epoch);
    for other in (0..check.size()).filter(|&other| other != target) {
        all_refused(check, &window, other, 0, ErrorKind::Epoch);
    }
    window.send(&[0_u64], target, 0)?;
    window.complete()?;
    all_refused(check, &window, target, 0, ErrorKind::Epoch);
    window.wait()?;
    check.refused(window.wait(), ErrorKind::Epoch);
    free_unchanged(check, window)
}

fn attaching_to_another_flavour(check: &Check) -> Result<()> {
    let window = check.window::<u64>(4)?;
    if window.flavour() != Flavour::Dynamic {
        check.refused(window.attach_new(&[0]), ErrorKind::Argument);
    }
    check.refused(window.detach(window.base()), ErrorKind::Argument);
    window.free()
}

fn freeing_inside_an_epoch(check: &Check) -> Result<()> {
    let window = check.window::<u64>(1)?;
    window.lock(LockKind::Exclusive, check.next(), Assert::NONE)?;
    check.refused(window.free(), ErrorKind::Epoch);
    Ok(())
}

fn a_bad_argument_on_one_rank(check: &Check) -> Result<()> {
    let unit_bytes = if check.rank() == check.last() { 0 } else { 1 };
    check.refused(Window::allocate(check, 8, unit_bytes, &Hints::default()), ErrorKind::Argument);
    let hints = Hints::default().alignment(if check.rank() == 0 { 48 } else { 64 });
    check.refused(Window::allocate(check, 8, 1, &hints), ErrorKind::Argument);
    check.window::<u64>(1)?.free()
}

fn different_collective_calls(check: &Check) -> Result<()> {
    let window = check.window::<u64>(1)?;
    let outcome = if check.rank() == 1 { window.free() } else { window.fence(Assert::NONE) };
    check.refused(outcome, ErrorKind::Mismatch);
    Ok(())
}
