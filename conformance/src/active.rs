//! Epochs in which the target takes part: fence, and post, start, complete and wait.

use farside::raw::{Assert, Element};
use farside::{Op, Result};

use crate::fixture::Fixture;
use crate::support::{Check, pattern};

crate::cases!(
    fences_separate_epochs: 1 on every_flavour,
    fences_take_every_assertion: 1 on every_flavour,
    a_no_precede_fence_neither_waits_nor_lands_early: 2 on every_flavour,
    start_neither_waits_nor_lands_early: 2 on every_flavour,
    more_operations_than_can_be_deferred: 2,
    neighbours_exchange_without_barriers: 1 on every_flavour,
    test_is_false_until_every_origin_completes: 2 on every_flavour,
    empty_epochs_and_no_check: 1 on every_flavour,
);

fn fences_separate_epochs(check: &Check) -> Result<()> {
    let window = check.window::<usize>(1)?;
    window.fence(Assert::NONE)?;
    for round in 0..check.repeats(60) {
        let (of, mut fetched) = (|rank| 100 * round + rank + 1, [0]);
        window.send(&[of(check.rank())], check.next(), 0)?;
        window.fence(Assert::NONE)?;
        check.same(&window.peek(), &[of(check.previous())]);
        window.fetch(&mut fetched, check.next(), 0)?;
        window.fence(Assert::NONE)?;
        check.equal(fetched, [of(check.rank())]);
    }
    window.free()
}

fn fences_take_every_assertion(check: &Check) -> Result<()> {
    let (window, mut fetched) = (check.window::<usize>(1)?, [0]);
    window.poke(&[check.rank() + 1]);
    window.fence(Assert::NO_PRECEDE | Assert::NO_PUT)?;
    window.fetch(&mut fetched, check.next(), 0)?;
    window.fence(Assert::NO_STORE)?;
    check.equal(fetched, [check.next() + 1]);
    window.send(&[check.rank() + 100], check.next(), 0)?;
    window.fence(Assert::NO_STORE | Assert::NO_PUT | Assert::NO_SUCCEED)?;
    check.same(&window.peek(), &[check.previous() + 100]);
    window.fence(Assert::NO_PRECEDE | Assert::NO_SUCCEED)?;
    window.free()
}

/// The last rank opens its epoch only once rank 0 says that it has issued its operations. They
/// must find what the target stores after that.
fn with_a_late_target(
    check: &Check,
    open: impl Fn(&Fixture) -> Result<()>,
    close: impl Fn(&Fixture) -> Result<()>,
) -> Result<()> {
    const BULK: usize = 2000;
    let (window, target) = (check.window::<u64>(4 + BULK)?, check.last());
    let mut right = vec![0; 4 + BULK];
    // In later rounds, the target's earlier epochs must not pass for the new one.
    for round in [100, 200, 300] {
        let (bulk, mut got, mut earlier) = ([round + 2; BULK], [0], 0);
        if check.rank() == target {
            check.await_signal(0);
            check.same(&window.own::<u64>(), &right);
            window.poke(&[round; 4 + BULK]);
        }
        open(&window)?;
        if check.rank() == 0 {
            window.send(&[round + 1], target, 0)?;
            window.fetch(&mut got, target, 1)?;
            window.add(3, &mut earlier, target, 2)?;
            window.cells(Element::U32, target, 3).accumulate(Op::Sum, &[4_u32])?;
            window.send(&bulk, target, 4)?;
            check.signal(target)?;
        }
        close(&window)?;
        right = [&[round + 1, round, round + 3, round + 4], &bulk[..]].concat();
        if check.rank() == 0 {
            check.equal((got, earlier), ([round], round));
        } else if check.rank() == target {
            check.same(&window.peek::<u64>(), &right);
        }
    }
    window.free()
}

fn a_no_precede_fence_neither_waits_nor_lands_early(check: &Check) -> Result<()> {
    with_a_late_target(
        check,
        |window| window.fence(Assert::NO_PRECEDE),
        |window| window.fence(Assert::NO_SUCCEED),
    )
}

