//! `order` keeps earlier writes ahead of later ones, whichever routes they take.

use farside::raw::Assert;
use farside::{ErrorKind, LockKind, Op, Result, Signal, Window};

use crate::fixture::Fixture;
use crate::support::Check;
use crate::ways::{ROUTES, WORDS};

crate::cases!(
    every_pair_of_routes: 1 on every_actor,
    a_flag_of_any_kind_finds_the_data: 1 on every_actor,
    of_all_targets_at_once: 1 on every_flavour,
    among_operations_that_are_deferred: 2 on every_flavour,
    outside_its_epoch: 1,
    typed_chains: 1 on both_models,
);

/// All routes meet in the last word.
fn every_pair_of_routes(check: &Check) -> Result<()> {
    let (window, target, mut right) = (check.window::<u64>(WORDS)?, check.next(), vec![0; WORDS]);
    let pairs = ROUTES.iter().flat_map(|first| ROUTES.iter().map(move |second| (first, second)));
    window.lock_all(Assert::NONE)?;
    for ((first, second), round) in pairs.zip(1..) {
        check.trying((first, second));
        // The later value outgrows any earlier sum, so that a maximum leaves its mark.
        let (earlier, later) = (round, right[WORDS - 1] + 2 * round);
        let _lent = first.write(&window, target, earlier, None)?;
        window.order(target)?;
        let _lent = second.write(&window, target, later, None)?;
        window.flush(target)?;
        first.apply(&mut right, earlier);
        second.apply(&mut right, later);
        check.equal(window.read::<u64>(target, WORDS - 1)?, right[WORDS - 1]);
    }
    window.unlock_all()?;
    check.barrier()?;
    check.same(&window.own(), &right);
    window.free()
}

fn a_flag_of_any_kind_finds_the_data(check: &Check) -> Result<()> {
    let window = Fixture::aligned::<u64>(check, WORDS + 3)?.with_counters(1)?;
    let (target, mut right) = (check.next(), vec![0; WORDS]);
    window.lock_all(Assert::NONE)?;
    // Fewer than 256 rounds, so that a plain put changes one byte of its flag.
    for (way, round) in ROUTES.repeat(check.repeats(2)).into_iter().zip(1..) {
        for flag in 0..4 {
            check.trying((way, flag));
            let value = 4 * round + flag as u64;
            let _lent = way.write(&window, target, value, None)?;
            window.order(target)?;
            match flag {
                0 => window.send(&[round], target, WORDS),
                1 => window.signal(target, WORDS + 1, Signal::Set(round)),
                2 => window.signal(target, WORDS + 2, Signal::Add(1)),
                _ => window.notify(target, 0),
            }?;
            way.apply(&mut right, value);
            match flag {
                3 => window.counter(0)?.wait(round),
                _ => window.await_word(WORDS + flag, round),
            }?;
            check.same(&window.peek()[..WORDS], &right);
            window.flush(target)?;
            check.barrier()?;
        }
    }
    window.unlock_all()?;
    window.free()
}

/// Each origin has a part of each window, whose first word is a plain flag.
fn of_all_targets_at_once(check: &Check) -> Result<()> {
    const EACH: usize = 1100;
    let (window, at) = (Fixture::aligned::<u64>(check, EACH * check.size())?, EACH * check.rank());
    window.lock_all(Assert::NONE)?;
    for round in 1..=check.repeats(20) as u64 {
        let values = [round; EACH];
        (0..check.size()).try_for_each(|target| window.send(&values[1..], target, at + 1))?;
        window.order_all()?;
        (0..check.size()).try_for_each(|target| window.send(&[round], target, at))?;
        for origin in 0..check.size() {
            window.await_word(EACH * origin, round)?;
            check.same(&window.peek()[EACH * origin..][..EACH], &values);
        }
        window.flush_all()?;
        check.barrier()?;
    }
    window.unlock_all()?;
    window.free()
}

/// The target opens its epoch only once the whole chain has been issued.
fn among_operations_that_are_deferred(check: &Check) -> Result<()> {
    let (window, target, mut right) = (check.window::<u64>(WORDS)?, check.last(), vec![0; WORDS]);
    let chain = || ROUTES.iter().chain(ROUTES.iter().rev()).zip(1..);
    let mut lent = Vec::new();
    if check.rank() == target {
        check.await_signal(0);
        chain().for_each(|(way, value)| way.apply(&mut right, value));
    }
    window.fence(Assert::NO_PRECEDE)?;
    if check.rank() == 0 {
        for (way, value) in chain() {
            lent.push(way.write(&window, target, value, None)?);
            if value % 2 == 0 { window.order(target) } else { window.order_all() }?;
        }
        check.signal(target)?;
    }
    window.fence(Assert::NO_SUCCEED)?;
    check.same(&window.peek(), &right);
    window.free()
}

fn outside_its_epoch(check: &Check) -> Result<()> {
    let window = check.window::<u64>(1)?;
    check.refused(window.order(0), ErrorKind::Epoch);
    check.refused(window.order_all(), ErrorKind::Epoch);
    window.lock(LockKind::Shared, 0, Assert::NONE)?;
    check.refused(window.order(check.size()), ErrorKind::Rank);
    if check.size() > 1 {
        check.refused(window.order(1), ErrorKind::Epoch);
    }
    window.unlock(0)?;
    window.free()
}

fn typed_chains(check: &Check) -> Result<()> {
    const CHAINS: usize = 30;
    let (mut window, next) =
        (Window::allocate(check, CHAINS, &check.variant.hints())?, check.next());
    window.fence(|epoch| {
        epoch.fence()?;
        (0..CHAINS).try_for_each(|at| {
            epoch.put_value(1_u64, (next, at))?;
            epoch.order(next)?;
            epoch.put_value(2, (next, at))?;
            epoch.order_all()?;
            epoch.accumulate_value(5, (next, at), Op::Sum)
        })
    })?;
    check.same(window.local()?, &[7; CHAINS]);
    window.free()
}
