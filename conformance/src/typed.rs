//! The typed API: what its examples leave out, and what safe code could try against it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use bytemuck::{Pod, Zeroable};
use farside::{
    Complex, Element, ErrorKind, Hints, Layout, LockKind, MemoryModel, Op, Pair, Promise, Remote,
    Result, Window,
};

use crate::support::Check;

crate::cases!(
    requests_hand_buffers_back: 1,
    layouts_on_either_side: 1,
    complex_numbers_and_pairs: 1,
    slices_in_both_models: 1,
    large_and_aligned_elements: 1,
    attached_memory_comes_back: 1,
    threads_share_lock_all: 1,
    a_guard_reaches_only_its_target: 2,
    forgotten_guards_and_requests: 1,
    an_error_still_closes_the_epoch: 1,
    a_panic_ends_a_scopes_loans: 1,
    a_panic_breaks_an_active_window: 1,
    one_rank_leaves_its_fences_early: 2,
    ranks_disagree_on_the_element: 2,
    a_raw_rank_cannot_join: 2,
    starts_do_not_nest: 1,
);

/// Enough that a transfer outlasts its call on a network.
const MANY: usize = 100_000;

fn filled<T: Pod>(check: &Check, values: impl Into<Box<[T]>>) -> Result<Window<T>> {
    Window::from_owned(check, values, &Hints::default())
}

/// Runs `body`, which must unwind.
pub(crate) fn unwinds(check: &Check, body: impl FnOnce() -> Result<()>) {
    check.equal(catch_unwind(AssertUnwindSafe(body)).map_err(drop).map(drop), Err(()));
}

/// A panic that prints nothing.
pub(crate) fn unwind() -> Result<()> {
    resume_unwind(Box::new(()))
}

fn requests_hand_buffers_back(check: &Check) -> Result<()> {
    let (mut window, next) = (filled(check, vec![check.rank() as u32; MANY])?, check.next());
    let (mut buffer, ones) = (vec![u32::MAX; MANY], vec![1; MANY]);
    window.fence(|epoch| {
        let mut request = epoch.request_get(&mut buffer, (next, 0))?;
        while request.test()?.is_none() {
            std::thread::yield_now();
        }
        check.equal(request.test()?.map(|fetched| fetched[MANY - 1]), Some(next as u32));
        let buffer = request.wait()?;
        buffer.fill(10);
        let buffer = epoch.request_put(buffer, (next, 0))?.wait()?;
        buffer.fill(5);
        epoch.flush(next)?;
        let buffer = epoch.request_accumulate(buffer, (next, 0), Op::Product)?.wait()?;
        let earlier = epoch.request_get_accumulate(&ones, buffer, (next, 0), Op::Sum)?.wait()?;
        check.same(earlier, &vec![50; MANY]);
        Ok(())
    })?;
    check.same(window.local()?, &vec![51; MANY]);
    window.free()
}

fn layouts_on_either_side(check: &Check) -> Result<()> {
    let (mut window, next) = (filled(check, [0_i16; 9])?, check.next());
    let corner = Layout::subarray(&[3, 3], &[2, 2], &[1, 1])?;
    let (scattered, evens) = (Layout::indexed([(4, 1), (0, 3)])?, Layout::strided(4, 1, 2)?);
    let (mut fetched, mut earlier) = ([-1; 7], [-1; 4]);
    window.fence(|epoch| {
        check.refused(epoch.put((&[1; 4], &scattered), (next, 0)), ErrorKind::Argument);
        check.refused(epoch.put(&[1; 3], (next, 0, &corner)), ErrorKind::Argument);
        check.refused(epoch.put(&[1; 4], (next, 1, &corner)), ErrorKind::Range);
        epoch.put((&[1, 2, 3, 4, 5], &scattered), (next, 0, &corner))?;
        epoch.fence()?;
        epoch.get((&mut fetched, &evens), (next, 0, &corner))?;
        epoch.fence()?;
        epoch.accumulate(&[10; 4], (next, 2, &evens), Op::Sum)?;
        epoch.get_accumulate(&[], &mut earlier, (next, 0, &corner), Op::NoOp)
    })?;
    check.equal((fetched, earlier), ([5, -1, 1, -1, 2, -1, 3], [15, 1, 2, 13]));
    check.same(window.local()?, &[0, 0, 10, 0, 15, 1, 10, 2, 13]);
    check.refused(Layout::<u64>::strided(2, 1, usize::MAX / 8), ErrorKind::Argument);
    window.free()
}

