//! Making, reading and resetting the counters of notified access.

use farside::raw::{Assert, COUNTERS_MAX, Element, Shape};
use farside::{ErrorKind, Op, Result};

use crate::fixture::{sink, source};
use crate::support::Check;

crate::cases!(
    they_differ_by_rank_and_start_from_zero: 1 on every_actor,
    a_reset_loses_no_notification: 2 on every_actor,
    a_refused_change_keeps_them: 1,
    a_refused_operation_neither_writes_nor_notifies: 1 on every_flavour,
);

fn they_differ_by_rank_and_start_from_zero(check: &Check) -> Result<()> {
    let (mut window, target) = (check.window::<u64>(1)?, check.next());
    check.equal(window.counters(target)?, 0);
    // They grow, stay, and shrink.
    for most in [10, 10, COUNTERS_MAX, 9] {
        let of = |rank: usize| most - rank;
        window.set_counters(of(check.rank()))?;
        check.equal(window.counters(target)?, of(target));
        window.lock_all(Assert::NONE)?;
        [0, of(target) - 1, 0].into_iter().try_for_each(|index| window.notify(target, index))?;
        check.refused(window.notify(target, of(target)), ErrorKind::Range);
        window.flush(target)?;
        check.barrier()?;
        let [first, last] = [window.counter(0)?, window.counter(of(check.rank()) - 1)?];
        check.equal((first.value()?, first.test(2)?, first.test(3)?), (2, true, false));
        window.unlock_all()?;
        check.equal((first.wait(1)?, first.reset()?, first.value()?, last.value()?), (2, 2, 0, 1));
    }
    window.set_counters(0)?;
    check.refused(window.counter(0), ErrorKind::Range);
    window.free()
}

fn a_reset_loses_no_notification(check: &Check) -> Result<()> {
    let window = check.window::<u64>(1)?.with_counters(1)?;
    let (counter, mut taken) = (window.counter(0)?, 0);
    window.lock_all(Assert::NONE)?;
    let rounds =
        check.contend(check.repeats(if check.is_one_node { 20_000 } else { 300 }), || {
            window.notify(0, 0)?;
            counter.reset().map(|before| taken += before)
        })?;
    window.unlock_all()?;
    check.barrier()?;
    check.equal(taken + counter.reset()?, if check.rank() == 0 { rounds } else { 0 });
    window.free()
}

fn a_refused_change_keeps_them(check: &Check) -> Result<()> {
    let mut window = check.window::<u64>(1)?.with_counters(2)?;
    window.lock_all(Assert::NONE)?;
    window.notify(check.next(), 1)?;
    check.refused(window.set_counters(3), ErrorKind::Epoch);
    window.unlock_all()?;
    for too_many in [COUNTERS_MAX + 1, usize::MAX] {
        let counters = if check.rank() == check.last() { too_many } else { 3 };
        check.refused(window.set_counters(counters), ErrorKind::Argument);
    }
    check.equal((window.counters(check.next())?, window.counter(1)?.value()?), (2, 1));
    check.refused(window.counters(check.size()), ErrorKind::Rank);
    window.free()
}

fn a_refused_operation_neither_writes_nor_notifies(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(2)?.with_counters(2)?, check.next());
    let (ones, mut fetched, both) = ([1_u64; 2], [7_u64; 2], Shape::contiguous(16));
    let mut all_refused = |target, at, counter, kind| {
        check.trying((target, at, counter));
        let place = window.place(target, at, both).notifying(counter);
        let (origin, result) = (source(&ones, both), sink(&mut fetched, both));
        check.refused(window.send_notifying(&ones, target, at, counter), kind);
        // SAFETY: both buffers hold 16 bytes, and outlive the epoch.
        unsafe {
            check.refused(window.put_shaped(origin, place), kind);
            check.refused(window.get_shaped(result, place), kind);
            for element in [Element::U64, Element::F64] {
                check.refused(window.accumulate(origin, place, element, Op::Sum), kind);
                check.refused(window.get_accumulate(origin, result, place, element, Op::Sum), kind);
            }
        }
    };
    all_refused(target, 0, 0, ErrorKind::Epoch);
    check.refused(window.notify(target, 0), ErrorKind::Epoch);
    window.lock_all(Assert::NONE)?;
    // Before a target's first touch, and after.
    for _ in 0..2 {
        for counter in [2, 1 << 32, 1 << 61, usize::MAX] {
            all_refused(target, 0, counter, ErrorKind::Range);
            check.refused(window.notify(target, counter), ErrorKind::Range);
            check.refused(window.counter(counter), ErrorKind::Range);
        }
        all_refused(target, 1, 0, ErrorKind::Range);
        all_refused(check.size(), 0, 0, ErrorKind::Rank);
        window.send(&[0_u64], target, 0)?;
    }
    window.unlock_all()?;
    check.barrier()?;
    check.equal([window.counter(0)?.value()?, window.counter(1)?.value()?], [0; 2]);
    check.equal((window.own::<u64>(), fetched), (vec![0; 2], [7; 2]));
    window.free()
}
