//! Whoever sees a notification sees its operation's effect. Targets here look with plain loads,
//! straight after the counter, and before their origins have flushed.

use farside::raw::{Assert, Element, Layout, Shape};
use farside::{ErrorKind, LockKind, Op, Result, Signal, Window};

use crate::fixture::{Fixture, sink, source};
use crate::support::{Check, pattern};
use crate::ways::{ROUTES, WAYS, WORDS};

crate::cases!(
    puts_of_every_size: 1 on every_flavour,
    behind_every_kind_of_write: 1 on every_actor,
    behind_a_read_the_target_may_overwrite: 1 on every_actor,
    the_origin_makes_no_further_call: 2 on every_actor,
    many_origins_share_a_counter: 2 on every_actor,
    no_counter_disturbs_the_wait_for_another: 2 on every_actor,
    under_the_lock_of_one_target: 1 on every_flavour,
    a_late_target_of_a_fence: 2 on every_flavour,
    a_late_target_of_a_start: 2 on every_flavour,
    typed_operations: 1 on both_models,
);

fn puts_of_every_size(check: &Check) -> Result<()> {
    const SIZES: [usize; 10] = [0, 1, 8, 64, 65, 1000, 8192, 8193, 40_000, 270_000];
    let window = check.window::<u8>(SIZES[9])?.with_counters(1)?;
    window.lock_all(Assert::NONE)?;
    for (round, bytes) in SIZES.repeat(check.repeats(4)).into_iter().enumerate() {
        check.trying(bytes);
        let data = pattern(round, bytes);
        window.send_notifying(&data, check.next(), 0, 0)?;
        check.equal(window.counter(0)?.wait(round as u64 + 1)?, round as u64 + 1);
        check.same(&window.peek::<u8>()[..bytes], &data);
        window.flush(check.next())?;
        check.barrier()?;
    }
    window.unlock_all()?;
    window.free()
}

fn no_counter_disturbs_the_wait_for_another(check: &Check) -> Result<()> {
    const LAST: usize = 40;
    let window = check.window::<u8>(1)?.with_counters(LAST + 1)?;
    let raise = |counter| window.send_notifying(&[0_u8; 0], check.next(), 0, counter);
    window.lock_all(Assert::NONE)?;
    (0..LAST).try_for_each(raise)?;
    window.flush(check.next())?;
    check.barrier()?;
    // The last goes round the ring, so every rank has to wait for it.
    if check.rank() == 0 {
        raise(LAST)?;
    }
    check.equal(window.counter(LAST)?.wait(1)?, 1);
    if check.rank() != 0 {
        raise(LAST)?;
    }
    window.unlock_all()?;
    window.free()
}

fn behind_every_kind_of_write(check: &Check) -> Result<()> {
    let (window, mut right) = (check.window::<u64>(WORDS)?.with_counters(2)?, vec![0; WORDS]);
    window.lock_all(Assert::NONE)?;
    for (way, round) in WAYS.repeat(check.repeats(4)).into_iter().zip(1..) {
        check.trying(way);
        let _lent = way.write(&window, check.next(), round, Some(1))?;
        way.apply(&mut right, round);
        check.equal(window.counter(1)?.wait(round)?, round);
        check.same(&window.peek(), &right);
        window.flush(check.next())?;
        check.barrier()?;
    }
    window.unlock_all()?;
    check.equal(window.counter(0)?.value()?, 0);
    window.free()
}

