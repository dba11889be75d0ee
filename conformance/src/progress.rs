//! Origins finish whatever their targets are doing.

use farside::raw::{Assert, Element, Layout, Shape};
use farside::{LockKind, Op, Result};

use crate::fixture::{Fixture, sink, source};
use crate::support::{Check, dawdle};

crate::cases!(
    the_target_computes: 2 on every_actor,
    the_target_computes_between_post_and_wait: 2 on every_flavour,
    the_target_waits_in_a_barrier: 2 on every_flavour,
    others_are_already_freeing: 3 on every_flavour,
);

const WORDS: usize = 10_000;

/// Inside an epoch on a window of `WORDS` words.
fn use_every_operation(check: &Check, window: &Fixture, target: usize) -> Result<()> {
    let (threes, mut fetched, mut earlier) = (vec![3_u64; WORDS], vec![0_u64; WORDS], [0_u64; 4]);
    window.send(&threes, target, 0)?;
    window.flush(target)?;
    window.fetch(&mut fetched, target, 0)?;
    window.wait_request(window.request(target)?)?;
    check.same(&fetched, &threes);

    window.add(4, &mut earlier[0], target, 0)?;
    check.equal(window.swap_if(7, 8, target, 0)?, 7);
    window.cells(Element::I64, target, 0).fetch_and_op(Op::Max, &[9], &mut earlier[1..2])?;
    let narrow = window.cells(Element::U32, target, 1);
    narrow.accumulate(Op::Product, &[5_u32])?;
    narrow.get_accumulate(Op::Sum, &[1], &mut earlier[2..3])?;
    narrow.swap_if(&[16], &[17], &mut earlier[3..])?;
    window.flush(target)?;
    check.equal(earlier, [3, 8, 15, 16]);

    let (sixes, every_other) = ([6_u64; 100], Layout::strided(100, 8, 16)?);
    let (whole, place) = (Shape::contiguous(800), Shape::of(&every_other, 1));
    // SAFETY: both buffers hold 800 bytes, and outlive the flushes.
    unsafe {
        window.put_shaped(source(&sixes, whole), window.place(target, 2, place))?;
        window.flush(target)?;
        window.get_shaped(sink(&mut fetched, whole), window.place(target, 0, place))?;
        window.flush_local(target)?;
    }
    check.same(&fetched[..100], &[&[9], &sixes[1..]].concat());
    Ok(())
}

/// Runs `origin` on rank 0 from start to end while the last rank spins outside the library.
fn while_the_last_computes(check: &Check, origin: impl FnOnce() -> Result<()>) -> Result<()> {
    if check.rank() == check.last() {
        check.signal(0)?;
        check.compute_until(|| check.take_signal(0));
    } else if check.rank() == 0 {
        check.await_signal(check.last());
        origin()?;
        check.signal(check.last())?;
    }
    Ok(())
}

fn the_target_computes(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(WORDS)?, check.last());
    while_the_last_computes(check, || {
        window.lock(LockKind::Exclusive, target, Assert::NONE)?;
        use_every_operation(check, &window, target)?;
        window.unlock(target)?;
        window.lock(LockKind::Shared, target, Assert::NONE)?;
        check.equal(window.read::<u64>(target, 1)?, 17);
        window.unlock(target)?;
        window.lock_all(Assert::NONE)?;
        check.equal(window.read::<u64>(target, 2)?, 6);
        window.unlock_all()
    })?;
    window.free()
}

fn the_target_computes_between_post_and_wait(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(WORDS)?, check.last());
    if check.rank() == target {
        window.post(&[0], Assert::NONE)?;
    }
    while_the_last_computes(check, || {
        window.start(&[target], Assert::NONE)?;
        use_every_operation(check, &window, target)?;
        window.complete()
    })?;
    if check.rank() == target {
        window.wait()?;
        check.same(&window.peek::<u64>()[..4], &[9, 17, 6, 3]);
    }
    window.free()
}

fn the_target_waits_in_a_barrier(check: &Check) -> Result<()> {
    let window = check.window::<u64>(1)?;
    if check.rank() == 1 {
        dawdle();
        window.lock_all(Assert::NONE)?;
        window.unlock_all()?;
        window.lock_all(Assert::NONE)?;
        window.send(&[9_u64], 0, 0)?;
        window.unlock_all()?;
    }
    check.barrier()?;
    check.same(&window.own::<u64>(), &[if check.rank() == 0 { 9 } else { 0 }]);
    window.free()
}

/// With two ranks a node, neither rank 1 nor rank 3 is the first of its node.
fn others_are_already_freeing(check: &Check) -> Result<()> {
    let window = check.window::<u64>(1)?;
    if check.rank() == 1 {
        dawdle();
        window.start(&[check.last()], Assert::NONE)?;
        window.send(&[9_u64], check.last(), 0)?;
        window.complete()?;
    } else if check.rank() == check.last() {
        window.post(&[1], Assert::NONE)?;
        window.wait()?;
        check.same(&window.peek::<u64>(), &[9]);
    }
    window.free()
}
