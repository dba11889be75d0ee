//! Loads and stores obey epochs: a rank that points into another's part waits for that rank.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use farside::raw::{Assert, Window};
use farside::{Hints, Result};

use crate::support::{Check, dawdle};

crate::cases!(
    queried_before_the_epoch: 2 on each_node,
    queried_inside_the_epoch: 2 on each_node,
    queried_by_two_threads_at_once: 2 on each_node,
    counted_from_ones_own_base: 2 on each_node,
    typed_loads_and_stores: 2 on each_node,
    without_one_a_rank_opens_at_once: 2 on unified,
);

/// What the owner stores before it opens its side, and what rank 0 puts in its place.
const OWNERS: u64 = 1;
const ORIGINS: u64 = 2;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Allocated,
    SharedApart,
    Contiguous,
}

const KINDS: &[Kind] = &[Kind::Allocated, Kind::SharedApart, Kind::Contiguous];

/// Opens an epoch of rank 0's on the last rank. Collective.
pub(crate) fn open(check: &Check, window: &Window, by_fence: bool) -> Result<()> {
    match check.rank() {
        _ if by_fence => window.fence(Assert::NO_PRECEDE),
        0 => window.start(&[check.last()], Assert::NONE),
        rank if rank == check.last() => window.post(&[0], Assert::NONE),
        _ => Ok(()),
    }
}

pub(crate) fn close(check: &Check, window: &Window, by_fence: bool) -> Result<()> {
    match check.rank() {
        _ if by_fence => window.fence(Assert::NO_SUCCEED),
        0 => window.complete(),
        rank if rank == check.last() => window.wait(),
        _ => Ok(()),
    }
}

/// The word of the last rank's, as `shared_query` gives it.
fn queried(window: &Window) -> Result<&AtomicU64> {
    let memory = window.shared_query(window.group().size() - 1)?.expect("a node maps it");
    // SAFETY: each part is one aligned word, which lives as long as the window.
    Ok(unsafe { AtomicU64::from_ptr(memory.start.cast()) })
}

/// The last rank stores late. Rank 0 runs `before` its epoch, and `inside` must swap the word.
fn with_a_late_owner(
    check: &Check,
    kinds: &[Kind],
    before: impl Fn(&Window) -> Result<Option<usize>>,
    inside: impl Fn(&Window, Option<usize>) -> Result<u64>,
) -> Result<()> {
    for (kind, by_fence) in kinds.iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        check.trying((kind, "fence", by_fence));
        let hints = Hints::default().non_contiguous(matches!(kind, Kind::SharedApart));
        let window = match kind {
            Kind::Allocated => Window::allocate(check, 8, 8, &hints),
            _ => Window::allocate_shared(check, 8, 8, &hints),
        }?;
        let address = if check.rank() == 0 { before(&window)? } else { None };
        if check.rank() == check.last() {
            dawdle();
            queried(&window)?.store(OWNERS, Relaxed);
        }
        open(check, &window, by_fence)?;
        if check.rank() == 0 {
            check.equal(inside(&window, address)?, OWNERS);
        }
        close(check, &window, by_fence)?;
        if check.rank() == check.last() {
            check.equal(queried(&window)?.load(Relaxed), ORIGINS);
        }
        window.free()?;
    }
    Ok(())
}

/// Makes no call, which could wait in place of the opening.
fn swap_at(_: &Window, address: Option<usize>) -> Result<u64> {
    let word = std::ptr::with_exposed_provenance_mut(address.expect("it was found before"));
    // SAFETY: that is the last rank's word.
    Ok(unsafe { AtomicU64::from_ptr(word) }.swap(ORIGINS, Relaxed))
}

fn queried_before_the_epoch(check: &Check) -> Result<()> {
    let query = |window: &Window| Ok(Some(queried(window)?.as_ptr().expose_provenance()));
    with_a_late_owner(check, KINDS, query, swap_at)
}

fn counted_from_ones_own_base(check: &Check) -> Result<()> {
    let count = |window: &Window| Ok(Some(window.base().expose_provenance() + 8 * check.last()));
    with_a_late_owner(check, &[Kind::Contiguous], count, swap_at)
}

fn queried_inside_the_epoch(check: &Check) -> Result<()> {
    let swap = |window: &Window, _| Ok(queried(window)?.swap(ORIGINS, Relaxed));
    with_a_late_owner(check, KINDS, |_| Ok(None), swap)
}

fn queried_by_two_threads_at_once(check: &Check) -> Result<()> {
    let load_then_swap = |window: &Window, _| {
        check.on_threads(2, |_| queried(window).map(|it| check.equal(it.load(Relaxed), OWNERS)))?;
        Ok(queried(window)?.swap(ORIGINS, Relaxed))
    };
    with_a_late_owner(check, KINDS, |_| Ok(None), load_then_swap)
}

fn typed_loads_and_stores(check: &Check) -> Result<()> {
    let mut window = farside::Window::allocate_shared(check, 1, &Hints::default())?;
    let (is_origin, owner) = (check.rank() == 0, check.last());
    let swap = |access: &farside::Access<u64>| {
        let mapped = access.shared_query(owner)?.expect("a node maps it");
        check.equal(mapped.load(0)?, OWNERS);
        mapped.store(0, ORIGINS)
    };
    for by_fence in [false, true] {
        if check.rank() == owner {
            dawdle();
            window.local_mut()?[0] = OWNERS;
        }
        if by_fence {
            window.fence(|epoch| if is_origin { swap(epoch) } else { Ok(()) })?;
        } else if is_origin {
            window.start(&[owner], swap)?;
        } else if check.rank() == owner {
            window.post(&[0], |_| Ok(()))?;
        }
        check.equal(window.local()?[0], if check.rank() == owner { ORIGINS } else { 0 });
    }
    window.free()
}

/// Everyone else opens only after rank 0 has, which points into its own part alone.
fn without_one_a_rank_opens_at_once(check: &Check) -> Result<()> {
    let window = check.window::<u64>(1)?;
    window.shared_query(check.rank())?;
    for by_fence in [false, true] {
        if check.rank() > 0 {
            check.await_signal(0);
        }
        open(check, &window, by_fence)?;
        if check.rank() == 0 {
            (1..check.size()).try_for_each(|rank| check.signal(rank))?;
        }
        close(check, &window, by_fence)?;
    }
    window.free()
}
