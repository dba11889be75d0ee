//! Many atomics on one word: an origin may combine them, and none may starve.

use std::array;

use farside::raw::{Assert, Element};
use farside::{Hints, Op, Result, Window};

use crate::support::Check;

crate::cases!(
    fetch_adds_on_one_word: 1 on every_actor,
    mixed_operations_on_few_words: 1 on every_actor,
    typed_operations_on_one_word: 1,
    loops_finish_while_others_add: 2 on unified,
);

const BURST: usize = 16;

/// All ranks draw from one word, so each sees its own tickets rise, and none is drawn twice.
fn fetch_adds_on_one_word(check: &Check) -> Result<()> {
    let (window, mut own, mut common) = (check.window::<u64>(2)?, [0; BURST], [0; BURST]);
    window.fence(Assert::NONE)?;
    for (by, (own, common)) in (1..).zip(own.iter_mut().zip(&mut common)) {
        window.add(by, own, check.next(), 0)?;
        window.add(1, common, check.last(), 1)?;
    }
    window.fence(Assert::NO_SUCCEED)?;
    check.same(&own, &array::from_fn::<_, BURST, _>(|n| (n * (n + 1) / 2) as u64));
    check.equal(common.is_sorted(), true);
    let mut drawn = check.all_gather(&common)?.concat();
    drawn.sort_unstable();
    check.same(&drawn, &Vec::from_iter(0..(BURST * check.size()) as u64));
    window.free()
}

type Model = fn(u64, u64) -> u64;

const OPS: [(Op, Model); 8] = [
    (Op::Sum, u64::wrapping_add),
    (Op::BitXor, |word, operand| word ^ operand),
    (Op::Replace, |_, operand| operand),
    (Op::Product, u64::wrapping_mul),
    (Op::NoOp, |word, _| word),
    (Op::Max, u64::max),
    (Op::BitOr, |word, operand| word | operand),
    (Op::Min, u64::min),
];

/// Some fetch and some do not, and of the compare-swaps some fail.
fn mixed_operations_on_few_words(check: &Check) -> Result<()> {
    const WORDS: usize = 3;
    let (window, target) = (check.window::<u64>(WORDS)?, check.next());
    let (mut model, mut random) = ([0; WORDS], fastrand::Rng::with_seed(1));
    window.lock_all(Assert::NONE)?;
    for round in 0..check.repeats(60) + 3 {
        check.trying(("round", round));
        let (mut fetched, mut expected) = ([[0]; BURST], [[0]; BURST]);
        for (result, expected) in fetched.iter_mut().zip(&mut expected) {
            let (at, operand) = (random.usize(..=round % WORDS), random.u64(..));
            let (cell, word) = (window.cells(Element::U64, target, at), &mut model[at]);
            let (op, apply) = OPS[random.usize(..OPS.len())];
            *expected = [*word];
            match random.u8(..4) {
                0 => {
                    let guess = *word ^ random.u64(..2);
                    cell.swap_if(&[guess], &[operand], result)?;
                    *word = if guess == *word { operand } else { *word };
                    continue;
                }
                1 if op != Op::NoOp => cell.accumulate(op, &[operand]).map(|()| *expected = [0])?,
                _ => cell.fetch_and_op(op, &[operand], result)?,
            }
            *word = apply(*word, operand);
        }
        if round % 2 == 0 { window.flush_local(target) } else { window.flush(target) }?;
        check.same(&fetched, &expected);
    }
    window.unlock_all()?;
    check.barrier()?;
    check.same(&window.own(), &model);
    window.free()
}

fn typed_operations_on_one_word(check: &Check) -> Result<()> {
    let mut window = Window::<u64>::allocate(check, 1, &Hints::default())?;
    let operands: [_; BURST] = array::from_fn(|n| [1000 + 7 * n as u64]);
    let (mut fetched, mut word) = ([[0]; BURST], 0);
    let steps = || operands.iter().zip(OPS.into_iter().cycle());
    window.fence(|epoch| {
        steps().zip(&mut fetched).try_for_each(|((operand, (op, _)), result)| {
            epoch.get_accumulate(operand, result, (check.next(), 0), op)
        })
    })?;
    for ((&[operand], (_, apply)), [earlier]) in steps().zip(fetched) {
        check.equal(earlier, word);
        word = apply(word, operand);
    }
    check.same(window.local()?, &[word]);
    window.free()
}

/// What an adder does between two additions.
#[derive(Clone, Copy, Debug)]
enum Between {
    Nothing,
    AddsElsewhere,
    Puts,
}

/// Rank 0 flips the word's top bit and takes its value away, while all others add until it is done.
fn loops_finish_while_others_add(check: &Check) -> Result<()> {
    const TOP: u64 = 1 << 63;
    let (window, target) = (check.window::<u64>(2 + check.size())?, check.last());
    let (cell, mut balance) = (window.cells(Element::U64, target, 0), 0_u64);
    let take = |op, operand| {
        let mut earlier = [0];
        cell.fetch_and_op(op, &[operand], &mut earlier)?;
        window.flush(target).map(|()| earlier[0])
    };
    window.lock_all(Assert::NONE)?;
    for between in [Between::Nothing, Between::AddsElsewhere, Between::Puts] {
        check.trying(between);
        if check.rank() == 0 {
            (1..check.size()).for_each(|rank| check.await_signal(rank));
            for _ in 0..check.repeats(20) {
                check.equal(take(Op::BitXor, TOP)? & TOP, 0);
                balance = balance.wrapping_sub(take(Op::Replace, 0)? ^ TOP);
            }
            (1..check.size()).try_for_each(|rank| check.signal(rank))?;
            continue;
        }
        let mut add = || {
            take(Op::Sum, 1)?;
            balance += 1;
            match between {
                Between::Nothing => Ok(()),
                Between::AddsElsewhere => {
                    window.cells(Element::U64, target, 1).accumulate(Op::Sum, &[1_u64])
                }
                Between::Puts => window.send(&[balance], target, 2 + check.rank()),
            }?;
            window.flush(target)
        };
        let mut outcome = add().and_then(|()| check.signal(0));
        check.compute_until(|| {
            // Rank 0 may need this core.
            std::thread::yield_now();
            outcome = outcome.clone().and_then(|()| add());
            outcome.is_err() || check.take_signal(0)
        });
        outcome?;
    }
    let left = check.all_gather(&balance)?.into_iter().fold(0, u64::wrapping_add);
    check.equal(take(Op::NoOp, 0)?, left);
    window.unlock_all()?;
    window.free()
}
