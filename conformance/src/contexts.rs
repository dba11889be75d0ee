//! Threads with queues of their own.

use std::sync::Mutex;

use farside::raw::{Assert, Element, Window};
use farside::{ErrorKind, LockKind, Op, Result};

use crate::dynamic::load;
use crate::fixture::Fixture;
use crate::support::Check;
use crate::ways::{ROUTES, WORDS};

crate::cases!(
    each_thread_flushes_its_own: 1 on every_flavour,
    their_atomics_exclude_the_windows_own: 1 on every_actor,
    they_order_and_notify: 1 on every_actor,
    the_end_of_any_epoch_completes_them: 1 on every_flavour,
    dropping_one_flushes_and_frees_it_for_reuse: 1 on every_flavour,
    they_wait_for_a_late_target: 2 on every_flavour,
    their_puts_leave_once_the_thread_has_watched: 2 on every_flavour,
    detach_reaches_them: 2 on dynamic,
    they_are_checked_like_the_window: 1 on every_flavour,
    typed_threads: 1 on both_models,
);

const THREADS: usize = 3;

/// What a context has flushed, the window itself must find.
fn each_thread_flushes_its_own(check: &Check) -> Result<()> {
    const EACH: usize = 1100;
    let (window, target) = (check.window::<usize>(THREADS * EACH)?, check.next());
    window.lock_all(Assert::NONE)?;
    check.on_threads(THREADS, |thread| {
        let (context, at) = (window.context()?, thread * EACH);
        (1..=check.repeats(60)).try_for_each(|round| {
            let values = vec![round * THREADS + thread; [EACH, 1, 100][round % 3]];
            let mut fetched = vec![0; values.len()];
            context.send(&values, target, at)?;
            if round % 2 == 0 { context.flush(target) } else { context.flush_all() }?;
            check.equal(window.read::<usize>(target, at + values.len() - 1)?, values[0]);
            context.fetch(&mut fetched, target, at)?;
            context.wait_request(context.request(target)?)?;
            check.same(&fetched, &values);
            Ok(())
        })
    })?;
    window.unlock_all()?;
    window.free()
}

/// One thread of each rank uses the window itself. No two may draw the same ticket.
fn their_atomics_exclude_the_windows_own(check: &Check) -> Result<()> {
    fn draw(through: &Fixture<impl std::ops::Deref<Target = Window>>) -> Result<u64> {
        let mut ticket = 0;
        through.add(1, &mut ticket, 0, 0)?;
        through.cells(Element::F64, 0, 1).accumulate(Op::Sum, &[1.0_f64])?;
        through.flush(0).map(|()| ticket)
    }
    let rounds = check.repeats(if check.is_one_node { 4000 } else { 100 });
    let (window, tickets) = (check.window::<u64>(2)?, Mutex::new(Vec::new()));
    window.lock_all(Assert::NONE)?;
    check.on_threads(THREADS, |thread| {
        let context = (thread > 0).then(|| window.context()).transpose()?;
        let draws = (0..rounds).map(|_| context.as_ref().map_or_else(|| draw(&window), draw));
        let drawn = draws.collect::<Result<Vec<_>>>()?;
        tickets.lock().expect("no case panics").extend(drawn);
        Ok(())
    })?;
    window.unlock_all()?;
    let ours = tickets.into_inner().expect("no case panics");
    let all = check.all_gather_bytes(bytemuck::cast_slice(&ours))?.concat();
    let mut all: Vec<u64> = bytemuck::pod_collect_to_vec(&all);
    let total = (rounds * THREADS * check.size()) as u64;
    all.sort_unstable();
    check.same(&all, &Vec::from_iter(0..total));
    if check.rank() == 0 {
        check.same(&window.own(), &[total, (total as f64).to_bits()]);
    }
    window.free()
}

