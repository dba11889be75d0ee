//! Random operations, compared with a sequential model.
//!
//! Every rank derives the same programmes from a seed, which `FARSIDE_CHECK_SEED` sets.

mod programme;
mod selection;

use farside::raw::{Assert, Buffer, Element};
use farside::{LockKind, Result};
use fastrand::Rng;

use self::programme::{Action, Local, Ordering, Programme, Step, WINDOW_BYTES, pick};
use crate::fixture::Fixture;
use crate::reference::Reference;
use crate::support::Check;

crate::cases!(operations_match_a_sequential_model: 1 on every_actor);

const SEED_VARIABLE: &str = "FARSIDE_CHECK_SEED";

#[derive(Clone, Copy, Debug)]
enum Style {
    Fence { opening: Assert },
    PostAndStart,
    Lock(LockKind),
    LockAll,
}

const STYLES: [Style; 6] = [
    Style::Fence { opening: Assert::NONE },
    Style::Fence { opening: Assert::NO_PRECEDE },
    Style::PostAndStart,
    Style::Lock(LockKind::Shared),
    Style::Lock(LockKind::Exclusive),
    Style::LockAll,
];

fn operations_match_a_sequential_model(check: &Check) -> Result<()> {
    let seed = check.setting(SEED_VARIABLE)?;
    // Each variant gets programmes of its own.
    let mix = |seed: u64, byte: u8| Rng::with_seed(seed ^ u64::from(byte)).u64(..);
    let mut rng = Rng::with_seed(check.variant.name.bytes().fold(seed, mix));
    let window = check.window::<u8>(WINDOW_BYTES)?;
    for epoch in 0..if check.is_one_node { 20 } else { 8 } {
        let (style, mut programme) =
            (pick(&mut rng, &STYLES), Programme::draw(&mut rng, check.size())?);
        let element = programme.element;
        check.trying(format_args!("{SEED_VARIABLE}={seed}, epoch {epoch}, {style:?}, {element:?}"));
        programme.steps.retain(|step| step.origin == check.rank());
        let end = run(check, &window, style, &mut programme)?;
        let right = &programme.after[check.rank()];
        check.same(&end[..right.len()], right);
        programme.steps.iter().for_each(|step| check.same(&step.result.bytes, &step.right_result));
    }
    window.free()
}

/// Stores the start, issues this rank's steps and loads the end, with only the synchronisation
/// that the separate model demands.
fn run(
    check: &Check,
    window: &Fixture,
    style: Style,
    programme: &mut Programme,
) -> Result<Vec<u8>> {
    let (own, element) = (check.rank(), programme.element);
    let (start, steps) = (&programme.before[own], &mut programme.steps);
    let issue_all = |steps: &mut [Step]| {
        steps.iter_mut().try_for_each(|step| issue(check, window, element, step))
    };
    match style {
        Style::Fence { opening } => {
            window.poke(start);
            window.fence(opening)?;
            issue_all(steps)?;
            window.fence(Assert::NO_SUCCEED)?;
            Ok(window.peek())
        }
        Style::PostAndStart => {
            window.poke(start);
            window.post(&check.everyone(), Assert::NONE)?;
            window.start(&check.everyone(), Assert::NONE)?;
            issue_all(steps)?;
            window.complete()?;
            window.wait()?;
            Ok(window.peek())
        }
        Style::Lock(kind) => passively(check, window, start, || {
            steps.chunk_by_mut(|a, b| a.target == b.target).try_for_each(|steps| {
                window.lock(kind, steps[0].target, Assert::NONE)?;
                issue_all(steps)?;
                window.unlock(steps[0].target)
            })
        }),
        Style::LockAll => passively(check, window, start, || {
            window.lock_all(Assert::NONE)?;
            issue_all(steps)?;
            window.unlock_all()
        }),
    }
}

/// The owner stores before the epochs, and loads after them, under its own lock.
fn passively(
    check: &Check,
    window: &Fixture,
    start: &[u8],
    epochs: impl FnOnce() -> Result<()>,
) -> Result<Vec<u8>> {
    window.lock(LockKind::Exclusive, check.rank(), Assert::NONE)?;
    window.poke(start);
    window.unlock(check.rank())?;
    check.barrier()?;
    epochs()?;
    check.barrier()?;
    window.lock(LockKind::Shared, check.rank(), Assert::NONE)?;
    let end = window.peek();
    window.unlock(check.rank())?;
    Ok(end)
}

fn buffer(local: &mut Local) -> Buffer<'_> {
    let base = local.bytes.as_mut_ptr().wrapping_add(local.selection.base_bytes());
    Buffer::new(base, local.selection.shape())
}

fn first_element(local: &mut Local) -> &mut [u8] {
    &mut local.bytes[local.selection.bytes_of(0)]
}

fn issue(check: &Check, window: &Fixture, element: Element, step: &mut Step) -> Result<()> {
    let Step { target, area_offset_bytes, operands, result, .. } = step;
    let place =
        window.place(*target, *area_offset_bytes + step.place.base_bytes(), step.place.shape());
    let cell = window.cells(element, *target, *area_offset_bytes + step.place.bytes_of(0).start);
    if step.needs_flush {
        window.flush(*target)?;
    }
    // SAFETY: each selection stays inside its area, and the steps outlive the epoch.
    unsafe {
        if let Some(ordering) = step.overwrites {
            window.put_shaped(buffer(result), place)?;
            match ordering {
                Ordering::Order => window.order(*target),
                Ordering::LocalFlush => window.flush_local(*target),
            }?;
        }
        match step.action {
            Action::Put => window.put_shaped(buffer(operands), place),
            Action::Get => window.get_shaped(buffer(result), place),
            Action::Accumulate(op) => window.accumulate(buffer(operands), place, element, op),
            Action::GetAccumulate(op) => {
                window.get_accumulate(buffer(operands), buffer(result), place, element, op)
            }
            Action::FetchAndOp(op) => {
                cell.fetch_and_op(op, first_element(operands), first_element(result))
            }
            Action::CompareAndSwap(expected) => {
                let expected = Reference::of(element).sample(expected);
                cell.swap_if(&expected, first_element(operands), first_element(result))
            }
        }
    }?;
    if step.waits_for_request {
        window.wait_request(window.request(*target)?)?;
        check.same(&result.bytes, &step.right_result);
        operands.bytes.fill(0xdd);
    }
    Ok(())
}
