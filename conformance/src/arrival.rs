//! What was issued arrives, whatever its origin does next.
//!
//! Rank 0 is the origin. It makes no call on the window until the last rank has seen the operation.

use farside::raw::{Assert, Element, Shape};
use farside::{ErrorKind, Hints, Op, Result};

use crate::fixture::{Fixture, sink};
use crate::pointers::{close, open};
use crate::support::{Check, dawdle};
use crate::variants;
use crate::ways::{LocalCompletion, ROUTES, WORDS};

crate::cases!(
    writes_on_every_route: 2 on every_actor,
    fetches_loops_and_bursts: 2 on every_actor,
    notifications_for_a_late_target: 2 on every_flavour,
    a_refusal_for_a_late_target_fails_the_next_flush: 2 on dynamic,
    typed_values_and_requests: 2,
);

/// Where the origin stays meanwhile.
#[derive(Clone, Copy, Debug)]
enum Away {
    Computing,
    InBarrier,
}

impl Away {
    const BOTH: [Self; 2] = [Self::Computing, Self::InBarrier];

    /// Holds the origin until `has_arrived` on the target. Collective.
    #[track_caller]
    fn until(self, check: &Check, has_arrived: impl FnMut() -> bool) -> Result<()> {
        if check.rank() == check.last() {
            check.sleep_until(has_arrived);
        }
        match self {
            Self::Computing if check.rank() == check.last() => check.signal(0),
            Self::Computing if check.rank() == 0 => {
                check.await_signal(check.last());
                Ok(())
            }
            Self::Computing => Ok(()),
            Self::InBarrier => check.barrier(),
        }
    }
}

fn writes_on_every_route(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(WORDS)?, check.last());
    let (mut model, mut value) = (vec![0; WORDS], 0);
    // The numbers of routes and endings are coprime, so four turns pair each with each.
    let endings = [&[None], &LocalCompletion::ALL.map(Some)[..]].concat();
    let steps = ROUTES.len() * if variants::plain(check.variant) { endings.len() } else { 1 };
    window.lock_all(Assert::NONE)?;
    window.and_a_context(|through| {
        for way in ROUTES.iter().cycle().take(steps) {
            let (ending, away) = (endings[value % 4], Away::BOTH[value / 4 % 2]);
            check.trying((way, ending, away));
            value += 1;
            way.apply(&mut model, value as u64);
            let mut _origin = Vec::new();
            if check.rank() == 0 {
                _origin = way.write(through, target, value as u64, None)?;
                ending.map_or(Ok(()), |ending| ending.on(through, target))?;
            }
            away.until(check, || window.own::<u64>() == model)?;
            through.flush_all()?;
        }
        Ok(())
    })?;
    window.unlock_all()?;
    window.free()
}

fn fetches_loops_and_bursts(check: &Check) -> Result<()> {
    const BURST: u32 = 300;
    let (window, target) = (check.window::<u64>(3)?.with_counters(1)?, check.last());
    let (is_origin, counter, mut turns) = (check.rank() == 0, window.counter(0)?, 0);
    let word = |index: usize| window.own::<u64>()[index];
    window.lock_all(Assert::NONE)?;
    window.and_a_context(|through| {
        for away in Away::BOTH {
            let (mut earlier, mut fetched) = (0, [0_u64]);
            turns += 1;
            check.trying(("fetch-add", away, turns));
            if is_origin {
                through.add(1, &mut earlier, target, 0)?;
            }
            away.until(check, || word(0) == turns)?;
            through.flush_all()?;

            check.trying(("get", away, turns));
            if is_origin {
                let shape = Shape::contiguous(8);
                let place = through.place(target, 0, shape).notifying(0);
                // SAFETY: `fetched` outlives the next flush.
                unsafe { through.get_shaped(sink(&mut fetched, shape), place) }?;
            }
            away.until(check, || counter.test(turns).unwrap_or(true))?;

            // No adapter has this operation, and the origin cannot guess what a put has left.
            check.trying(("compare-swap loop", away, turns));
            if is_origin {
                through.send(&[turns << 8], target, 1)?;
                through.flush(target)?;
                check.equal([earlier + 1, fetched[0]], [turns; 2]);
                through.cells(Element::U64, target, 1).accumulate(Op::Product, &[3_u64])?;
            }
            away.until(check, || word(1) == 3 * (turns << 8))?;

            check.trying(("burst", away, turns));
            for _ in 0..if is_origin { BURST } else { 0 } {
                through.cells(Element::U32, target, 2).accumulate(Op::Sum, &[1_u32])?;
                through.flush_local(target)?;
            }
            away.until(check, || window.own::<u32>()[4] == BURST * turns as u32)?;
        }
        Ok(())
    })?;
    window.unlock_all()?;
    window.free()
}

/// Opens an epoch of rank 0's on the last rank, which opens its side only after `issue` has run.
fn open_late(
    check: &Check,
    window: &Fixture,
    by_fence: bool,
    issue: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if check.rank() == check.last() {
        check.await_signal(0);
    }
    open(check, window, by_fence)?;
    if check.rank() == 0 { issue().and_then(|()| check.signal(check.last())) } else { Ok(()) }
}

fn notifications_for_a_late_target(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(1)?.with_counters(1)?, check.last());
    let (counter, mut turns) = (window.counter(0)?, 0);
    window.and_a_context(|through| {
        for (by_fence, away) in [false, true].into_iter().flat_map(|it| Away::BOTH.map(|a| (it, a)))
        {
            turns += 1;
            check.trying((away, "fence", by_fence, turns));
            open_late(check, &window, by_fence, || through.send_notifying(&[turns], target, 0, 0))?;
            away.until(check, || counter.test(turns).unwrap_or(true))?;
            if check.rank() == target {
                check.same(&window.peek(), &[turns]);
            }
            close(check, &window, by_fence)?;
        }
        Ok(())
    })?;
    window.free()
}

/// The flush must tell, whichever thread has tried to send the get.
fn a_refusal_for_a_late_target_fails_the_next_flush(check: &Check) -> Result<()> {
    let (window, target) = (check.window::<u64>(1)?, check.last());
    for by_fence in [false, true] {
        let mut fetched = [0_u64];
        open_late(check, &window, by_fence, || window.fetch(&mut fetched, target, 1))?;
        Away::Computing.until(check, || true)?;
        if check.rank() == 0 {
            dawdle();
            check.refused(window.flush(target), ErrorKind::Range);
        }
        close(check, &window, by_fence).unwrap_or_else(|e| check.complain(|| e.to_string()));
    }
    window.free()
}

fn typed_values_and_requests(check: &Check) -> Result<()> {
    let window = farside::Window::from_owned(check, [0_u32], &Hints::default())?.into_passive()?;
    let (all, word) = (window.lock_all()?, (check.last(), 0));
    let context = all.context()?;
    for (turn, access) in [(1, &*all), (2, &*context)] {
        let holds = |value| all.get_value(word).map_or(true, |it| it == value);
        if check.rank() == 0 {
            access.put_value(10 * turn, word)?;
            access.flush_local(word.0)?;
        }
        Away::Computing.until(check, || holds(10 * turn))?;
        let mut operand = [turn];
        access.scope(|inner| {
            if check.rank() == 0 {
                inner.request_accumulate(&mut operand, word, Op::Sum)?.wait()?;
            }
            Away::Computing.until(check, || holds(11 * turn))
        })?;
    }
    context.finish()?;
    all.unlock()?;
    window.free()
}
