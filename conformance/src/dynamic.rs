//! Attaching and detaching, and addresses.

use farside::raw::{Assert, Element};
use farside::{Address, ErrorKind, Op, Result};

use crate::fixture::Fixture;
use crate::support::Check;

crate::cases!(
    many_pieces_of_one_array: 1 on dynamic,
    an_access_may_cross_adjacent_attachments: 1 on dynamic,
    addresses_are_plain_values: 1 on dynamic,
    detach_ends_access_and_attach_renews_it: 1 on dynamic,
    detach_while_the_origin_computes: 2 on dynamic,
    a_deferred_access_is_refused_at_the_close: 2 on dynamic,
);

/// Words that are or were attached, which nobody is writing.
pub(crate) fn load<const WORDS: usize>(window: &Fixture, start: *const u64) -> [u64; WORDS] {
    window.reconcile();
    // SAFETY: attached memory is never freed, and the cases read no more than they attached.
    unsafe { start.cast::<[u64; WORDS]>().read() }
}

fn many_pieces_of_one_array(check: &Check) -> Result<()> {
    const PIECES: usize = 200;
    let (window, target) = (Fixture::bare_dynamic(check)?, check.next());
    let array = vec![[0_u64; 8]; PIECES].leak().as_mut_ptr();
    let piece = |index: usize| array.wrapping_add(index).cast::<u8>();
    // SAFETY: the case attaches only parts of the array, which is never freed.
    let attach = |start, bytes| unsafe { window.attach(start, bytes) };
    for index in 0..PIECES {
        check.equal(attach(piece(index), 64)?, Address::of(piece(index)));
    }
    (0..PIECES).step_by(2).try_for_each(|index| window.detach(piece(index)))?;
    // The same piece, a part of it, across its start, across its end, and all around it.
    for (offset, bytes) in [(64, 64), (72, 8), (60, 5), (127, 2), (0, 192)] {
        check.refused(attach(piece(0).wrapping_add(offset), bytes), ErrorKind::Argument);
    }
    check.refused(window.detach(piece(0)), ErrorKind::Argument);
    check.refused(window.detach(piece(1).wrapping_add(8)), ErrorKind::Argument);

    let theirs = check.all_gather(&Address::of(piece(0)))?[target].displacement();
    window.lock_all(Assert::NONE)?;
    for index in (1..PIECES).step_by(2) {
        window.send(&[index; 8], target, theirs + 64 * index)?;
    }
    for offset in [0, 63, 65, 128, 64 * PIECES] {
        check.refused(window.send(&[9_u64; 8], target, theirs + offset), ErrorKind::Range);
    }
    window.unlock_all()?;
    check.barrier()?;
    let right = (0..PIECES as u64).flat_map(|index| [index * (index % 2); 8]);
    check.same(&load::<{ 8 * PIECES }>(&window, array.cast()), &right.collect::<Vec<_>>());
    window.free()
}

fn an_access_may_cross_adjacent_attachments(check: &Check) -> Result<()> {
    let (window, target) = (Fixture::bare_dynamic(check)?, check.next());
    let array = vec![0_u64; 6].leak().as_mut_ptr();
    // The third ends inside a word, and the last word is left out.
    for (offset, bytes) in [(0, 8), (8, 16), (24, 12), (36, 4)] {
        // SAFETY: these are parts of the array, which is never freed.
        unsafe { window.attach(array.cast::<u8>().add(offset), bytes) }?;
    }
    let at = check.all_gather(&Address::of(array))?[target].displacement();
    let cells = window.cells(Element::U64, target, at);
    window.lock_all(Assert::NONE)?;
    window.send(&[1_u64, 2, 3, 4, 5], target, at)?;
    window.flush(target)?;
    cells.accumulate(Op::Sum, &[10_u64; 4])?;
    window.flush(target)?;
    check.refused(window.send(&[9_u64; 6], target, at), ErrorKind::Range);
    check.refused(cells.accumulate(Op::Sum, &[9_u64; 5]), ErrorKind::Range);
    check.equal(window.read::<[u64; 5]>(target, at)?, [11, 12, 13, 14, 5]);
    window.unlock_all()?;
    check.barrier()?;
    check.equal(load(&window, array), [11, 12, 13, 14, 5, 0]);
    window.free()
}