/// Rank 0 makes no further call until the last rank has seen all the data.
fn their_puts_leave_once_the_thread_has_watched(check: &Check) -> Result<()> {
    const EACH: usize = 2000;
    let window = check.window::<u64>(2 * EACH)?.with_counters(1)?;
    let (context, ones) = (window.context()?, vec![1_u64; 2 * EACH]);
    window.lock_all(Assert::NONE)?;
    if check.rank() == 0 {
        context.read::<u64>(check.last(), 0)?;
        context.send(&ones[..EACH], check.last(), 0)?;
        context.send(&ones[EACH..], check.last(), EACH)?;
        context.counter(0)?.wait(0)?;
        check.compute_until(|| check.take_signal(check.last()));
    } else if check.rank() == check.last() {
        check.compute_until(|| window.own::<u64>() == ones);
        check.signal(0)?;
    }
    window.unlock_all()?;
    drop(context);
    window.free()
}

fn they_order_and_notify(check: &Check) -> Result<()> {
    let (window, mut right) = (check.window::<u64>(WORDS)?.with_counters(1)?, vec![0; WORDS]);
    let (context, target) = (window.context()?, check.next());
    window.lock_all(Assert::NONE)?;
    for ((first, second), round) in ROUTES.iter().zip(ROUTES.iter().cycle().skip(1)).zip(1..) {
        check.trying((first, second));
        let _lent = first.write(&context, target, 100 * round, None)?;
        context.order(target)?;
        let _lent = second.write(&context, target, 1000 * round, Some(0))?;
        first.apply(&mut right, 100 * round);
        second.apply(&mut right, 1000 * round);
        if round % 2 == 0 { context.counter(0) } else { window.counter(0) }?.wait(round)?;
        check.same(&window.peek(), &right);
        context.flush(target)?;
        check.barrier()?;
    }
    window.unlock_all()?;
    drop(context);
    window.free()
}

/// One context lives through them all and is never flushed. Another thread closes each epoch.
fn the_end_of_any_epoch_completes_them(check: &Check) -> Result<()> {
    type Call<'a> = &'a (dyn Fn() -> Result<()> + Sync);
    let (window, next, none) = (check.window::<usize>(WORDS + 1)?, check.next(), Assert::NONE);
    let epochs: [(Call, Call); 4] = [
        (&|| window.fence(none), &|| window.fence(Assert::NO_SUCCEED)),
        (&|| window.lock_all(none), &|| window.unlock_all()),
        (&|| window.lock(LockKind::Exclusive, next, none), &|| window.unlock(next)),
        (&|| window.post(&[check.previous()], none).and(window.start(&[next], none)), &|| {
            window.complete().and(window.wait())
        }),
    ];
    let context = window.context()?;
    for ((open, close), round) in epochs.into_iter().zip(1..) {
        check.trying(round);
        let (values, mut earlier) = ([round; WORDS], u64::MAX);
        open()?;
        context.send(&values[1..], next, 1)?;
        context.send(&values[..1], next, 0)?;
        context.add(1, &mut earlier, next, WORDS)?;
        check.on_threads(1, |_| close())?;
        check.equal(earlier, round as u64 - 1);
        check.barrier()?;
        check.same(&window.own::<usize>(), &[round; WORDS + 1]);
        check.barrier()?;
    }
    drop(context);
    window.free()
}

fn dropping_one_flushes_and_frees_it_for_reuse(check: &Check) -> Result<()> {
    let (window, target, mut right) = (check.window::<u64>(WORDS)?, check.next(), vec![0; WORDS]);
    window.lock_all(Assert::NONE)?;
    for (way, round) in ROUTES.repeat(check.repeats(20)).into_iter().zip(1..) {
        check.trying(way);
        let context = window.context()?;
        let _lent = way.write(&context, target, round, None)?;
        drop(context);
        way.apply(&mut right, round);
        check.equal(window.read::<u64>(target, WORDS - 1)?, right[WORDS - 1]);
    }
    window.unlock_all()?;
    window.free()
}