/// What becomes of `first` once every rank has combined its operand into it.
fn reduce<T: Element>(check: &Check, first: T, operand: T, op: Op) -> Result<T> {
    check.equal(T::RAW.bytes(), size_of::<T>());
    let mut window = filled(check, [T::zeroed(), first])?;
    window.fence(|epoch| epoch.accumulate_value(operand, (0, 1), op))?;
    let reduced = window.fence(|epoch| epoch.fetch_and_op(operand, (0, 1), Op::NoOp))?;
    window.free().map(|()| reduced)
}

fn complex_numbers_and_pairs(check: &Check) -> Result<()> {
    let (rank, size, last) = (check.rank() as i32, check.size() as i32, check.last() as i32);
    let (i, z) = (Complex::<f64>::I, Complex::new(1.0_f32, -2.0));
    check.equal(reduce(check, i, i, Op::Product)?, i.powi(size + 1));
    check.equal(reduce(check, z, z, Op::Sum)?, z * (size + 1) as f32);
    let lowest = reduce(check, Pair::new(1.0, -1), Pair::new(-f64::from(rank), rank), Op::MinLoc)?;
    check.equal(lowest, Pair::new(-f64::from(last), last));
    let tied = reduce(check, Pair::new(-7_i64, -1), Pair::new(7, rank), Op::MaxLoc)?;
    check.equal(tied, Pair::new(7, 0));
    Ok(())
}

fn slices_in_both_models(check: &Check) -> Result<()> {
    let (rank, next, previous) = (check.rank(), check.next(), check.previous());
    for model in [MemoryModel::Unified, MemoryModel::Separate] {
        let mut window = Window::allocate(check, 2, &Hints::default().model(model))?;
        window.local_mut()?[0] = rank;
        let got = window.fence_with(Promise::NO_PUT, |epoch| {
            let own = epoch.shared_query(rank)?.map(|own| own.load(0)).transpose()?;
            check.equal(own, (model == MemoryModel::Unified).then_some(rank));
            epoch.get_value((next, 0))
        })?;
        check.equal(got, next);
        window.post(&[previous], |exposure| {
            exposure.start(&[next], |access| access.put_value(rank + 10, (next, 1)))?;
            while !exposure.test()? {
                std::thread::yield_now();
            }
            Ok(())
        })?;
        check.same(window.local()?, &[rank, previous + 10]);
        window.local_mut()?[1] = 20;

        let mut window = window.into_passive()?;
        window.lock_local()?[0] = 30;
        check.barrier()?;
        let guard = window.lock(LockKind::Exclusive, next)?;
        guard.put_value(guard.get_value((next, 0))? + guard.get_value((next, 1))?, (next, 0))?;
        guard.unlock()?;
        check.barrier()?;
        check.same(&window.lock_local()?, &[50, 20]);
        check.barrier()?;
        window.lock_all()?.put_value(40, (next, 1))?;
        let window = window.into_active()?;
        check.same(window.local()?, &[50, 40]);
        window.free()?;
    }
    Ok(())
}

