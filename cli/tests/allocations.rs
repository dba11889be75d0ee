//! A flood of operations meets back-pressure: it makes no allocation of its own at either end.

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use farside::{Hints, Op, Result, Window, World};
use support::{Run, is_rank, this_test_on_ranks};

static CALLS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it is the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.fetch_add(1, Relaxed);
        BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Hundreds of times the depth of any queue, and megabytes of frames.
const FLOOD: usize = 100_000;

/// Every rank floods rank 0, and gives the allocations that it made meanwhile and their bytes.
fn flood(mut window: Window<u32>, world: &World) -> Result<(usize, usize)> {
    let before = (CALLS.load(Relaxed), BYTES.load(Relaxed));
    window.fence(|epoch| {
        epoch.fence()?;
        (0..FLOOD as u32).try_for_each(|value| {
            epoch.put_value(value, (0, 1))?;
            epoch.accumulate_value(1, (0, 0), Op::Sum)
        })
    })?;
    let made = (CALLS.load(Relaxed) - before.0, BYTES.load(Relaxed) - before.1);
    if world.rank() == 0 {
        assert_eq!(window.local()?[0] as usize, FLOOD * world.size());
    }
    window.free().map(|()| made)
}

#[test]
fn a_flood_takes_bounded_memory() -> Result<()> {
    if !is_rank() {
        this_test_on_ranks("-n 3", &[]).run().succeeds();
        this_test_on_ranks("-n 3 --provider tcp --ranks-per-node 1", &[]).run().succeeds();
        return Ok(());
    }
    let (world, hints) = (World::init()?, Hints::default());
    let made = flood(Window::allocate(&world, 2, &hints)?, &world)?;
    if world.provider() == "shm" {
        assert_eq!(made, (0, 0), "on mapped memory");
    }
    // Frames come from a pool, which fills up to the number that may be in flight.
    for (calls, bytes) in [made, flood(Window::from_owned(&world, vec![0; 2], &hints)?, &world)?] {
        assert!(calls < 100 && bytes < 1 << 20, "{calls} allocations of {bytes} bytes");
    }
    Ok(())
}
