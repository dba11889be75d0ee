//! Loads and stores inside a node, and windows that overlap.

use farside::raw::{Assert, Element, Window};
use farside::{AccumulateOrdering, ErrorKind, Hints, MemoryModel, Op, Result};

use crate::fixture::Fixture;
use crate::support::{Check, pattern};

crate::cases!(
    contiguous_unless_hinted: 1,
    only_on_one_node_and_unified: 1,
    allocated_windows_are_shared_inside_a_node: 1,
    shared_memory_in_other_windows: 1,
    two_windows_with_different_ordering: 1,
);

/// Sizes are odd, and the second rank's is zero.
fn contiguous_unless_hinted(check: &Check) -> Result<()> {
    let node = check.split_by_node()?;
    let bytes_of = |rank: usize| if rank == 1 { 0 } else { 13 + 4100 * rank };
    for non_contiguous in [false, true] {
        check.trying(("non-contiguous", non_contiguous));
        let (rank, hints) = (node.rank(), Hints::default().non_contiguous(non_contiguous));
        let window =
            Fixture::from(Window::allocate_shared(&node, bytes_of(rank), rank + 1, &hints)?);
        check.equal(window.hints().non_contiguous, non_contiguous);
        if bytes_of(rank) > 0 {
            window.poke(&pattern(rank, bytes_of(rank)));
        }
        window.fence(Assert::NONE)?;
        let mut end = None;
        for owner in 0..node.size() {
            let memory = window.shared_query(owner)?.expect("a shared window maps every rank");
            check.equal((memory.bytes, memory.unit_bytes), (bytes_of(owner), owner + 1));
            if memory.bytes == 0 {
                continue;
            }
            if non_contiguous {
                check.equal(memory.start.addr() % 16, 0);
            } else {
                check.equal(memory.start, end.unwrap_or(memory.start));
            }
            end = Some(memory.start.wrapping_add(memory.bytes));
            // SAFETY: the window maps these bytes, and nobody writes them after the fence.
            let loaded = unsafe { std::slice::from_raw_parts(memory.start, memory.bytes) };
            check.same(loaded, &pattern(owner, memory.bytes));
        }
        window.free()?;
    }
    Ok(())
}

fn only_on_one_node_and_unified(check: &Check) -> Result<()> {
    let (node, separate) = (check.split_by_node()?, Hints::default().model(MemoryModel::Separate));
    check.refused(Window::allocate_shared(&node, 8, 1, &separate), ErrorKind::Argument);
    if !check.is_one_node {
        check.refused(Window::allocate_shared(check, 8, 1, &Hints::default()), ErrorKind::Argument);
    }
    Ok(())
}

/// Each rank writes to every other: by a store where it can, else by a put.
fn allocated_windows_are_shared_inside_a_node(check: &Check) -> Result<()> {
    let neighbours = check.split_by_node()?.all_gather(&check.rank())?;
    let window = check.window::<usize>(check.size())?;
    window.fence(Assert::NONE)?;
    for target in 0..check.size() {
        let memory = window.shared_query(target)?;
        check.equal(memory.is_some(), neighbours.contains(&target));
        match memory {
            // SAFETY: the target's memory is aligned, and this word of it is this rank's alone.
            Some(memory) => unsafe {
                memory.start.cast::<usize>().add(check.rank()).write(target + 1)
            },
            None => window.send(&[target + 1], target, check.rank())?,
        }
    }
    window.fence(Assert::NO_SUCCEED)?;
    check.same(&window.peek(), &vec![check.rank() + 1; check.size()]);
    window.free()
}

/// A node's shared memory, less each rank's first word, also lies in a created and in a dynamic
/// window of all ranks. What is written one way is read the others.
fn shared_memory_in_other_windows(check: &Check) -> Result<()> {
    let (node, hints, target) = (check.split_by_node()?, Hints::default(), check.next());
    let shared = Fixture::from(Window::allocate_shared(&node, 32, 8, &hints)?);
    let (tail, dynamic) = (shared.base().wrapping_add(8), Fixture::bare_dynamic(check)?);
    // SAFETY: `shared` holds these bytes, and is freed last.
    let (created, address) =
        unsafe { (Window::create(check, tail, 24, 8, &hints)?, dynamic.attach(tail, 24)?) };
    let (created, address) = (Fixture::from(created), check.all_gather(&address)?[target]);
    let windows = [&shared, &created, &dynamic];
    windows.iter().try_for_each(|window| window.lock_all(Assert::NONE))?;

    shared.poke(&[1_u64, 2]);
    created.send(&[3_u64], target, 1)?;
    dynamic.send(&[4_u64], target, address.byte_offset(16).displacement())?;
    windows.iter().try_for_each(|window| window.flush_all())?;
    check.barrier()?;
    check.same(&shared.peek::<u64>(), &[1, 2, 3, 4]);
    check.equal(shared.read::<[u64; 4]>((node.rank() + 1) % node.size(), 0)?, [1, 2, 3, 4]);
    check.equal(created.read::<[u64; 3]>(target, 0)?, [2, 3, 4]);
    check.equal(dynamic.read::<[u64; 3]>(target, address.displacement())?, [2, 3, 4]);
    // The node maps memory that Farside allocated, in whichever window it comes back.
    for member in node.all_gather(&check.rank())? {
        let mapped = created.shared_query(member)?;
        // SAFETY: the memory holds three aligned words, which nobody writes any more.
        check.equal(mapped.map(|memory| unsafe { *memory.start.cast() }), Some([2_u64, 3, 4]));
    }

    windows.iter().try_for_each(|window| window.unlock_all())?;
    [dynamic, created, shared].into_iter().try_for_each(Fixture::free)
}

/// All ranks count through the unordered window, then each relies on the other's order.
fn two_windows_with_different_ordering(check: &Check) -> Result<()> {
    let (ordered, target) = (check.window::<u64>(1)?, check.next());
    let hints = Hints::default().accumulate_ordering(AccumulateOrdering::NONE);
    // SAFETY: `ordered` holds these bytes, and is freed last.
    let unordered = Fixture::from(unsafe { Window::create(check, ordered.base(), 8, 8, &hints) }?);
    check.equal(ordered.hints().accumulate_ordering, AccumulateOrdering::ALL);
    check.equal(unordered.hints().accumulate_ordering, AccumulateOrdering::NONE);

    unordered.fence(Assert::NONE)?;
    for target in check.everyone().repeat(10) {
        unordered.cells(Element::U64, target, 0).accumulate(Op::Sum, &[1_u64])?;
    }
    unordered.fence(Assert::NO_SUCCEED)?;
    let (cell, mut count) = (ordered.cells(Element::U64, target, 0), [0_u64]);
    ordered.fence(Assert::NONE)?;
    cell.fetch_and_op(Op::Replace, &[5], &mut count)?;
    cell.accumulate(Op::Sum, &[2_u64])?;
    ordered.fence(Assert::NO_SUCCEED)?;
    check.equal((count, unordered.peek::<u64>()), ([10 * check.size() as u64], vec![7]));
    unordered.free()?;
    ordered.free()
}