fn large_and_aligned_elements(check: &Check) -> Result<()> {
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[repr(C, align(8192))]
    struct Wide([usize; 1024]);

    let (node, hints) = (check.split_by_node()?, Hints::default());
    let separate = hints.clone().model(MemoryModel::Separate);
    for mut window in [
        Window::allocate(check, 1, &hints)?,
        Window::allocate(check, 1, &separate)?,
        Window::allocate_shared(&node, 1, &hints)?,
        filled(check, [Wide::zeroed()])?,
    ] {
        let (rank, size) = (window.group().rank(), window.group().size());
        window.fence(|epoch| epoch.put_value(Wide([rank + 1; 1024]), ((rank + 1) % size, 0)))?;
        check.same(&window.local()?[0].0, &[(rank + size - 1) % size + 1; 1024]);
        window.free()?;
    }
    // Its size in bytes wraps around to zero.
    let elements = if check.rank() == 0 { 1 << 51 } else { 1 };
    check.refused(Window::<Wide>::allocate(check, elements, &hints), ErrorKind::Exhausted);
    Ok(())
}

fn attached_memory_comes_back(check: &Check) -> Result<()> {
    let mut window = Window::dynamic(check, &Hints::default())?;
    let ours = window.attach([0_u32; 4])?;
    let last = check.all_gather(&ours)?[check.next()].offset(3);
    check.equal(last.offset(-2).offset_from(last), Some(-2));
    check.equal(Remote::new(check.size(), last.address()).offset_from(last), None);
    let evens = Layout::strided(2, 1, 2)?;
    window.fence(|epoch| epoch.put(&[1, 2], (last.offset(-2), &evens)))?;
    check.refused(window.attach([]), ErrorKind::Argument);
    check.refused(window.detach(ours.offset(1)), ErrorKind::Argument);
    check.same(&window.detach(ours)?, &[0, 1, 0, 2]);
    check.refused(window.detach(ours), ErrorKind::Argument);
    check.refused(window.fence(|epoch| epoch.get_value(last)), ErrorKind::Range);
    window.free()
}

fn threads_share_lock_all(check: &Check) -> Result<()> {
    const THREADS: usize = 4;
    const ROUNDS: usize = 100;
    let window = Window::allocate(check, THREADS + 1, &Hints::default())?.into_passive()?;
    let (all, next) = (window.lock_all()?, check.next());
    let work = |slot| {
        (1..=ROUNDS).try_for_each(|round| {
            all.put_value(round, (next, slot))?;
            all.accumulate_value(1, (next, THREADS), Op::Sum)?;
            all.flush(next)?;
            all.get_value((next, slot)).map(|got| check.equal(got, round))
        })
    };
    check.on_threads(THREADS, work)?;
    check.equal(all.get_value((next, THREADS))?, THREADS * ROUNDS);
    all.unlock()?;
    window.free()
}

fn a_guard_reaches_only_its_target(check: &Check) -> Result<()> {
    let window = Window::<u8>::allocate(check, 1, &Hints::default())?.into_passive()?;
    let (rank, next) = (check.rank(), check.next());
    let guards = [window.lock(LockKind::Shared, rank)?, window.lock(LockKind::Shared, next)?];
    check.refused(guards[0].put_value(1, (next, 0)), ErrorKind::Epoch);
    check.refused(guards[0].scope(|inner| inner.put(&[1], (next, 0))), ErrorKind::Epoch);
    check.refused(guards[0].put_value(1, (check.size(), 0)), ErrorKind::Rank);
    check.refused(guards[1].shared_query(rank), ErrorKind::Epoch);
    check.equal(guards[1].get_value((next, 0))?, 0);
    let own = guards[0].shared_query(rank)?.expect("our own memory is mapped");
    check.refused(own.store(1, 1), ErrorKind::Range);
    check.refused(own.read(usize::MAX, &mut [0; 2]), ErrorKind::Range);
    drop(guards);
    window.free()
}

fn forgotten_guards_and_requests(check: &Check) -> Result<()> {
    let mut window = filled(check, vec![7_u64; MANY])?.into_passive()?;
    let (all, mut fetched) = (window.lock_all()?, vec![0; MANY]);
    all.scope(|inner| inner.request_get(&mut fetched, (check.next(), 0)).map(std::mem::forget))?;
    check.same(&fetched, &vec![7; MANY]);
    all.put_value(8, (check.next(), 0))?;
    std::mem::forget(all);
    check.refused(window.lock_local(), ErrorKind::Epoch);
    let window = window.into_active()?;
    check.equal(window.local()?[0], 8);
    let mut window = window.into_passive()?;
    std::mem::forget(window.lock_local()?);
    check.refused(window.lock_all(), ErrorKind::Epoch);
    window.free()
}