fn start_neither_waits_nor_lands_early(check: &Check) -> Result<()> {
    match check.rank() {
        0 => {
            with_a_late_target(check, |w| w.start(&[check.last()], Assert::NONE), |w| w.complete())
        }
        rank if rank == check.last() => {
            with_a_late_target(check, |w| w.post(&[0], Assert::NONE), |w| w.wait())
        }
        _ => with_a_late_target(check, |_| Ok(()), |_| Ok(())),
    }
}

/// The target arrives while the origin is filling its queue, or waiting at a full one.
fn more_operations_than_can_be_deferred(check: &Check) -> Result<()> {
    const HELD: usize = 1000;
    let (window, target, data) =
        (check.window::<u8>(3 * HELD)?, check.last(), pattern(0, 3 * HELD));
    if check.rank() == target {
        check.await_signal(0);
        check.same(&window.peek::<u8>(), &[0; 3 * HELD]);
    }
    window.fence(Assert::NO_PRECEDE)?;
    if check.rank() == 0 {
        (0..HELD).try_for_each(|at| window.send(&data[at..=at], target, at))?;
        check.signal(target)?;
        (HELD..3 * HELD).try_for_each(|at| window.send(&data[at..=at], target, at))?;
    }
    window.fence(Assert::NO_SUCCEED)?;
    if check.rank() == target {
        check.same(&window.peek(), &data);
    }
    window.free()
}

/// Only post and wait keep a fast rank from overwriting what a slow one has yet to read.
fn neighbours_exchange_without_barriers(check: &Check) -> Result<()> {
    let window = check.window::<[usize; 2]>(2)?;
    let mut neighbours = vec![check.previous(), check.next()];
    neighbours.dedup();
    for round in 1..=check.repeats(80) {
        window.post(&neighbours, if round % 2 == 0 { Assert::NO_STORE } else { Assert::NONE })?;
        window.start(&neighbours, Assert::NONE)?;
        window.send(&[round, check.rank()], check.next(), 0)?;
        window.send(&[round, check.rank()], check.previous(), 1)?;
        window.complete()?;
        window.wait()?;
        check.same(&window.peek(), &[[round, check.previous()], [round, check.next()]]);
    }
    window.free()
}

fn test_is_false_until_every_origin_completes(check: &Check) -> Result<()> {
    let window = check.window::<usize>(check.size())?;
    if check.rank() == 0 {
        window.post(&check.everyone()[1..], Assert::NONE)?;
        for origin in 1..check.size() {
            check.await_signal(origin);
            check.equal(window.test()?, false);
            check.signal(origin)?;
        }
        while !window.test()? {
            std::thread::yield_now();
        }
        check.same(&window.peek(), &check.everyone());
    } else {
        window.start(&[0], Assert::NONE)?;
        window.send(&[check.rank()], 0, check.rank())?;
        check.signal(0)?;
        check.await_signal(0);
        window.complete()?;
    }
    window.free()
}

/// None of these may upset the count of epochs that the last, ordinary one relies on.
fn empty_epochs_and_no_check(check: &Check) -> Result<()> {
    let (window, origins, targets) = (check.window::<u64>(1)?, [check.previous()], [check.next()]);
    for (origins, targets) in [(&[][..], &[][..]), (&origins, &targets)] {
        window.post(origins, Assert::NO_PUT)?;
        window.start(targets, Assert::NONE)?;
        window.complete()?;
        window.wait()?;
    }
    for (value, assert) in [(1_u64, Assert::NO_CHECK), (2, Assert::NONE)] {
        window.post(&origins, assert)?;
        check.barrier()?;
        window.start(&targets, assert)?;
        window.send(&[value], check.next(), 0)?;
        window.complete()?;
        window.wait()?;
        check.same(&window.peek(), &[value]);
    }
    window.free()
}
