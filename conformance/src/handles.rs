//! Handles to attached memory.

use bytemuck::Zeroable;
use farside::raw::{Assert, Handle};
use farside::{ErrorKind, Layout, Op, Result, Window};

use crate::dynamic::load;
use crate::fixture::Fixture;
use crate::support::Check;

crate::cases!(
    one_is_forwarded_through_a_third_rank: 1 on dynamic,
    one_is_stale_even_if_its_memory_comes_back: 1 on dynamic,
    one_ends_with_its_attachment: 1 on dynamic,
    forged_and_foreign_ones_are_refused: 1 on dynamic,
    typed_ones_are_checked_at_every_use: 1 on both_models,
);

fn send(window: &Fixture, values: &[u64], handle: &Handle, offset_bytes: usize) -> Result<()> {
    let (rank, at) = window.resolve(handle, offset_bytes, size_of_val(values))?;
    window.send(values, rank, at)
}

/// Each rank stores its handle at the next, where the one after that finds it.
fn one_is_forwarded_through_a_third_rank(check: &Check) -> Result<()> {
    let (window, next, keeper) = (Fixture::bare_dynamic(check)?, check.next(), check.previous());
    let (_, slot) = window.attach_new(&[0; size_of::<Handle>() / 8])?;
    let (start, _) = window.attach_new(&[3, 0, 0])?;
    let (slots, ours) = (check.all_gather(&slot)?, [window.handle(start.cast())?]);
    window.fence(Assert::NONE)?;
    window.send(&ours, next, slots[next].displacement())?;
    window.fence(Assert::NONE)?;
    let theirs: Handle = window.read(keeper, slots[keeper].displacement())?;
    check.equal((theirs.rank(), theirs.bytes()), ((keeper + check.last()) % check.size(), 24));
    send(&window, &[check.rank() as u64 + 1], &theirs, 16)?;
    let (owner, at) = window.resolve(&theirs, 0, 8)?;
    check.equal(window.swap_if(3, 4, owner, at)?, 3);
    window.fence(Assert::NO_SUCCEED)?;
    check.equal(load(&window, start), [4, 0, ((next + 1) % check.size()) as u64 + 1]);
    window.free()
}

/// All in one epoch. Of the two handles, the origin has used only the first before the detach.
fn one_is_stale_even_if_its_memory_comes_back(check: &Check) -> Result<()> {
    let window = Fixture::bare_dynamic(check)?;
    let starts = [window.attach_new(&[0])?.0, window.attach_new(&[0])?.0];
    let exchange = || -> Result<[Handle; 2]> {
        let ours = [window.handle(starts[0].cast())?, window.handle(starts[1].cast())?];
        Ok(check.all_gather(&ours)?[check.next()])
    };
    let old = exchange()?;
    let all_stale =
        || old.iter().for_each(|old| check.refused(send(&window, &[9], old, 0), ErrorKind::Range));
    window.lock_all(Assert::NONE)?;
    send(&window, &[1], &old[0], 0)?;
    window.flush_all()?;
    check.barrier()?;
    window.reconcile();
    starts.iter().try_for_each(|start| window.detach(start.cast()))?;
    check.barrier()?;
    all_stale();
    for start in starts {
        // SAFETY: the memory holds a word, and is never freed.
        unsafe { window.attach(start.cast(), 8) }?;
    }
    let new = exchange()?;
    all_stale();
    send(&window, &[2], &new[1], 0)?;
    all_stale();
    window.unlock_all()?;
    check.barrier()?;
    check.equal(starts.map(|start| load(&window, start)), [[1], [2]]);
    window.free()
}

