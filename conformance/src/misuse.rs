//! Bad calls get the right error, and change nothing.

use farside::raw::{Assert, Window};
use farside::{ErrorKind, Hints, Result};

use crate::support::{Check, Shorthands};

crate::cases!(
    ranks_and_ranges: 1,
    calls_outside_their_epoch: 1,
    a_bad_argument_on_one_rank: 1,
    different_collective_calls: 2,
);

/// Tries each operation on two words, or one for the atomics.
#[track_caller]
fn all_refused(check: &Check, window: &Window, target: usize, at: usize, kind: ErrorKind) {
    let mut fetched = [7_u64; 2];
    check.refused(window.send(&[1_u64; 2], target, at), kind);
    check.refused(window.fetch(&mut fetched, target, at), kind);
    check.refused(window.add(1, &mut fetched[0], target, at.saturating_add(1)), kind);
    check.refused(window.swap_if(0, 1, target, at.saturating_add(1)), kind);
    check.equal(fetched, [7; 2]);
}

fn ranks_and_ranges(check: &Check) -> Result<()> {
    let window = check.window::<u64>(4)?;
    window.lock_all(Assert::NONE)?;
    // Before a target's first touch, and after.
    for _ in 0..2 {
        for rank in [check.size(), usize::MAX] {
            all_refused(check, &window, rank, 0, ErrorKind::Rank);
            check.refused(window.flush(rank), ErrorKind::Rank);
            check.refused(window.flush_local(rank), ErrorKind::Rank);
        }
        for at in [3, 4, 1 << 61, usize::MAX / 8, usize::MAX] {
            all_refused(check, &window, check.next(), at, ErrorKind::Range);
        }
        window.send(&[0_u64], check.next(), 3)?;
        window.send::<u64>(&[], check.next(), 4)?;
    }
    window.unlock_all()?;
    check.barrier()?;
    check.same(&window.own::<u64>(), &[0; 4]);
    window.free()
}

fn calls_outside_their_epoch(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(4)?, check.next());
    let expect_closed = || {
        all_refused(check, &window, target, 0, ErrorKind::Epoch);
        for outcome in [window.flush(target), window.flush_local(target), window.flush_all()] {
            check.refused(outcome, ErrorKind::Epoch);
        }
        check.refused(window.flush_local_all(), ErrorKind::Epoch);
        check.refused(window.unlock_all(), ErrorKind::Epoch);
    };
    expect_closed();
    window.lock_all(Assert::NONE)?;
    check.refused(window.lock_all(Assert::NONE), ErrorKind::Epoch);
    check.refused(window.fence(Assert::NONE), ErrorKind::Epoch);
    window.send(&[0_u64], target, 0)?;
    window.unlock_all()?;
    expect_closed();
    window.fence(Assert::NONE)?;
    window.send(&[0_u64], target, 0)?;
    check.refused(window.lock_all(Assert::NONE), ErrorKind::Epoch);
    window.fence(Assert::NO_SUCCEED)?;
    expect_closed();
    check.barrier()?;
    check.same(&window.own::<u64>(), &[0; 4]);
    window.free()
}

fn a_bad_argument_on_one_rank(check: &Check) -> Result<()> {
    let unit_bytes = if check.rank() == check.last() { 0 } else { 1 };
    check.refused(Window::allocate(check, 8, unit_bytes, &Hints::default()), ErrorKind::Argument);
    check.window::<u64>(1)?.free()
}

fn different_collective_calls(check: &Check) -> Result<()> {
    let window = check.window::<u64>(1)?;
    let outcome = if check.rank() == 1 { window.free() } else { window.fence(Assert::NONE) };
    check.refused(outcome, ErrorKind::Mismatch);
    Ok(())
}
