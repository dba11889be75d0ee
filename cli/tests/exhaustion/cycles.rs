//! Making and ending windows leaves nothing behind. `CYCLES` sets another number of them.

use farside::raw::{Assert, Window};
use farside::{Group, Hints, MemoryModel, Result, World};

use crate::support::{Run, is_rank};
use crate::usage::Usage;
use crate::{job, job_on_softroce, number};

const KINDS: usize = 7;
/// Every kind is freed twice and dropped once in so many cycles.
const PERIOD: usize = 3 * KINDS;

/// Makes a window, passes a word through it, and frees or drops it.
fn cycle(world: &World, node: &Group, word: *mut u64, turn: usize) -> Result<()> {
    let kind = turn % KINDS;
    let model = if kind < 4 { MemoryModel::Unified } else { MemoryModel::Separate };
    let hints = Hints::default().model(model);
    let mut window = match kind % 4 {
        0 => Window::allocate(world, 8, 1, &hints),
        // SAFETY: the word is never freed.
        1 => unsafe { Window::create(world, word.cast(), 8, 1, &hints) },
        2 => Window::dynamic(world, &hints),
        _ => Window::allocate_shared(node, 8, 1, &hints),
    }?;
    let group = window.group().clone();
    let (next, mut own, mut at) = ((group.rank() + 1) % group.size(), window.base().cast(), 0);
    if kind % 4 == 2 {
        // SAFETY: as above.
        let address = unsafe { window.attach(word.cast(), 8) }?;
        (own, at) = (word, group.all_gather(&address)?[next].displacement());
    } else if own != word {
        // SAFETY: this is the window's memory, outside any epoch.
        assert_eq!(unsafe { own.read() }, 0, "a reused range must be zeroed");
    }
    if kind == 0 {
        window.set_counters(1)?;
    }
    window.fence(Assert::NO_PRECEDE)?;
    // SAFETY: so few bytes are copied at once.
    unsafe { window.put((&raw const turn).cast(), 8, next, at) }?;
    window.fence(Assert::NO_SUCCEED)?;
    // SAFETY: this is the window's memory, outside any epoch.
    assert_eq!(unsafe { own.read() }, turn as u64);
    if turn.is_multiple_of(3) { Ok(()) } else { window.free() }
}

fn cycles(default: usize) -> Result<()> {
    let world = World::init()?;
    let (node, word) = (world.split_by_node()?, Box::into_raw(Box::new(0)));
    let usage_after = |cycles: usize| {
        (0..cycles.next_multiple_of(PERIOD))
            .try_for_each(|turn| cycle(&world, &node, word, turn))?;
        // No rank may change the node's files while another measures them.
        world.barrier()?;
        let usage = Usage::now();
        world.barrier().map(|()| usage)
    };
    let (before, after) =
        (usage_after(2 * PERIOD)?, usage_after(number("CYCLES").unwrap_or(default))?);
    let report = format!("rank {}: {before:?}\n     to {after:?}\n", world.rank());
    eprint!("{report}");
    assert!(after.descriptors <= before.descriptors);
    assert_eq!(after.pinned_bytes, before.pinned_bytes);
    // A rank that lags keeps a few more dropped windows alive.
    assert!(after.shared_length_bytes <= before.shared_length_bytes + (64 << 10));
    // A mailbox's pages and the background thread's heap are first touched at any time.
    assert!(after.mappings <= before.mappings + 4);
    assert!(after.shared_bytes <= before.shared_bytes + (64 << 10));
    assert!(after.heap_bytes <= before.heap_bytes + (128 << 10));
    assert!(after.resident_bytes <= before.resident_bytes + (1 << 20));
    Ok(())
}

fn cycles_in(mut job: std::process::Command, default: usize) -> Result<()> {
    if is_rank() {
        return cycles(default);
    }
    print!("{}", job.run().succeeds().stderr);
    Ok(())
}

#[test]
fn on_shm() -> Result<()> {
    cycles_in(job("-n 2"), if cfg!(debug_assertions) { 10_000 } else { 100_000 })
}

#[test]
#[ignore = "slow without optimisation"]
fn on_tcp() -> Result<()> {
    cycles_in(job("-n 2 --provider tcp --ranks-per-node 1"), 5000)
}

#[test]
#[ignore = "needs the emulated machine"]
fn on_softroce() -> Result<()> {
    cycles_in(job_on_softroce(), 100)
}
