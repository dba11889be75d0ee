//! What windows hold, and when their memory comes back.

use farside::raw::{Allocation, Assert, COUNTERS_MAX, Window};
use farside::{ErrorKind, Flavour, Hints, LockKind, Result, World};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::fixture::Fixture;
use crate::support::Check;

crate::cases!(
    small_windows_do_not_overlap: 2 on every_flavour,
    sizes_and_units_differ_by_rank: 1 on every_flavour,
    every_rank_may_be_empty: 1 on every_flavour,
    allocations_are_aligned_apart_and_mapped: 1,
    untouched_windows_count_against_memory: 1,
    dropped_windows_are_reclaimed: 1,
    a_dropped_window_stays_reachable: 2,
    control_words_grow: 1,
    too_much_memory_fails_everywhere: 1,
    running_out_spares_earlier_windows: 1,
);

fn small_windows_do_not_overlap(check: &Check) -> Result<()> {
    let window = check.window::<f64>(3)?;
    let base = 10.0 * check.rank() as f64;
    window.store(&[base, base + 1.0, base + 2.0]);
    let mut first = [-1.0];
    window.fence(Assert::NONE)?;
    window.fetch(&mut first, 1, 0)?;
    window.fence(Assert::NO_SUCCEED)?;
    check.equal(first, [10.0]);
    window.free()
}

fn sizes_and_units_differ_by_rank(check: &Check) -> Result<()> {
    let (rank, bytes_of) = (check.rank(), |rank: usize| if rank == 1 { 0 } else { 37 + 5 * rank });
    let window = Fixture::new(check, check, bytes_of(rank), rank + 1, &check.variant.hints())?;
    if window.flavour() != Flavour::Dynamic {
        check.equal(window.bytes(check.next())?, bytes_of(check.next()));
        check.equal(window.unit_bytes(check.next())?, check.next() + 1);
    }
    window.fence(Assert::NONE)?;
    let bytes: &[u8] = if check.next() == 1 { &[] } else { &[7] };
    window.send(bytes, check.next(), 3)?;
    window.fence(Assert::NO_SUCCEED)?;
    let right = (0..bytes_of(rank)).map(|at| if at == 3 * (rank + 1) { 7 } else { 0 });
    check.same(&window.own::<u8>(), &right.collect::<Vec<_>>());
    window.free()
}

fn every_rank_may_be_empty(check: &Check) -> Result<()> {
    let window = check.window::<u8>(0)?;
    window.lock(LockKind::Exclusive, check.next(), Assert::NONE)?;
    check.refused(window.send(&[1_u8], check.next(), 0), ErrorKind::Range);
    window.unlock(check.next())?;
    window.free()
}

fn allocations_are_aligned_apart_and_mapped(check: &Check) -> Result<()> {
    let world = World::init()?;
    let mut live = Vec::new();
    for round in 0..60_usize {
        let (bytes, alignment) = ([0, 1, 72, 5000, 300_000][round % 5], 1 << (round % 14));
        let allocation = Allocation::new(&world, bytes, alignment)?;
        let start = allocation.start().addr();
        check.equal(start % alignment, 0);
        let overlaps = |(other, length): &(Allocation, usize)| {
            start < other.start().addr() + length && other.start().addr() < start + bytes.max(1)
        };
        check.equal(live.iter().any(overlaps), false);
        live.push((allocation, bytes.max(1)));
        if round % 3 == 0 {
            live.swap_remove(round % live.len());
        }
    }
    check.refused(Allocation::new(&world, 8, 24), ErrorKind::Argument);
    check.refused(Allocation::new(&world, usize::MAX, 8), ErrorKind::Exhausted);

    let (word, node) = (Allocation::new(&world, 8, 8)?, check.split_by_node()?);
    // SAFETY: the word is freed after the window.
    let window = unsafe { Window::create(&node, word.start(), 8, 1, &Hints::default()) }?;
    check.equal(window.shared_query((node.rank() + 1) % node.size())?.is_some(), true);
    window.free()
}