fn behind_a_read_the_target_may_overwrite(check: &Check) -> Result<()> {
    let window = check.window::<u64>(WORDS)?.with_counters(1)?;
    let (integers, doubles) = (Some(Element::U64), Some(Element::F64));
    // Blocks, their words, and the element if the read is atomic.
    let reads = [
        (1, 0, None),
        (1, 1, None),
        (1, WORDS, None),
        (20, 1, None),
        (1, 2, integers),
        (9, 9, doubles),
    ];
    window.store(&[1_u64; WORDS]);
    window.lock_all(Assert::NONE)?;
    for (read, round) in reads.repeat(check.repeats(4)).into_iter().zip(1_u64..) {
        check.trying(read);
        check.barrier()?;
        let (blocks, block_words, element) = read;
        let layout = Layout::strided(blocks, 8 * block_words, 16 * block_words as isize)?;
        let place = window.place(check.next(), 0, Shape::of(&layout, 1)).notifying(0);
        let mut fetched = vec![0; blocks * block_words];
        let result = sink(&mut fetched, Shape::contiguous(layout.bytes()));
        let nothing = source::<u64>(&[], Shape::contiguous(0));
        // SAFETY: the result holds the layout's bytes, and outlives the flush.
        unsafe {
            match element {
                None => window.get_shaped(result, place),
                Some(element) => window.get_accumulate(nothing, result, place, element, Op::NoOp),
            }
        }?;
        check.equal(window.counter(0)?.wait(round)?, round);
        window.store(&[round + 1; WORDS]);
        window.flush(check.next())?;
        check.same(&fetched, &vec![round; fetched.len()]);
    }
    window.unlock_all()?;
    window.free()
}

/// The origin sleeps outside the library until the target has seen each notification.
fn the_origin_makes_no_further_call(check: &Check) -> Result<()> {
    let window = Fixture::aligned::<u64>(check, WORDS + 1)?.with_counters(1)?;
    let (target, mut right, mut fetched) = (check.last(), vec![0; WORDS + 1], [0_u64; 100]);
    window.lock_all(Assert::NONE)?;
    if check.rank() == 0 {
        let mut lent = Vec::new();
        for (way, round) in ROUTES.iter().zip(1..) {
            lent.push(way.write(&window, target, round, Some(0))?);
            check.await_signal(target);
        }
        let all = Shape::contiguous(size_of_val(&fetched));
        let place = window.place(target, 0, all).notifying(0);
        // SAFETY: the result outlives the flush.
        unsafe { window.get_shaped(sink(&mut fetched, all), place) }?;
        check.await_signal(target);
        window.send_signalling(&[9_u64], target, 0, WORDS, Signal::Set(1))?;
        check.await_signal(target);
        window.flush(target)?;
    } else if check.rank() == target {
        let counter = window.counter(0)?;
        for (way, round) in ROUTES.iter().zip(1..) {
            way.apply(&mut right, round);
            // Testing alone must bring it in.
            check.compute_until(|| {
                std::thread::yield_now();
                counter.test(round).unwrap_or(true)
            });
            check.same(&window.peek(), &right);
            check.signal(0)?;
        }
        counter.wait(ROUTES.len() as u64 + 1)?;
        check.signal(0)?;
        window.await_word(WORDS, 1)?;
        check.equal(window.peek::<u64>()[0], 9);
        check.signal(0)?;
    }
    window.unlock_all()?;
    window.free()
}

fn many_origins_share_a_counter(check: &Check) -> Result<()> {
    let each = check.repeats(600);
    let window = check.window::<usize>(each * check.size())?.with_counters(1)?;
    let all = each * check.size();
    window.lock_all(Assert::NONE)?;
    for at in (check.rank()..all).step_by(check.size()) {
        window.send_notifying(&[at + 1], 0, at, 0)?;
    }
    if check.rank() == 0 {
        window.counter(0)?.wait(all as u64)?;
        check.same(&window.peek(), &Vec::from_iter(1..=all));
    }
    window.unlock_all()?;
    check.barrier()?;
    check.equal(window.counter(0)?.value()?, if check.rank() == 0 { all as u64 } else { 0 });
    window.free()
}

/// A lock may be taken lazily, but the notification cannot wait for the unlock.
fn under_the_lock_of_one_target(check: &Check) -> Result<()> {
    let window = check.window::<u64>(2)?.with_counters(1)?;
    for (kind, at) in [(LockKind::Exclusive, 0), (LockKind::Shared, 1)] {
        window.lock(kind, check.next(), Assert::NONE)?;
        window.send_notifying(&[5_u64], check.next(), at, 0)?;
        window.counter(0)?.wait(at as u64 + 1)?;
        check.equal(window.peek::<u64>()[at], 5);
        window.unlock(check.next())?;
        check.barrier()?;
    }
    window.free()
}

