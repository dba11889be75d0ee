//! What windows hold, and when their memory comes back.

use farside::raw::{Assert, Window};
use farside::{ErrorKind, Hints, Result};

use crate::support::{Check, Shorthands};

crate::cases!(
    small_windows_do_not_overlap: 2,
    sizes_and_units_differ_by_rank: 1,
    dropped_windows_are_reclaimed: 1,
    a_dropped_window_stays_reachable: 2,
    too_much_memory_fails_everywhere: 1,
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
    let window = Window::allocate(check, bytes_of(rank), rank + 1, &Hints::default())?;
    check.equal(window.base().addr() % 16, 0);
    check.equal(window.bytes(check.next())?, bytes_of(check.next()));
    window.fence(Assert::NONE)?;
    let bytes: &[u8] = if check.next() == 1 { &[] } else { &[7] };
    window.send(bytes, check.next(), 3)?;
    window.fence(Assert::NO_SUCCEED)?;
    let right = (0..bytes_of(rank)).map(|at| if at == 3 * (rank + 1) { 7 } else { 0 });
    check.same(&window.own::<u8>(), &right.collect::<Vec<_>>());
    window.free()
}

fn dropped_windows_are_reclaimed(check: &Check) -> Result<()> {
    let mappings = || {
        std::fs::read_to_string("/proc/self/maps")
            .map_or(0, |maps| maps.lines().filter(|line| line.contains("memfd:farside")).count())
    };
    let before = mappings();
    for round in 0..40 {
        let window = check.window::<u64>(1)?;
        check.equal(window.load(0), 0);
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

fn too_much_memory_fails_everywhere(check: &Check) -> Result<()> {
    for bytes in [1 << 60, usize::MAX] {
        let bytes = if check.rank() == check.last() { bytes } else { 8 };
        check.refused(check.window::<u8>(bytes), ErrorKind::Exhausted);
    }
    check.window::<u64>(1)?.free()
}