fn an_error_still_closes_the_epoch(check: &Check) -> Result<()> {
    let (mut window, next) = (filled(check, [0_u8])?, check.next());
    let outcome = window.fence(|epoch| {
        epoch.put_value(1, (next, 0))?;
        epoch.put_value(2, (next, 1))
    });
    check.refused(outcome, ErrorKind::Range);
    check.same(window.local()?, &[1]);
    window.free()
}

fn a_panic_ends_a_scopes_loans(check: &Check) -> Result<()> {
    let window = filled(check, vec![7_u64; MANY])?.into_passive()?;
    let (all, mut fetched) = (window.lock_all()?, vec![0; MANY]);
    unwinds(check, || {
        all.scope(|inner| inner.get(&mut fetched, (check.next(), 0)).and_then(|()| unwind()))
    });
    check.same(&fetched, &vec![7; MANY]);
    all.unlock()?;
    window.free()
}

fn a_panic_breaks_an_active_window(check: &Check) -> Result<()> {
    let (mut fenced, mut exposed) = (filled(check, [0_u8])?, filled(check, [0_u8])?);
    // Or a neighbour's panic could come first, as an error.
    let unwind = || check.barrier().and_then(|()| unwind());
    unwinds(check, || {
        fenced.fence(|epoch| epoch.put(&[1], (check.next(), 0)).and_then(|()| unwind()))
    });
    unwinds(check, || exposed.post(&[check.previous()], |_| unwind()));
    let mut looping = filled(check, [0_u8])?;
    unwinds(check, || looping.fence(|epoch| epoch.fence().and_then(|()| unwind())));
    for mut window in [fenced, exposed, looping] {
        check.refused(window.local(), ErrorKind::Mismatch);
        check.refused(window.fence(|_| Ok(())), ErrorKind::Mismatch);
    }
    Ok(())
}

/// The others' epoch would go on while it held a slice.
fn one_rank_leaves_its_fences_early(check: &Check) -> Result<()> {
    let mut window = filled(check, [0_u8])?;
    let outcome = window.fence(|epoch| if check.rank() == 0 { Ok(()) } else { epoch.fence() });
    check.refused(outcome, ErrorKind::Mismatch);
    check.refused(window.local(), ErrorKind::Mismatch);
    Ok(())
}

fn ranks_disagree_on_the_element(check: &Check) -> Result<()> {
    let outcome = match check.rank() {
        0 => filled(check, [0_u8; 8]).map(drop),
        _ => filled(check, [0_u64]).map(drop),
    };
    check.refused(outcome, ErrorKind::Argument);
    Ok(())
}

fn a_raw_rank_cannot_join(check: &Check) -> Result<()> {
    // Not even with the hints that a typed window reads back.
    let hints = filled(check, [0_u8])?.hints().clone();
    let outcome = match check.rank() {
        0 => farside::raw::Window::allocate(check, 1, 1, &hints).map(drop),
        _ => Window::<u8>::allocate(check, 1, &hints).map(drop),
    };
    check.refused(outcome, ErrorKind::Mismatch);
    Ok(())
}

fn starts_do_not_nest(check: &Check) -> Result<()> {
    let mut window = filled(check, [0_u8])?;
    window.post(&[check.previous()], |exposure| {
        exposure.start(&[check.next()], |access| {
            check.refused(exposure.start(&[], |_| Ok(())), ErrorKind::Epoch);
            access.put_value(1, (check.next(), 0))
        })?;
        exposure.start(&[], |_| Ok(()))
    })?;
    check.same(window.local()?, &[1]);
    window.free()
}