/// Each rank stores the address of its array's end at the next rank. The rank before it finds the
/// address there, and counts back from it.
fn addresses_are_plain_values(check: &Check) -> Result<()> {
    let (window, next) = (Fixture::bare_dynamic(check)?, check.next());
    let (_, slot) = window.attach_new(&[0])?;
    let (_, array) = window.attach_new(&[0, check.rank() as u64 + 1, 0])?;
    let (slots, arrays) = (check.all_gather(&slot)?, check.all_gather(&array)?);
    window.fence(Assert::NONE)?;
    window.send(&[array.byte_offset(24)], next, slots[next].displacement())?;
    window.fence(Assert::NONE)?;
    let keeper = (next + 1) % check.size();
    let end: Address = window.read(keeper, slots[keeper].displacement())?;
    check
        .equal((end.byte_offset_from(arrays[next]), arrays[next].byte_offset_from(end)), (24, -24));
    check.equal(window.read::<u64>(next, end.byte_offset(-16).displacement())?, next as u64 + 1);
    check.refused(window.read::<u64>(next, Address::NULL.displacement()), ErrorKind::Range);
    window.fence(Assert::NO_SUCCEED)?;
    window.free()
}

/// All in one epoch, so that only `detach` can have made the origin forget the region.
fn detach_ends_access_and_attach_renews_it(check: &Check) -> Result<()> {
    let (window, target) = (Fixture::bare_dynamic(check)?, check.next());
    let (start, address) = window.attach_new(&[0; 4])?;
    let at = check.all_gather(&address)?[target].displacement();
    window.detach(start.cast())?;
    window.lock_all(Assert::NONE)?;
    let mut right = [0; 4];
    // The region comes back at the same address: shorter, and then longer.
    for words in [3, 1, 4] {
        // SAFETY: the memory holds four words, and is never freed.
        unsafe { window.attach(start.cast(), 8 * words) }?;
        check.barrier()?;
        right[..words].fill(words as u64);
        window.send(&right[..words], target, at)?;
        check.refused(window.send(&[9_u64], target, at + 8 * words), ErrorKind::Range);
        window.flush(target)?;
        check.barrier()?;
        window.reconcile();
        window.detach(start.cast())?;
        check.barrier()?;
        check.refused(window.send(&[9_u64], target, at), ErrorKind::Range);
        check.refused(window.read::<u64>(target, at), ErrorKind::Range);
        check.refused(window.swap_if(right[0], 9, target, at), ErrorKind::Range);
        let cell = window.cells(Element::U8, target, at);
        check.refused(cell.accumulate(Op::Sum, &[9_u8]), ErrorKind::Range);
        window.flush(target)?;
        check.barrier()?;
        check.equal(load(&window, start), right);
    }
    window.unlock_all()?;
    window.free()
}

/// The origin knows the region, and stays outside the library until it is gone.
fn detach_while_the_origin_computes(check: &Check) -> Result<()> {
    let (window, target) = (Fixture::bare_dynamic(check)?, check.last());
    let (start, address) = window.attach_new(&[0])?;
    let at = check.all_gather(&address)?[target].displacement();
    if check.rank() == 0 {
        window.lock_all(Assert::NONE)?;
        window.send(&[1_u64], target, at)?;
        window.flush(target)?;
        check.signal(target)?;
        check.compute_until(|| check.take_signal(target));
        check.refused(window.send(&[2_u64], target, at), ErrorKind::Range);
        window.unlock_all()?;
        check.signal(target)?;
    } else if check.rank() == target {
        check.await_signal(0);
        window.reconcile();
        window.detach(start.cast())?;
        check.signal(0)?;
        check.await_signal(0);
        check.equal(load(&window, start), [1]);
    }
    window.free()
}

/// What counts is what is attached when the target arrives, not when the put is issued.
fn a_deferred_access_is_refused_at_the_close(check: &Check) -> Result<()> {
    let (window, target) = (Fixture::bare_dynamic(check)?, check.last());
    let (start, address) = window.attach_new(&[0])?;
    let at = check.all_gather(&address)?[target].displacement();
    if check.rank() == 0 {
        window.start(&[target], Assert::NONE)?;
        window.send(&[1_u64], target, at)?;
        check.signal(target)?;
        check.refused(window.complete(), ErrorKind::Range);
    } else if check.rank() == target {
        check.await_signal(0);
        window.detach(start.cast())?;
        window.post(&[0], Assert::NONE)?;
        window.wait()?;
        check.equal(load(&window, start), [0]);
    }
    window.free()
}
