//! Freed and dropped memory goes back to the system.

use std::time::{Duration, Instant};

use farside::raw::{self, Allocation, Assert};
use farside::{Hints, Result, Window, World};

use crate::support::{Run, is_rank, model};
use crate::usage::Usage;
use crate::{job, on_one_node_and_two};

const MIB: usize = 1 << 20;

fn filled(world: &World, bytes: usize) -> Result<Allocation> {
    let allocation = Allocation::new(world, bytes, 16)?;
    // SAFETY: it is that long.
    unsafe { allocation.start().write_bytes(7, bytes) };
    Ok(allocation)
}

#[test]
fn however_the_survivors_lie() -> Result<()> {
    on_one_node_and_two(|world| {
        let before = Usage::now().shared_bytes;
        let (mut freed, mut survivors) = (Vec::new(), Vec::new());
        for bytes in [65 * MIB + 64].into_iter().chain([MIB / 4; 200]) {
            freed.push(filled(world, bytes)?);
            survivors.push(filled(world, if survivors.is_empty() { 64 } else { 5000 })?);
        }
        drop(freed);
        world.barrier()?;
        let kept_bytes = Usage::now().shared_bytes - before;
        assert!(kept_bytes < 16 * MIB as u64, "{kept_bytes}");
        // SAFETY: they are alive.
        let first_bytes = |it: &Allocation| unsafe { it.start().cast::<[u8; 64]>().read() };
        assert!(survivors.iter().all(|it| first_bytes(it) == [7; 64]));
        world.barrier()
    })
}

/// The model of an adapter aborts if it is given a registration whose pages have been replaced.
#[test]
fn from_pinned_chunks_which_are_then_used_again() -> Result<()> {
    const BYTES: usize = MIB / 4;
    if !is_rank() {
        job("-n 2 --ranks-per-node 1").envs(model("ports=a")).run().succeeds();
        return Ok(());
    }
    let world = World::init()?;
    let window = raw::Window::allocate(&world, BYTES, 1, &Hints::default())?;
    let (before, other, mut survivors) = (Usage::now().shared_bytes, 1 - world.rank(), Vec::new());
    window.lock_all(Assert::NONE)?;
    for round in 0..2 {
        let mut freed = Vec::new();
        for _ in 0..100 {
            let block = filled(&world, BYTES)?;
            // SAFETY: the flush ends the loan.
            unsafe { window.put(block.start(), BYTES, other, 0) }?;
            window.flush(other)?;
            freed.push(block);
            if round == 0 {
                // Too long for the gap at the end of an earlier chunk.
                survivors.push(filled(&world, 30_000)?);
            }
        }
        drop(freed);
        let kept_bytes = Usage::now().shared_bytes - before;
        assert!(kept_bytes < 12 * MIB as u64, "{kept_bytes}");
    }
    window.unlock_all()?;
    window.free()
}

#[test]
fn once_all_have_dropped_a_window_with_no_further_call() -> Result<()> {
    const BYTES: usize = 40 * MIB;
    on_one_node_and_two(|world| {
        let held = || Usage::now().resident_bytes.max(Usage::now().shared_bytes) as usize;
        let (hints, before) = (Hints::default(), held());
        for last in [0, world.size() - 1] {
            let group = world.split(Some(0), 0)?.unwrap();
            let mut allocated = Window::allocate(&group, BYTES, &hints)?;
            allocated.local_mut()?.fill(1_u8);
            let owned = Window::from_owned(world, vec![1_u8; BYTES], &hints)?;
            let kept = Some((allocated, owned, group)).filter(|_| world.rank() == last);
            world.barrier()?;
            assert!(held() > before + BYTES);
            world.barrier()?;
            drop(kept);
            let start = Instant::now();
            while held() > before + BYTES / 2 {
                assert!(start.elapsed() < Duration::from_secs(60), "the memory stays");
                std::thread::sleep(Duration::from_millis(5));
            }
            world.barrier()?;
        }
        Ok(())
    })
}
