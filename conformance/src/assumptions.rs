//! One case for each thing that Farside assumes of an adapter and cannot ask it.
//!
//! A breach may be rare, so each case repeats for a set time, with all ranks loading the fabric at
//! once. Each rank sends to the next, which looks with plain loads.

use std::time::{Duration, Instant};

use farside::raw::{Assert, Element, Shape};
use farside::{Op, Result};

use crate::fixture::{Fixture, sink};
use crate::support::Check;

crate::cases!(
    an_atomic_stays_behind_a_write: 2,
    a_send_stays_behind_a_write: 2,
    an_atomic_and_a_fence_keep_a_write_behind_a_write: 2,
    a_fence_keeps_an_atomic_behind_a_read: 2,
    a_flushed_write_is_in_memory: 2,
    the_adapters_atomics_exclude_each_other: 2,
);

/// Inline, one packet, and enough packets to take different routes.
const WORDS: [usize; 4] = [1, 100, 2000, 16_000];
/// The word after the data.
const FLAG: usize = WORDS[3];

/// Runs `round` with its number and a length, until the time is up.
fn repeat(check: &Check, mut round: impl FnMut(&Fixture, u64, usize) -> Result<()>) -> Result<()> {
    let seconds = check.setting("FARSIDE_CHECK_SECONDS")?;
    let time = Duration::from_secs(seconds).max(Duration::from_millis(100));
    let window = Fixture::aligned::<u64>(check, FLAG + 1)?.with_counters(1)?;
    let start = Instant::now();
    window.lock_all(Assert::NONE)?;
    for (words, number) in WORDS.into_iter().cycle().zip(1..) {
        check.trying(format_args!("{words} words"));
        round(&window, number, words)?;
        window.flush_all()?;
        let is_over = words == FLAG && start.elapsed() >= time;
        if check.all_gather(&u8::from(is_over))?.contains(&1) {
            break;
        }
    }
    window.unlock_all()?;
    window.free()
}

/// Checks that a put has arrived whole by the time that `follow` returns at its target.
fn data_comes_before(check: &Check, follow: impl Fn(&Fixture, u64) -> Result<()>) -> Result<()> {
    repeat(check, |window, round, words| {
        let data = vec![round; words];
        window.send(&data, check.next(), 0)?;
        follow(window, round)?;
        check.same(&window.peek()[..words], &data);
        window.flush(check.next())
    })
}

/// Notifications, unlocks and `complete` rest on this.
fn an_atomic_stays_behind_a_write(check: &Check) -> Result<()> {
    repeat(check, |window, round, words| {
        let data = vec![round; words];
        window.send_notifying(&data, check.next(), 0, 0)?;
        window.counter(0)?.wait(round)?;
        check.same(&window.peek()[..words], &data);
        window.flush(check.next())
    })
}

/// No adapter has atomics of 32 bits, so this flag travels as a message.
fn a_send_stays_behind_a_write(check: &Check) -> Result<()> {
    data_comes_before(check, |window, round| {
        window.order(check.next())?;
        window.cells(Element::U32, check.next(), FLAG).accumulate(Op::Sum, &[1_u32])?;
        window.await_word(FLAG, round).map(drop)
    })
}

fn an_atomic_and_a_fence_keep_a_write_behind_a_write(check: &Check) -> Result<()> {
    data_comes_before(check, |window, round| {
        window.order(check.next())?;
        window.send(&[round], check.next(), FLAG)?;
        window.await_word(FLAG, round).map(drop)
    })
}

fn a_fence_keeps_an_atomic_behind_a_read(check: &Check) -> Result<()> {
    repeat(check, |window, round, words| {
        let (mut fetched, shape) = (vec![0_u64; words], Shape::contiguous(8 * words));
        window.store(&vec![round; words]);
        check.barrier()?;
        let place = window.place(check.next(), 0, shape).notifying(0);
        // SAFETY: the result outlives the flush.
        unsafe { window.get_shaped(sink(&mut fetched, shape), place) }?;
        window.counter(0)?.wait(round)?;
        window.store(&vec![0_u64; words]);
        window.flush(check.next())?;
        check.same(&fetched, &vec![round; words]);
        Ok(())
    })
}

/// With three ranks or more, the news also comes by way of another.
fn a_flushed_write_is_in_memory(check: &Check) -> Result<()> {
    data_comes_before(check, |window, _| window.flush(check.next()).and_then(|()| check.barrier()))
}

/// Fetch-adds and compare-swaps from every rank meet in one word, also from its own node.
fn the_adapters_atomics_exclude_each_other(check: &Check) -> Result<()> {
    const EACH: u64 = 8;
    repeat(check, |window, round, _| {
        for _ in 0..EACH {
            let mut seen = 0;
            window.add(1, &mut seen, 0, 0)?;
            window.flush(0)?;
            let mut expected = seen + 1;
            loop {
                let found = window.swap_if(expected, expected + 1, 0, 0)?;
                if std::mem::replace(&mut expected, found) == found {
                    break;
                }
            }
        }
        check.barrier()?;
        check.equal(window.read(0, 0)?, 2 * EACH * round * check.size() as u64);
        Ok(())
    })
}
