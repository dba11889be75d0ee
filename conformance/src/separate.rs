//! The separate memory model has two copies, which the owner's synchronisation reconciles.

use farside::raw::Assert;
use farside::{LockKind, Result};

use crate::support::Check;

crate::cases!(
    the_copies_differ_until_sync: 1 on separate,
    every_synchronisation_reconciles: 1 on separate,
);

fn the_copies_differ_until_sync(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u8>(2)?, check.next());
    check.equal(window.shared_query(check.rank())?.is_none(), true);
    window.lock_all(Assert::NONE)?;
    check.barrier()?;
    // The store and the put go to neighbouring bytes, and both must survive.
    window.poke(&[1_u8]);
    window.send(&[2_u8], target, 1)?;
    window.flush(target)?;
    check.barrier()?;
    check.same(&window.peek::<u8>(), &[1, 0]);
    check.equal(window.read::<[u8; 2]>(target, 0)?, [0, 2]);
    check.barrier()?;
    window.sync()?;
    check.barrier()?;
    check.same(&window.peek::<u8>(), &[1, 2]);
    check.equal(window.read::<[u8; 2]>(target, 0)?, [1, 2]);
    window.unlock_all()?;
    window.free()
}

/// In each kind of epoch the owner's store must reach an origin, and the origin's answer the
/// owner's load, with no call to `sync`.
fn every_synchronisation_reconciles(check: &Check) -> Result<()> {
    let (window, own, target) = (check.window::<u64>(2)?, check.rank(), check.next());
    let answer = || window.send(&[window.read::<u64>(target, 0)? + 1], target, 1);

    window.poke(&[10_u64]);
    window.fence(Assert::NONE)?;
    answer()?;
    window.fence(Assert::NO_SUCCEED)?;
    check.same(&window.peek::<u64>(), &[10, 11]);

    window.poke(&[20_u64]);
    window.post(&[check.previous()], Assert::NONE)?;
    window.start(&[target], Assert::NONE)?;
    answer()?;
    window.complete()?;
    window.wait()?;
    check.same(&window.peek::<u64>(), &[20, 21]);

    window.lock(LockKind::Exclusive, own, Assert::NONE)?;
    window.poke(&[30_u64]);
    window.unlock(own)?;
    check.barrier()?;
    window.lock(LockKind::Exclusive, target, Assert::NONE)?;
    answer()?;
    window.unlock(target)?;
    check.barrier()?;
    window.lock(LockKind::Shared, own, Assert::NONE)?;
    check.same(&window.peek::<u64>(), &[30, 31]);
    window.unlock(own)?;

    window.lock_all(Assert::NONE)?;
    window.poke(&[40_u64]);
    window.unlock_all()?;
    check.barrier()?;
    window.lock_all(Assert::NONE)?;
    answer()?;
    window.unlock_all()?;
    check.barrier()?;
    window.lock_all(Assert::NONE)?;
    check.same(&window.peek::<u64>(), &[40, 41]);
    window.unlock_all()?;
    window.free()
}
