//! Locks keep out whom they should, and nobody else.

use std::time::Duration;

use farside::raw::Assert;
use farside::{LockKind, Result};

use crate::support::Check;

crate::cases!(
    writers_exclude_everyone: 1 on every_flavour,
    a_lock_waits_for_its_holder: 2 on every_flavour,
    readers_share: 1 on every_flavour,
    readers_of_two_targets_pass_waiting_writers: 3 on every_flavour,
    locks_on_all_targets_one_by_one: 1 on every_flavour,
);

/// Writers count in two words by get and put, one after the other; readers find them equal. The
/// owner uses loads and stores.
fn writers_exclude_everyone(check: &Check) -> Result<()> {
    let (window, owner) = (check.window::<u64>(2)?, check.last());
    let read_both =
        || window.read(owner, 0).map(|[first, second]: [u64; 2]| check.equal(first, second));
    let rounds = check.contend(check.repeats(if check.is_one_node { 400 } else { 30 }), || {
        window.lock(LockKind::Exclusive, owner, Assert::NONE)?;
        if check.rank() == owner {
            window.poke(&[window.peek::<u64>()[0] + 1; 2]);
        } else {
            let count = window.read::<u64>(owner, 0)? + 1;
            window.send(&[count], owner, 0)?;
            window.flush(owner)?;
            window.send(&[count], owner, 1)?;
        }
        window.unlock(owner)?;
        window.lock(LockKind::Shared, owner, Assert::NONE)?;
        read_both()?;
        window.unlock(owner)?;
        window.lock_all(Assert::NONE)?;
        read_both()?;
        window.unlock_all()
    })?;
    if check.rank() == owner {
        check.same(&window.own::<u64>(), &[rounds; 2]);
    }
    window.free()
}

/// The holder writes only after the other rank has said that it is about to lock.
fn a_lock_waits_for_its_holder(check: &Check) -> Result<()> {
    use LockKind::{Exclusive, Shared};
    let (window, holder, waiter) = (check.window::<u64>(1)?, 0, check.last());
    let kinds = [(Exclusive, Exclusive), (Exclusive, Shared), (Shared, Exclusive)];
    for ((held, wanted), value) in kinds.into_iter().zip(1_u64..) {
        check.trying((held, wanted));
        if check.rank() == holder {
            // Nothing but an access proves that a lock on another rank has been granted.
            window.lock(held, 1, Assert::NONE)?;
            window.read::<u64>(1, 0)?;
            check.signal(waiter)?;
            check.await_signal(waiter);
            // A broken lock gets the time to show it.
            std::thread::sleep(Duration::from_millis(2));
            window.send(&[value], 1, 0)?;
            window.unlock(1)?;
        } else if check.rank() == waiter {
            check.await_signal(holder);
            check.signal(holder)?;
            window.lock(wanted, 1, Assert::NONE)?;
            check.equal(window.read::<u64>(1, 0)?, value);
            window.unlock(1)?;
        }
        check.barrier()?;
    }
    window.free()
}

/// All ranks meet while they hold the lock, some by `lock` and some by `lock_all`.
fn readers_share(check: &Check) -> Result<()> {
    let (window, locks_all) = (check.window::<u64>(1)?, check.rank() % 2 == 1);
    window.store(&[5_u64]);
    check.barrier()?;
    match locks_all {
        true => window.lock_all(Assert::NONE),
        false => window.lock(LockKind::Shared, 0, Assert::NONE),
    }?;
    check.equal(window.read::<u64>(0, 0)?, 5);
    check.barrier()?;
    if locks_all { window.unlock_all() } else { window.unlock(0) }?;
    window.free()
}

/// Ranks 0 and 1 each hold one lock, and want the other once writers wait for both. Neither lets
/// go before both have both, so serving in strict order would deadlock.
fn readers_of_two_targets_pass_waiting_writers(check: &Check) -> Result<()> {
    let (window, first) = (check.window::<u64>(1)?, check.rank() % 2);
    let second = 1 - first;
    if check.rank() < 2 {
        window.lock(LockKind::Shared, first, Assert::NONE)?;
        check.barrier()?;
        (2..check.size()).for_each(|writer| check.await_signal(writer));
        // Lets the writers' requests arrive. The outcome must be the same if they have not.
        std::thread::sleep(Duration::from_millis(5));
        window.lock(LockKind::Shared, second, Assert::NONE)?;
        check.equal([window.read::<u64>(first, 0)?, window.read(second, 0)?], [0, 0]);
        check.signal(second)?;
        check.await_signal(second);
        window.unlock(first)?;
        window.unlock(second)?;
    } else {
        check.barrier()?;
        (0..2).try_for_each(|reader| check.signal(reader))?;
        window.lock(LockKind::Exclusive, first, Assert::NONE)?;
        window.send(&[1_u64], first, 0)?;
        window.unlock(first)?;
    }
    window.free()
}

/// Unlocking one target leaves the others' epochs open. A lock under `NO_CHECK` must leave the
/// lock word fit for the real ones that follow.
fn locks_on_all_targets_one_by_one(check: &Check) -> Result<()> {
    let window = check.window::<u64>(check.size())?;
    let ways = [(LockKind::Shared, Assert::NO_CHECK), (LockKind::Exclusive, Assert::NONE)];
    for ((kind, assert), value) in ways.into_iter().zip(1_u64..) {
        (0..check.size()).try_for_each(|target| window.lock(kind, target, assert))?;
        for target in 0..check.size() {
            window.send(&[value], target, check.rank())?;
            window.unlock(target)?;
        }
        check.barrier()?;
        check.same(&window.own::<u64>(), &vec![value; check.size()]);
        check.barrier()?;
    }
    window.free()
}
