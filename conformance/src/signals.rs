//! Puts with a signal, and waiting for a word.

use farside::raw::{Assert, Element};
use farside::{ErrorKind, Op, Result, Signal, Window};

use crate::fixture::Fixture;
use crate::support::{Check, pattern};

crate::cases!(
    behind_their_data: 1 on every_actor,
    one_origins_keep_their_order_and_are_never_torn: 2 on every_actor,
    adds_are_atomic_with_accumulates: 2 on every_actor,
    waiting_sends_plain_puts: 2 on every_flavour,
    a_refused_one_writes_nothing: 1 on every_flavour,
    typed_words: 1 on both_models,
);

fn behind_their_data(check: &Check) -> Result<()> {
    const SIZES: [usize; 5] = [0, 3, 1000, 9000, 20_000];
    let window = Fixture::aligned::<u8>(check, 8 + SIZES[4])?;
    window.lock_all(Assert::NONE)?;
    // The number of sizes is odd, so each meets both signals.
    for (bytes, round) in SIZES.repeat(2 * check.repeats(4)).into_iter().zip(1..) {
        let signal = if round % 2 == 0 { Signal::Set(round) } else { Signal::Add(1) };
        check.trying((bytes, round));
        let data = pattern(round as usize, bytes);
        window.send_signalling(&data, check.next(), 8, 0, signal)?;
        check.equal(window.await_word(0, round)?, round);
        check.same(&window.peek::<u8>()[8..][..bytes], &data);
        window.flush(check.next())?;
        check.barrier()?;
    }
    window.unlock_all()?;
    window.free()
}

/// Each signal raises every byte of the word by one. Some have data to wait for, and others none.
fn one_origins_keep_their_order_and_are_never_torn(check: &Check) -> Result<()> {
    const ONES: u64 = u64::MAX / 255;
    let (data, steps) = ([7_u64; 1100], check.repeats(240) as u64);
    let (window, target) = (Fixture::aligned::<u64>(check, 1 + data.len())?, check.last());
    window.lock_all(Assert::NONE)?;
    if check.rank() == 0 {
        for step in 1..=steps {
            let signal = if step % 3 == 0 { Signal::Add(ONES) } else { Signal::Set(step * ONES) };
            let words = [0, data.len(), 0, 1, 0, 0, 100][step as usize % 7];
            window.send_signalling(&data[..words], target, 1, 0, signal)?;
        }
        window.flush(target)?;
        check.signal(target)?;
    } else if check.rank() == target {
        let (mut latest, mut is_over) = (0, false);
        while !is_over {
            is_over = check.take_signal(0);
            let value = window.word(0)?;
            if value % ONES != 0 || value < latest {
                check.complain(|| format!("the word went from {latest:#x} to {value:#x}"));
            }
            latest = value;
            std::thread::yield_now();
        }
        check.equal(latest, steps * ONES);
    }
    window.unlock_all()?;
    window.free()
}

fn adds_are_atomic_with_accumulates(check: &Check) -> Result<()> {
    let window = Fixture::aligned::<u64>(check, 1)?;
    window.lock_all(Assert::NONE)?;
    let rounds =
        check.contend(check.repeats(if check.is_one_node { 10_000 } else { 200 }), || {
            window.signal(0, 0, Signal::Add(3))?;
            window.cells(Element::U64, 0, 0).accumulate(Op::Sum, &[1_u64])
        })?;
    window.unlock_all()?;
    check.barrier()?;
    check.equal(window.word(0)?, if check.rank() == 0 { 4 * rounds } else { 0 });
    window.free()
}

/// The two ends take turns, and never flush. Each call that waits or tests has its round.
fn waiting_sends_plain_puts(check: &Check) -> Result<()> {
    const PUTS: usize = 3;
    let window = Fixture::aligned::<u64>(check, 5 * PUTS)?.with_counters(1)?;
    let other = check.last() - check.rank();
    window.lock_all(Assert::NONE)?;
    for round in 0..5 {
        let mut words = round * PUTS..(round + 1) * PUTS;
        let last = words.end - 1;
        if check.rank() == 0 {
            words.try_for_each(|word| window.send(&[1_u64], other, word))?;
            match round {
                0 => window.counter(0)?.wait(1).map(drop)?,
                1 => window.await_word(last, 1).map(drop)?,
                2 => check.compute_until(|| window.word(last).map_or(true, |word| word == 1)),
                3 => check.compute_until(|| window.sync().is_err() || check.take_signal(other)),
                _ => {
                    // This wait is over before it begins.
                    window.await_word(0, 0)?;
                    check.compute_until(|| check.take_signal(other));
                }
            }
        } else if other == 0 {
            words.try_for_each(|word| window.await_word(word, 1).map(drop))?;
            match round {
                0 => window.notify(0, 0),
                1 | 2 => window.signal(0, last, Signal::Set(1)),
                _ => check.signal(0),
            }?;
        }
    }
    window.unlock_all()?;
    window.free()
}

fn a_refused_one_writes_nothing(check: &Check) -> Result<()> {
    let (window, next) = (Fixture::aligned::<u8>(check, 24)?, check.next());
    let refused = |target, at, word, kind| {
        for signal in [Signal::Set(1), Signal::Add(1)] {
            check.trying((target, at, word));
            check.refused(window.send_signalling(&[1_u64], target, at, word, signal), kind);
        }
    };
    refused(next, 0, 8, ErrorKind::Epoch);
    window.lock_all(Assert::NONE)?;
    // Before a target's first touch, and after.
    for _ in 0..2 {
        refused(check.size(), 0, 8, ErrorKind::Rank);
        refused(next, 17, 8, ErrorKind::Range);
        for (word, kind) in
            [(12, ErrorKind::Argument), (24, ErrorKind::Range), (1 << 62, ErrorKind::Range)]
        {
            refused(next, 0, word, kind);
            check.refused(window.word(word), kind);
            check.refused(window.await_word(word, 0), kind);
        }
        window.send(&[0_u8], next, 0)?;
    }
    window.unlock_all()?;
    check.barrier()?;
    check.same(&window.own::<u64>(), &[0; 3]);
    window.free()
}

/// A word is two of these elements.
fn typed_words(check: &Check) -> Result<()> {
    let mut window = Window::<u32>::allocate(check, 5, &check.variant.hints())?;
    let (rank, next) = (check.rank(), check.next());
    window.fence(|epoch| {
        let refused = |word, kind| {
            check.refused(epoch.put_signal(&[9], (next, 2), word, Signal::Set(9)), kind);
        };
        refused((next, 1), ErrorKind::Argument);
        refused((next, 4), ErrorKind::Range);
        if next != rank {
            refused((rank, 0), ErrorKind::Argument);
            check.refused(epoch.fetch_signal((next, 0)), ErrorKind::Argument);
        }
        epoch.put_signal(&[7, 8], (next, 3), (next, 0), Signal::Set(5 << 32))?;
        check.equal(epoch.wait_until((rank, 0), |word| word > 0)?, 5 << 32);
        check.equal(epoch.get_value((rank, 4))?, 8);
        epoch.fence()?;
        epoch.put_signal(&[], (next, 0), (next, 0), Signal::Add(6))?;
        epoch.fence()?;
        epoch.fetch_signal((rank, 0)).map(|word| check.equal(word, (5 << 32) + 6))
    })?;
    check.same(window.local()?, &[6, 5, 0, 7, 8]);
    window.free()
}