/// Windows of one rank, which nothing registers or touches.
fn untouched_windows_count_against_memory(check: &Check) -> Result<()> {
    let alone = check.split(Some(check.rank() as u32), 0)?.expect("a colour was given");
    let system = nix::sys::sysinfo::sysinfo().expect("the kernel knows its memory");
    let bytes = (system.ram_total() + system.swap_total()) as usize / 4;
    let make = |_| Window::allocate(&alone, bytes, 1, &Hints::default());
    let windows: Vec<_> = (0..5).map(make).collect();
    // Which of them fits depends on what the machine's other ranks hold meanwhile.
    let refusal = windows.iter().find_map(|window| window.as_ref().err());
    check.equal(refusal.map(farside::Error::kind), Some(ErrorKind::Exhausted));
    windows.into_iter().flatten().try_for_each(Window::free)
}

fn dropped_windows_are_reclaimed(check: &Check) -> Result<()> {
    let mappings = || {
        std::fs::read_to_string("/proc/self/maps")
            .map_or(0, |maps| maps.lines().filter(|line| line.contains("memfd:farside")).count())
    };
    // The last small segment is kept for the next.
    check.window::<u64>(1)?.free()?;
    let before = mappings();
    for round in 0..40 {
        let window = check.window::<u64>(1)?;
        check.equal(window.own::<u64>(), vec![0]);
        window.store(&[7_u64]);
        if round % 4 == 3 {
            window.free()?;
        }
    }
    check.equal((before > 0, mappings() <= before), (true, true));
    Ok(())
}

fn a_dropped_window_stays_reachable(check: &Check) -> Result<()> {
    let window = check.window::<u64>(1)?;
    window.store(&[5_u64]);
    let window = Some(window).filter(|_| check.rank() == 0);
    check.window::<u64>(1)?.free()?;
    if let Some(window) = window {
        window.lock_all(Assert::NONE)?;
        check.equal(window.swap_if(5, 6, check.last(), 0)?, 5);
    }
    Ok(())
}

/// Some ranks fill their first control words with counters, so that the blocks of one window lie in
/// different extensions.
fn control_words_grow(check: &Check) -> Result<()> {
    let (next, counters) = (check.next(), if check.rank() % 3 == 1 { 1 } else { COUNTERS_MAX });
    let mut windows = Vec::new();
    for _ in 0..8 {
        let mut window = Window::allocate(check, 8, 8, &Hints::default())?;
        window.set_counters(counters)?;
        window.lock(LockKind::Exclusive, next, Assert::NONE)?;
        // SAFETY: so few bytes are copied at once.
        unsafe { window.put_notify([7_u8; 8].as_ptr(), 8, next, 0, window.counters(next)? - 1) }?;
        window.unlock(next)?;
        check.equal(window.counter(counters - 1)?.wait(1)?, 1);
        windows.push(window);
    }
    windows.into_iter().try_for_each(Window::free)
}

fn too_much_memory_fails_everywhere(check: &Check) -> Result<()> {
    for bytes in [1 << 60, usize::MAX] {
        let bytes = if check.rank() == check.last() { bytes } else { 8 };
        check.refused(check.window::<u8>(bytes), ErrorKind::Exhausted);
    }
    check.window::<u64>(1)?.free()
}

/// The last rank limits its address space, so that the end comes soon.
fn running_out_spares_earlier_windows(check: &Check) -> Result<()> {
    const BYTES: usize = 4 << 20;
    const WINDOWS_MAX: usize = 64;
    let (soft, hard) = getrlimit(Resource::RLIMIT_AS).expect("the limit exists");
    let limit = |soft| setrlimit(Resource::RLIMIT_AS, soft, hard).expect("a soft limit may move");
    let is_limited = check.rank() == check.last();
    if is_limited {
        limit(soft.min(address_space_bytes() + BYTES as u64 * 7 / 2));
    }
    let mut windows = Vec::new();
    let outcome = (0..WINDOWS_MAX).try_for_each(|_| {
        check.window::<u8>(if is_limited { BYTES } else { 0 }).map(|window| windows.push(window))
    });
    limit(soft);
    check.refused(outcome, ErrorKind::Exhausted);
    check.equal(windows.is_empty(), false);
    check.same(&check.all_gather(&windows.len())?, &vec![windows.len(); check.size()]);
    for window in windows {
        window.lock_all(Assert::NONE)?;
        window.send(&[9_u8], check.last(), check.rank())?;
        window.flush(check.last())?;
        check.equal(window.read::<u8>(check.last(), check.rank())?, 9);
        window.unlock_all()?;
        window.free()?;
    }
    Ok(())
}

fn address_space_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux has this file");
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")?.strip_suffix("kB"));
    1024 * size.and_then(|size| size.trim().parse::<u64>().ok()).expect("it gives the size")
}
