//! Time follows the number of live objects, and that number has no small limit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use farside::raw::{Allocation, Assert, Registration, Window};
use farside::{Address, Hints, LockKind, MemoryModel, Result, World};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::support::{Run, is_rank};
use crate::{job, on_one_node_and_two, placements};

/// More than a process can have mappings.
const MANY: usize = 70_000;

/// This thread's own processor time, which a busy machine does not lengthen.
fn time_of(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let now = || {
        let usage = getrusage(UsageWho::RUSAGE_THREAD).unwrap();
        Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
    };
    let start = now();
    work().map(|()| now() - start)
}

/// One run with many objects must not take much longer than twenty with a twentieth each.
#[track_caller]
fn assert_linear(work: impl Fn(usize) -> Result<()>) -> Result<()> {
    let in_parts = time_of(|| (0..20).try_for_each(|_| work(MANY / 20)))?;
    let at_once = time_of(|| work(MANY))?;
    assert!(at_once < 4 * in_parts + Duration::from_millis(50), "{at_once:?}, {in_parts:?}");
    Ok(())
}

/// Runs `body` on one rank of two nodes.
fn with_a_network(body: fn(&World, &[Window]) -> Result<()>) -> Result<()> {
    if !is_rank() {
        job("-n 2 --provider tcp --ranks-per-node 1").run().succeeds();
        return Ok(());
    }
    let world = World::init()?;
    let dynamic = |model| Window::dynamic(&world, &Hints::default().model(model));
    let windows = [dynamic(MemoryModel::Unified)?, dynamic(MemoryModel::Separate)?];
    if world.rank() == 0 {
        body(&world, &windows)?;
    }
    world.barrier()
}

#[test]
#[ignore = "slow without optimisation"]
fn of_attachments() -> Result<()> {
    with_a_network(|_, windows| {
        let memory = vec![0_u64; MANY].leak().as_mut_ptr();
        let word = |index: usize| memory.wrapping_add(index).cast::<u8>();
        windows.iter().try_for_each(|window| {
            assert_linear(|count| {
                // SAFETY: the memory is never freed.
                let attach = |at| unsafe { window.attach(word(at), 8) }.map(drop);
                (0..count).rev().try_for_each(attach)?;
                (0..count).try_for_each(|at| window.detach(word(at)))
            })
        })
    })
}

#[test]
#[ignore = "slow without optimisation"]
fn of_allocations_among_holes_and_registrations() -> Result<()> {
    with_a_network(|world, _| {
        assert_linear(|count| {
            let allocate = |bytes| Allocation::new(world, bytes, 16);
            let mut blocks = (0..count).map(|_| allocate(64)).collect::<Result<Vec<_>>>()?;
            for block in blocks.iter_mut().step_by(2) {
                *block = allocate(4096)?;
            }
            // SAFETY: the registrations are dropped first.
            let register =
                |block: &Allocation| unsafe { Registration::new(world, block.start(), 64) };
            blocks.iter().rev().map(register).collect::<Result<Vec<_>>>().map(drop)
        })
    })
}

#[test]
fn of_windows_and_groups() -> Result<()> {
    if !is_rank() {
        // On two nodes, the group counts as large.
        for options in placements("-n 2") {
            job(options).env("FARSIDE_EAGER_MEMBERS", "0").run().succeeds();
        }
        return Ok(());
    }
    let (world, hints) = (World::init()?, Hints::default());
    let make = |_| Window::allocate(&world, 8, 8, &hints);
    let mut windows = (0..10_000).map(make).collect::<Result<Vec<_>>>()?;
    windows.push(Window::allocate(&world.split(Some(0), 0)?.unwrap(), 8, 8, &hints)?);
    for window in windows.iter().rev().step_by(500) {
        let mut before = 0;
        window.lock(LockKind::Exclusive, 0, Assert::NONE)?;
        // SAFETY: the word outlives the epoch.
        unsafe { window.fetch_add_u64(1, &raw mut before, 0, 0) }?;
        window.unlock(0)?;
        let mut everyones = world.all_gather(&before)?;
        everyones.sort_unstable();
        assert!(everyones.into_iter().eq(0..world.size() as u64));
    }
    Ok(())
}

/// Rank 0 keeps detaching memory that has a handle, which tells every rank each time.
#[test]
fn look_ups_end_while_other_regions_come_and_go() -> Result<()> {
    const REGIONS: usize = 50;
    on_one_node_and_two(|world| {
        let window = Window::dynamic(world, &Hints::default())?;
        let memory = Vec::from_iter(0..=REGIONS as u64).leak().as_mut_ptr();
        let word = |index: usize| memory.wrapping_add(index).cast::<u8>();
        // SAFETY: the memory is never freed.
        let attach = |index| unsafe { window.attach(word(index), 8) };
        (0..REGIONS).try_for_each(|index| attach(index).map(drop))?;
        let first = world.all_gather(&Address::of(memory))?[0].displacement();
        let (is_over, restless) = (AtomicBool::new(world.rank() != 0), word(REGIONS) as usize);
        std::thread::scope(|scope| {
            let churn = scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    // SAFETY: as above.
                    unsafe { window.attach(restless as _, 8) }?;
                    window.handle(restless as _)?;
                    window.detach(restless as _)?;
                }
                Ok(())
            });
            window.lock_all(Assert::NONE)?;
            for index in 0..REGIONS {
                let mut value = 0_usize;
                // SAFETY: the flush ends the loan.
                unsafe { window.get((&raw mut value).cast(), 8, 0, first + 8 * index) }?;
                window.flush(0)?;
                assert_eq!(value, index);
            }
            window.unlock_all()?;
            world.barrier()?;
            is_over.store(true, Ordering::Relaxed);
            churn.join().unwrap()
        })
    })
}