fn they_wait_for_a_late_target(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(2)?, check.last());
    if check.rank() == 0 {
        let context = window.context()?;
        window.start(&[target], Assert::NONE)?;
        check.signal(target)?;
        context.send(&[5_u64], target, 0)?;
        check.equal(context.read::<u64>(target, 1)?, 2);
        window.complete()?;
    } else if check.rank() == target {
        check.await_signal(0);
        // Time for an operation that is not deferred to land.
        std::thread::sleep(std::time::Duration::from_millis(3));
        window.poke(&[1_u64, 2]);
        window.post(&[0], Assert::NONE)?;
        window.wait()?;
        check.same(&window.peek::<u64>(), &[5, 2]);
    }
    window.free()
}

/// The context knows the region, has a put to it under way, and stays outside the library.
fn detach_reaches_them(check: &Check) -> Result<()> {
    let (window, target) = (Fixture::bare_dynamic(check)?, check.last());
    let (start, address) = window.attach_new(&[0; 2])?;
    let at = check.all_gather(&address)?[target].displacement();
    if check.rank() == 0 {
        let context = window.context()?;
        window.lock_all(Assert::NONE)?;
        context.send(&[1_u64], target, at)?;
        context.flush(target)?;
        context.send(&[2_u64], target, at + 8)?;
        check.signal(target)?;
        check.await_signal(target);
        check.refused(context.send(&[9_u64; 2], target, at), ErrorKind::Range);
        window.unlock_all()?;
        check.signal(target)?;
    } else if check.rank() == target {
        check.await_signal(0);
        window.reconcile();
        window.detach(start.cast())?;
        let detached = load::<2>(&window, start);
        check.signal(0)?;
        check.await_signal(0);
        check.equal((detached, load(&window, start)), ([1, 2], [1, 2]));
    }
    window.free()
}

fn they_are_checked_like_the_window(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(1)?.with_counters(1)?, check.next());
    let context = window.context()?;
    // Before any epoch, and after one in which it reached the target.
    for _ in 0..2 {
        check.refused(context.send(&[1_u64], target, 0), ErrorKind::Epoch);
        check.refused(context.flush(target), ErrorKind::Epoch);
        window.lock(LockKind::Shared, target, Assert::NONE)?;
        context.send(&[0_u64], target, 0)?;
        check.refused(context.send(&[1_u64; 2], target, 0), ErrorKind::Range);
        check.refused(context.send(&[1_u64], check.size(), 0), ErrorKind::Rank);
        check.refused(context.send_notifying(&[1_u64], target, 0, 1), ErrorKind::Range);
        window.unlock(target)?;
    }
    drop(context);
    check.barrier()?;
    check.same(&window.own::<u64>(), &[0]);
    window.free()
}

fn typed_threads(check: &Check) -> Result<()> {
    const ROUNDS: usize = 50;
    let hints = check.variant.hints();
    let window = farside::Window::allocate(check, THREADS + 1, &hints)?.into_passive()?;
    let (guard, next) = (window.lock(LockKind::Shared, check.next())?, check.next());
    check.on_threads(THREADS, |thread| {
        let (context, values) = (guard.context()?, [thread + 1]);
        context.scope(|access| access.put(&values, (next, thread)))?;
        (0..ROUNDS).try_for_each(|_| context.accumulate_value(1, (next, THREADS), Op::Sum))?;
        if next != check.rank() {
            check.refused(context.put_value(9, (check.rank(), 0)), ErrorKind::Epoch);
        }
        // The others are dropped.
        if thread == 0 { context.finish() } else { Ok(()) }
    })?;
    let mut fetched = [0; THREADS + 1];
    guard.scope(|access| access.get(&mut fetched, (next, 0)))?;
    check.equal(fetched, [1, 2, 3, THREADS * ROUNDS]);

    let forgotten = guard.context()?;
    forgotten.put_value(7, (next, 0))?;
    std::mem::forget(forgotten);
    guard.unlock()?;
    let window = window.into_active()?;
    check.equal(window.local()?[0], 7);
    window.free()
}
