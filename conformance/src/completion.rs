//! What flushes promise, and that targets need not help.

use farside::Result;
use farside::raw::Assert;

use crate::support::{Check, Shorthands, pattern};

crate::cases!(
    local_flushes_free_the_origin_buffer: 1,
    a_flag_behind_a_flush_finds_the_data: 2,
    a_third_rank_sees_what_was_flushed: 3,
    the_target_computes: 2,
    the_target_waits_in_a_barrier: 2,
);

fn local_flushes_free_the_origin_buffer(check: &Check) -> Result<()> {
    const SIZES: [usize; 4] = [8, 1000, 40_000, 2 << 20];
    let window = check.window::<u8>(2 * SIZES.iter().sum::<usize>())?;
    let mut at = 0;
    window.lock_all(Assert::NONE)?;
    for (place, bytes) in SIZES.repeat(2).into_iter().enumerate() {
        let mut buffer = pattern(place, bytes);
        window.send(&buffer, check.next(), at)?;
        if place < SIZES.len() {
            window.flush_local(check.next())
        } else {
            window.flush_local_all()
        }?;
        buffer.fill(0);
        std::hint::black_box(&buffer);
        at += bytes;
    }
    window.unlock_all()?;
    check.barrier()?;
    let right = SIZES.repeat(2).into_iter().enumerate().flat_map(|(p, bytes)| pattern(p, bytes));
    check.same(&window.own::<u8>(), &right.collect::<Vec<_>>());
    window.free()
}

/// The target reads with plain loads, and makes no call between the flag and the data.
fn a_flag_behind_a_flush_finds_the_data(check: &Check) -> Result<()> {
    const WORDS: usize = 20_000;
    let (data, flag) = (check.window::<u64>(WORDS)?, check.window::<u64>(1)?);
    data.lock_all(Assert::NONE)?;
    flag.lock_all(Assert::NONE)?;
    for round in 1..=20_u64 {
        let values = vec![round; if round % 2 == 0 { WORDS } else { 2 }];
        if check.rank() == 0 {
            values.chunks(WORDS / 4).zip(0..).try_for_each(|(part, quarter)| {
                data.send(part, check.last(), quarter * WORDS / 4)
            })?;
            if round % 4 < 2 { data.flush(check.last()) } else { data.flush_all() }?;
            flag.send(&[round], check.last(), 0)?;
            flag.flush(check.last())?;
        } else if check.rank() == check.last() {
            check.compute_until(|| flag.load(0) == round);
            check.same(&data.own::<u64>()[..values.len()], &values);
        }
        check.barrier()?;
    }
    for window in [data, flag] {
        window.unlock_all()?;
        window.free()?;
    }
    Ok(())
}

/// The news takes another path than the data, so only the flush orders the two.
fn a_third_rank_sees_what_was_flushed(check: &Check) -> Result<()> {
    const LAST: u64 = 1000;
    let window = check.window::<u64>(2)?;
    window.lock_all(Assert::NONE)?;
    match check.rank() {
        0 => check.compute_until(|| {
            std::thread::sleep(std::time::Duration::from_millis(5));
            window.load(1) == 1
        }),
        1 => {
            for value in 1..=LAST {
                window.send(&[value], 0, 0)?;
                window.flush(0)?;
            }
            window.send(&[1_u64], 2, 1)?;
        }
        2 => {
            check.compute_until(|| {
                std::thread::sleep(std::time::Duration::from_micros(100));
                window.load(1) == 1
            });
            check.equal(window.swap_if(0, 0, 0, 0)?, LAST);
            window.send(&[1_u64], 0, 1)?;
        }
        _ => {}
    }
    window.unlock_all()?;
    window.free()
}

/// The target leaves its loop only when the origin's last put tells it to.
fn the_target_computes(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(1 << 17)?, check.last());
    if check.rank() == target {
        check.compute_until(|| window.load(0) == 1);
    } else if check.rank() == 0 {
        let (data, mut fetched, mut earlier) = (vec![3_u64; 100_000], vec![0; 100_000], 0);
        window.lock_all(Assert::NONE)?;
        window.send(&data, target, 1)?;
        window.flush(target)?;
        window.fetch(&mut fetched, target, 1)?;
        window.flush(target)?;
        window.add(4, &mut earlier, target, 1)?;
        check.equal((window.swap_if(7, 8, target, 1)?, earlier), (7, 3));
        check.same(&fetched, &data);
        window.send(&[1_u64], target, 0)?;
        window.unlock_all()?;
    }
    window.free()
}

fn the_target_waits_in_a_barrier(check: &Check) -> Result<()> {
    let window = check.window::<u64>(1)?;
    if check.rank() == 1 {
        // Long enough for the waiters to have gone to sleep.
        std::thread::sleep(std::time::Duration::from_millis(50));
        window.lock_all(Assert::NONE)?;
        window.unlock_all()?;
        window.lock_all(Assert::NONE)?;
        window.send(&[9_u64], 0, 0)?;
        window.unlock_all()?;
    }
    check.barrier()?;
    check.equal(window.load(0), if check.rank() == 0 { 9 } else { 0 });
    window.free()
}