/// The memory behind it is attached too.
fn one_ends_with_its_attachment(check: &Check) -> Result<()> {
    let (window, array) = (Fixture::bare_dynamic(check)?, vec![0_u64; 4].leak().as_mut_ptr());
    for half in [0, 2] {
        // SAFETY: these are parts of the array, which is never freed.
        unsafe { window.attach(array.add(half).cast(), 16) }?;
    }
    let theirs = check.all_gather(&window.handle(array.cast())?)?[check.next()];
    window.fence(Assert::NONE)?;
    for (offset, bytes) in [(0, 17), (9, 8), (16, 1), (17, 0), (usize::MAX, 2), (2, usize::MAX)] {
        check.refused(window.resolve(&theirs, offset, bytes), ErrorKind::Range);
    }
    send(&window, &[], &theirs, 16)?;
    send(&window, &[5], &theirs, 8)?;
    window.fence(Assert::NO_SUCCEED)?;
    check.equal(load(&window, array), [0, 5, 0, 0]);
    window.free()
}

fn forged_and_foreign_ones_are_refused(check: &Check) -> Result<()> {
    let (window, other) = (Fixture::bare_dynamic(check)?, Fixture::bare_dynamic(check)?);
    let fixed = farside::raw::Window::allocate(check, 8, 1, &check.variant.hints())?;
    let (start, _) = window.attach_new(&[0; 2])?;
    other.attach_new(&[0; 2])?;
    check.refused(window.handle(start.wrapping_add(1).cast()), ErrorKind::Argument);
    check.refused(other.handle(start.cast()), ErrorKind::Argument);
    check.refused(fixed.handle(fixed.base()), ErrorKind::Argument);
    let theirs = check.all_gather(&window.handle(start.cast())?)?[check.next()];
    check.refused(other.resolve(&theirs, 0, 8), ErrorKind::Argument);
    check.refused(fixed.resolve(&theirs, 0, 8), ErrorKind::Argument);
    for is_known in [false, true] {
        check.refused(window.resolve(&Handle::zeroed(), 0, 0), ErrorKind::Argument);
        for byte in 0..size_of::<Handle>() {
            check.trying(byte);
            let mut forged = theirs;
            bytemuck::bytes_of_mut(&mut forged)[byte] ^= 1 << (byte % 7);
            match window.resolve(&forged, 0, 8) {
                // Once the true one is known, only the part that names the memory is read.
                Ok(place) if is_known => {
                    check.equal((place, forged.bytes()), (window.resolve(&theirs, 0, 8)?, 16));
                }
                outcome => check.refused(outcome, ErrorKind::Argument),
            }
        }
        window.resolve(&theirs, 0, 8)?;
    }
    fixed.free().and(other.free()).and(window.free())
}

fn typed_ones_are_checked_at_every_use(check: &Check) -> Result<()> {
    let mut window = Window::dynamic(check, &check.variant.hints())?;
    let (ours, evens) = (window.attach([0_u32; 4])?, Layout::strided(2, 1, 2)?);
    let theirs = check.all_gather(&window.handle(ours)?)?[check.next()];
    check.equal((theirs.rank(), theirs.elements()), (check.next(), 4));
    window.fence(|epoch| {
        check.refused(epoch.put(&[9; 2], (&theirs, 3)), ErrorKind::Range);
        check.refused(epoch.put(&[9; 2], (&theirs, 2, &evens)), ErrorKind::Range);
        check.refused(epoch.put_value(9, (&theirs, 1 << 62)), ErrorKind::Range);
        check.refused(epoch.put_value(9, (&farside::Handle::zeroed(), 0)), ErrorKind::Argument);
        epoch.put(&[1, 2], (&theirs, 1, &evens))?;
        epoch.fetch_and_op(5, (&theirs, 0), Op::Sum).map(|earlier| check.equal(earlier, 0))
    })?;
    // The same memory comes back at the same address.
    let again = window.attach(window.detach(ours)?)?;
    check.barrier()?;
    check.refused(window.fence(|epoch| epoch.put_value(9, (&theirs, 2))), ErrorKind::Range);
    check.same(&window.detach(again)?, &[5, 1, 0, 2]);
    window.free()
}
