//! What flushes and requests promise.

use farside::raw::{Assert, Element};
use farside::{Op, Result};

use crate::support::{Check, pattern};

crate::cases!(
    local_flushes_free_the_origin_buffer: 1 on every_flavour,
    a_flag_behind_a_flush_finds_the_data: 2 on unified,
    a_third_rank_sees_what_was_flushed: 3 on every_flavour,
    a_request_brings_its_data: 1 on every_flavour,
    requests_can_be_tested_together: 1 on every_flavour,
    threads_share_an_epoch: 1 on every_flavour,
);

fn local_flushes_free_the_origin_buffer(check: &Check) -> Result<()> {
    let sizes = [8, 1000, 40_000, check.repeats(2 << 20)];
    let window = check.window::<u8>(2 * sizes.iter().sum::<usize>())?;
    let mut at = 0;
    window.lock_all(Assert::NONE)?;
    for (place, bytes) in sizes.repeat(2).into_iter().enumerate() {
        let mut buffer = pattern(place, bytes);
        window.send(&buffer, check.next(), at)?;
        if place < sizes.len() {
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
    let right = sizes.repeat(2).into_iter().enumerate().flat_map(|(p, bytes)| pattern(p, bytes));
    check.same(&window.own::<u8>(), &right.collect::<Vec<_>>());
    window.free()
}

/// The target reads with plain loads, and makes no call between the flag and the data.
fn a_flag_behind_a_flush_finds_the_data(check: &Check) -> Result<()> {
    const WORDS: usize = 20_000;
    let (window, target) = (check.window::<usize>(WORDS)?, check.last());
    window.lock_all(Assert::NONE)?;
    for round in 1..=check.repeats(20).max(4) {
        let values = vec![round; if round % 2 == 0 { WORDS } else { 2 }];
        if check.rank() == 0 {
            let mut quarters = values.chunks(WORDS / 4).zip((0..).step_by(WORDS / 4));
            quarters.try_for_each(|(quarter, at)| window.send(quarter, target, at))?;
            if round % 4 < 2 { window.flush(target) } else { window.flush_all() }?;
            check.signal(target)?;
        } else if check.rank() == target {
            check.compute_until(|| check.take_signal(0));
            check.same(&window.peek::<usize>()[..values.len()], &values);
        }
        check.barrier()?;
    }
    window.unlock_all()?;
    window.free()
}

/// The news takes another path than the data, so only the flush orders the two.
fn a_third_rank_sees_what_was_flushed(check: &Check) -> Result<()> {
    let (window, last) = (check.window::<usize>(1)?, check.repeats(1000));
    window.lock_all(Assert::NONE)?;
    match check.rank() {
        0 => check.await_signal(2),
        1 => {
            for value in 1..=last {
                window.send(&[value], 0, 0)?;
                window.flush(0)?;
            }
            check.signal(2)?;
        }
        2 => {
            check.await_signal(1);
            check.equal(window.read::<usize>(0, 0)?, last);
            check.signal(0)?;
        }
        _ => {}
    }
    window.unlock_all()?;
    window.free()
}

/// Each request form, with no flush before its buffers are read or reused.
fn a_request_brings_its_data(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<i32>(100)?, check.next());
    let (counting, mut fetched) = (Vec::from_iter(1..=100), [0; 100]);
    let (cells, wait) =
        (window.cells(Element::I32, target, 0), || window.wait_request(window.request(target)?));
    let mut reused = counting.clone();
    window.lock_all(Assert::NONE)?;
    window.send(&reused, target, 0)?;
    wait()?;
    reused.fill(1000);
    window.flush(target)?;
    window.fetch(&mut fetched, target, 0)?;
    wait()?;
    check.same(&fetched, &counting);
    cells.accumulate(Op::Sum, &reused)?;
    wait()?;
    reused.fill(-1);
    cells.get_accumulate(Op::Replace, &reused, &mut fetched)?;
    wait()?;
    check.same(&fetched, &Vec::from_iter(1001..=1100));
    window.unlock_all()?;
    window.free()
}

/// Testing alone must bring each request to its end.
fn requests_can_be_tested_together(check: &Check) -> Result<()> {
    const SIZES: [usize; 3] = [8, 400, 50_000];
    let window = check.window::<u8>(SIZES[2])?;
    window.store(&pattern(check.rank(), SIZES[2]));
    check.barrier()?;
    window.lock_all(Assert::NONE)?;
    let mut pending = Vec::new();
    for (target, bytes) in [check.next(), check.previous(), check.next()].into_iter().zip(SIZES) {
        let mut fetched = vec![0_u8; bytes];
        window.fetch(&mut fetched, target, 0)?;
        pending.push((window.request(target)?, target, fetched));
    }
    while let Some((mut request, target, fetched)) = pending.pop() {
        if window.test_request(&mut request)? {
            check.same(&fetched, &pattern(target, fetched.len()));
            check.equal(window.test_request(&mut request)?, true);
        } else {
            pending.insert(0, (request, target, fetched));
            std::thread::yield_now();
        }
    }
    window.unlock_all()?;
    window.free()
}

fn threads_share_an_epoch(check: &Check) -> Result<()> {
    const THREADS: usize = 4;
    let rounds = check.repeats(if check.is_one_node { 10_000 } else { 500 });
    let (window, target) = (check.window::<usize>(THREADS)?, check.last());
    let use_slot = |slot| {
        (1..=rounds).map(|round| round * THREADS + slot).try_for_each(|value| {
            let mut fetched = [0];
            window.send(&[value], target, slot)?;
            window.flush(target)?;
            window.fetch(&mut fetched, target, slot)?;
            window.flush(target).map(|()| check.equal(fetched, [value]))
        })
    };
    if check.rank() == 0 {
        window.lock_all(Assert::NONE)?;
        check.on_threads(THREADS, use_slot)?;
        window.unlock_all()?;
    }
    window.free()
}
