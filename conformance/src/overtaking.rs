//! A write that is locally complete stays ahead of its origin's later accesses to the same bytes.

use farside::raw::{Assert, Element, Layout, Shape, Window};
use farside::{Hints, Op, Result};

use crate::fixture::{Fixture, sink};
use crate::support::Check;
use crate::variants::{self, Memory};
use crate::ways::{LocalCompletion, ROUTES, WORDS, Way};

crate::cases!(
    every_pair_of_routes: 1 on every_actor,
    behind_many_scattered_writes: 1 on unified,
    typed_flushes_and_requests: 1,
);

/// The word that every way writes.
const LAST: usize = WORDS - 1;

/// What comes second.
#[derive(Clone, Copy, Debug)]
enum Access {
    Write(Way),
    /// Of so many words.
    Get(usize),
    StridedGet,
    AtomicRead(Element),
}

const READS: [Access; 5] = [
    Access::Get(1),
    Access::Get(WORDS),
    Access::StridedGet,
    Access::AtomicRead(Element::U64),
    Access::AtomicRead(Element::F64),
];

impl Access {
    /// Carries it out, and gives what the last word then holds.
    fn run(self, window: &Fixture<&Window>, target: usize, value: u64) -> Result<u64> {
        let mut fetched = vec![0_u64; WORDS];
        match self {
            Self::Write(way) => {
                let _origin = way.write(window, target, value, None)?;
                window.flush(target)?;
                return window.read(target, LAST);
            }
            Self::Get(words) => {
                window.fetch(&mut fetched[WORDS - words..], target, WORDS - words)?
            }
            Self::StridedGet => {
                let layout = Layout::strided(2, 8, 16)?;
                let result = sink(&mut fetched[LAST - 1..], Shape::contiguous(16));
                let place = window.place(target, LAST - 2, Shape::of(&layout, 1));
                // SAFETY: the result holds both blocks, and outlives the flush.
                unsafe { window.get_shaped(result, place) }?;
            }
            Self::AtomicRead(element) => {
                let cell = window.cells(element, target, LAST);
                cell.fetch_and_op(Op::NoOp, &[0], &mut fetched[LAST..])?;
            }
        }
        window.flush(target).map(|()| fetched[LAST])
    }
}

/// An origin tracks addresses only once it has flushed locally. So in one of its two turns, each
/// pair begins with such a flush of another word.
fn every_pair_of_routes(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(WORDS + 1)?, check.next());
    let (mut model, mut value) = (vec![0; WORDS], 0);
    let mut has_flushed_before = check.rank() % 2 == 1;
    let mut completions = LocalCompletion::ALL.into_iter().cycle();
    // The heap and allocated memory have all routes between them, so a sample serves elsewhere.
    let is_whole = matches!(check.variant.memory, Memory::Allocated | Memory::Heap)
        && variants::unified(check.variant);
    let mut random = fastrand::Rng::with_seed(1);
    window.lock_all(Assert::NONE)?;
    window.and_a_context(|through| {
        for first in ROUTES {
            for second in ROUTES.iter().copied().map(Access::Write).chain(READS) {
                if !is_whole && random.u8(..8) > 0 {
                    continue;
                }
                let completion = completions.next().expect("it has no end");
                check.trying((first, completion, second, has_flushed_before));
                if has_flushed_before {
                    through.cells(Element::U32, target, WORDS).accumulate(Op::Sum, &[1_u32])?;
                    through.flush_local(target)?;
                    through.read::<u64>(target, WORDS)?;
                }
                value += 2;
                let mut origin = first.write(through, target, value, None)?;
                completion.on(through, target)?;
                origin.fill(u64::MAX);
                first.apply(&mut model, value);
                if let Access::Write(way) = second {
                    way.apply(&mut model, value + 1);
                }
                check.equal(second.run(through, target, value + 1)?, model[LAST]);
            }
            completions.next();
        }
        has_flushed_before = !has_flushed_before;
        Ok(())
    })?;
    window.unlock_all()?;
    check.barrier()?;
    check.same(&window.own::<u64>()[..WORDS], &model);
    window.free()
}

/// More of them than an origin keeps the addresses of, on alternating routes.
fn behind_many_scattered_writes(check: &Check) -> Result<()> {
    const WRITES: usize = 100;
    let (window, target) = (check.window::<u64>(2 * WRITES)?, check.next());
    window.lock_all(Assert::NONE)?;
    for (value, read) in (1_u64..).zip([1, WRITES - 3, WRITES - 2, WRITES - 1]) {
        check.trying(("reading write", read));
        for write in 0..WRITES {
            let cell = |element| window.cells(element, target, 2 * write);
            match write % 3 {
                0 => window.send(&[value], target, 2 * write),
                1 => cell(Element::U64).accumulate(Op::Max, &[value]),
                _ => cell(Element::F64).accumulate(Op::Replace, &[value]),
            }?;
            window.flush_local(target)?;
        }
        check.equal(window.read(target, 2 * read)?, value);
    }
    window.unlock_all()?;
    window.free()
}

fn typed_flushes_and_requests(check: &Check) -> Result<()> {
    const LONG: usize = 5000;
    let window = farside::Window::from_owned(check, vec![0_u32; LONG], &Hints::default())?;
    let (window, word) = (window.into_passive()?, (check.next(), 0));
    let (all, mut values) = (window.lock_all()?, vec![0; LONG]);
    for round in 1..=10 {
        all.accumulate_value(round, word, Op::Replace)?;
        all.flush_local(word.0)?;
        check.equal(all.get_value(word)?, round);
        let mut one = [1];
        all.scope(|inner| {
            inner.request_accumulate(&mut one, word, Op::Sum)?.wait()?;
            let values = inner.request_get(&mut values, word)?.wait()?;
            check.equal(values[0], round + 1);
            inner.accumulate_value(1, word, Op::Sum)?;
            inner.flush_local_all()?;
            values.fill(100 * round);
            inner.request_put(values, word)?.wait().map(drop)
        })?;
        check.equal(all.fetch_value(word)?, 100 * round);
    }
    all.unlock()?;
    window.free()
}