/// The last rank opens its epoch only once rank 0 has issued everything. Rank 0 then waits for an
/// answer inside its own epoch, so waiting must send what was deferred.
fn with_a_late_target(
    check: &Check,
    open: impl Fn(&Fixture) -> Result<()>,
    close: impl Fn(&Fixture) -> Result<()>,
) -> Result<()> {
    let window = Fixture::aligned::<u64>(check, WORDS + 1)?.with_counters(1)?;
    let (counter, target, mut right) = (window.counter(0)?, check.last(), vec![0; WORDS + 1]);
    for (way, round) in ROUTES.iter().step_by(2).zip(1..) {
        check.trying(way);
        let mut _lent = Vec::new();
        if check.rank() == target {
            check.await_signal(0);
            check.equal(counter.value()?, 2 * (round - 1));
            check.same(&window.own(), &right);
        }
        open(&window)?;
        if check.rank() == 0 {
            _lent = way.write(&window, target, round, Some(0))?;
            window.notify(target, 0)?;
            window.signal(target, WORDS, Signal::Add(1))?;
            check.signal(target)?;
            counter.wait(round)?;
        } else if check.rank() == target {
            way.apply(&mut right, round);
            counter.wait(2 * round)?;
            check.same(&window.peek()[..WORDS], &right[..WORDS]);
            right[WORDS] = window.await_word(WORDS, round)?;
            check.equal(right[WORDS], round);
            window.notify(0, 0)?;
        }
        close(&window)?;
    }
    window.free()
}

fn a_late_target_of_a_fence(check: &Check) -> Result<()> {
    with_a_late_target(check, |w| w.fence(Assert::NO_PRECEDE), |w| w.fence(Assert::NO_SUCCEED))
}

fn a_late_target_of_a_start(check: &Check) -> Result<()> {
    let is_an_end = [0, check.last()].contains(&check.rank());
    let other = Vec::from_iter(is_an_end.then(|| check.last() - check.rank()));
    with_a_late_target(
        check,
        |window| {
            window.post(&other, Assert::NONE).and_then(|()| window.start(&other, Assert::NONE))
        },
        |window| window.complete().and_then(|()| window.wait()),
    )
}

fn typed_operations(check: &Check) -> Result<()> {
    let mut window = Window::<f64>::allocate(check, 4, &check.variant.hints())?;
    let (rank, next, evens) = (check.rank(), check.next(), farside::Layout::strided(2, 1, 2)?);
    window.set_counters(2)?;
    check.equal(window.counters(next)?, 2);
    window.fence(|epoch| {
        check.refused(epoch.put_notify(&[9.0], (next, 1), 2), ErrorKind::Range);
        check.refused(epoch.accumulate_notify(&[9.0], (next, 1), Op::Sum, 2), ErrorKind::Range);
        check.refused(epoch.counter(2), ErrorKind::Range);
        epoch.put_notify(&[1.5, 2.5], (next, 0, &evens), 0)?;
        epoch.counter(0)?.wait(1)?;
        epoch.get_value((rank, 2)).map(|got| check.equal(got, 2.5))
    })?;
    check.equal(window.counter(0)?.reset()?, 1);
    check.same(window.local()?, &[1.5, 0.0, 2.5, 0.0]);

    let (window, mut fetched) = (window.into_passive()?, [0.0; 4]);
    let all = window.lock_all()?;
    all.accumulate_notify(&[1.0; 4], (next, 0), Op::Sum, 1)?;
    window.counter(1)?.wait(1)?;
    all.scope(|access| access.get_notify(&mut fetched, (rank, 0), 0))?;
    check.equal((fetched, window.counter(0)?.wait(1)?), ([2.5, 1.0, 3.5, 1.0], 1));
    all.unlock()?;
    window.free()
}
