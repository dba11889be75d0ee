//! Hints take effect, can be read back, and are refused when false.

use farside::raw::{Assert, Element, Window};
use farside::{AccumulateOps, AccumulateOrdering, ErrorKind, Flavour, Hints};
use farside::{LockKind, MemoryModel, Op, Result};

use crate::fixture::Fixture;
use crate::support::Check;
use crate::variants::Memory;

crate::cases!(
    read_back_and_honoured: 1 on every_actor,
    bases_are_aligned: 1,
    no_locks_binds_only_its_rank: 1 on every_flavour,
    false_promises_fail_everywhere: 2,
    ranks_must_agree_on_the_model: 2,
);

fn read_back_and_honoured(check: &Check) -> Result<()> {
    let ordering = AccumulateOrdering { write_after_write: true, ..AccumulateOrdering::NONE };
    let asked = check.variant.hints().same_size(true).same_unit(true);
    let asked = asked.accumulate_ordering(ordering).accumulate_ops(AccumulateOps::SameOp);
    let window = Fixture::new(check, check, 8, 8, &asked)?;
    let used = window.hints().clone();
    // The engine may give atomics to the CPUs unasked, and reports the alignment that it found.
    let cpu_atomics = asked.cpu_atomics || used.cpu_atomics;
    check.equal(&used, &asked.clone().cpu_atomics(cpu_atomics).alignment(used.alignment));
    let flavour = match check.variant.memory {
        Memory::Allocated => Flavour::Allocate,
        Memory::Shared => Flavour::Shared,
        Memory::Heap | Memory::Stack | Memory::Static => Flavour::Create,
        Memory::Attached => Flavour::Dynamic,
    };
    check.equal((window.flavour(), window.model()), (flavour, asked.model));

    let cell = window.cells(Element::U64, check.next(), 0);
    window.fence(Assert::NONE)?;
    (1..=5_u64).try_for_each(|value| cell.accumulate(Op::Replace, &[value]))?;
    window.fence(Assert::NO_SUCCEED)?;
    check.same(&window.peek::<u64>(), &[5]);
    window.free()
}

fn bases_are_aligned(check: &Check) -> Result<()> {
    let paged = Hints::default().alignment(4096);
    let hints =
        [(Hints::default(), 16), (paged.clone(), 4096), (paged.model(MemoryModel::Separate), 4096)];
    for ranks in 1..=check.size().min(3) {
        let Some(group) = check.split((check.rank() < ranks).then_some(0), 0)? else { continue };
        for (hints, alignment) in &hints {
            let window = Window::allocate(&group, 13 + 4098 * group.rank(), 1, hints)?;
            check.equal(
                (window.base().addr() % alignment, window.hints().alignment),
                (0, *alignment),
            );
            window.free()?;
        }
    }
    let largest = 2 << 20;
    let hints = Hints::default().alignment(if check.rank() == 0 { largest } else { 16 });
    let window = Window::allocate(check, 8, 1, &hints)?;
    check.equal((window.base().addr() % largest, window.hints().alignment), (0, largest));
    window.free()
}

fn no_locks_binds_only_its_rank(check: &Check) -> Result<()> {
    let hints = check.variant.hints().no_locks(check.rank() == 0);
    let window = Fixture::new(check, check, 8, 8, &hints)?;
    check.equal(window.hints().no_locks, check.rank() == 0);
    for kind in [LockKind::Shared, LockKind::Exclusive] {
        check.refused(window.lock(kind, 0, Assert::NONE), ErrorKind::Epoch);
        for target in 1..check.size() {
            window.lock(kind, target, Assert::NONE)?;
            window.unlock(target)?;
        }
    }
    window.fence(Assert::NONE)?;
    window.send(&[7_u64], check.next(), 0)?;
    window.fence(Assert::NO_SUCCEED)?;
    check.same(&window.peek::<u64>(), &[7]);
    window.free()
}

fn false_promises_fail_everywhere(check: &Check) -> Result<()> {
    let uneven = if check.rank() == check.last() { 16 } else { 8 };
    let (same_size, same_unit) =
        (Hints::default().same_size(true), Hints::default().same_unit(true));
    check.refused(Window::allocate(check, uneven, 8, &same_size), ErrorKind::Argument);
    check.refused(Window::allocate(check, 16, uneven, &same_unit), ErrorKind::Argument);
    check.window::<u64>(1)?.free()
}

/// On a group of its own, since a mismatch may be the end of it.
fn ranks_must_agree_on_the_model(check: &Check) -> Result<()> {
    let group = check.split(Some(0), 0)?.expect("we gave a colour");
    let model = if check.rank() == 1 { MemoryModel::Separate } else { MemoryModel::Unified };
    let hints = Hints::default().model(model);
    check.refused(Window::allocate(&group, 8, 8, &hints), ErrorKind::Mismatch);
    Ok(())
}
