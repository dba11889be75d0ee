//! Draws an epoch's operations, and runs them one by one on a model of the windows.

use farside::raw::Element;
use farside::{Op, Result};
use fastrand::Rng;

use super::selection::Selection;
use crate::reference::{Reference, SAMPLES};

/// Each window has this many square areas. What happens in one is independent of the others.
const AREAS: usize = 3;
const SIDE_MAX: usize = 32;
const SKEW_BYTES_MAX: usize = 15;
const ELEMENT_BYTES_MAX: usize = 32;
pub(super) const WINDOW_BYTES: usize = SKEW_BYTES_MAX + AREAS * SIDE_MAX.pow(2) * ELEMENT_BYTES_MAX;
/// Few enough that real arithmetic stays exact.
const STEPS_AN_AREA_MAX: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Put,
    Get,
    Accumulate(Op),
    GetAccumulate(Op),
    FetchAndOp(Op),
    /// Expects this sample.
    CompareAndSwap(usize),
}

impl Action {
    fn is_atomic(self) -> bool {
        !matches!(self, Self::Put | Self::Get)
    }
}

/// A call that keeps a later put behind an earlier one, without completing it at the target.
#[derive(Clone, Copy)]
pub(super) enum Ordering {
    Order,
    LocalFlush,
}

/// An area of the origin's memory, and the part of it that an operation uses.
pub(super) struct Local {
    pub(super) bytes: Vec<u8>,
    pub(super) selection: Selection,
}

pub(super) struct Step {
    pub(super) origin: usize,
    pub(super) target: usize,
    pub(super) action: Action,
    /// Whether it could otherwise race with the step before.
    pub(super) needs_flush: bool,
    pub(super) waits_for_request: bool,
    /// A put of other values goes to the same place first, and this call comes between the two.
    pub(super) overwrites: Option<Ordering>,
    pub(super) area_offset_bytes: usize,
    pub(super) place: Selection,
    pub(super) operands: Local,
    pub(super) result: Local,
    /// What the result's area must hold in the end.
    pub(super) right_result: Vec<u8>,
}

/// One epoch on all ranks. Whichever way its origins interleave, the outcome is the same.
pub(super) struct Programme {
    pub(super) element: Element,
    /// The start of each rank's window, before and after.
    pub(super) before: Vec<Vec<u8>>,
    pub(super) after: Vec<Vec<u8>>,
    pub(super) steps: Vec<Step>,
    side: usize,
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Programme {
    pub(super) fn draw(rng: &mut Rng, ranks: usize) -> Result<Self> {
        // The 64-bit integers have routes of their own, so they come up more often.
        let element = pick(rng, &[Element::ALL, &[Element::I64, Element::U64].repeat(3)].concat());
        let side = if Reference::of(element).is_word() { 4 } else { pick(rng, &[4, 8, SIDE_MAX]) };
        let skew_bytes = if rng.bool() { 0 } else { rng.usize(..=SKEW_BYTES_MAX) };
        let mut programme = Self { element, before: vec![], after: vec![], steps: vec![], side };
        for target in 0..ranks {
            let areas = [(); AREAS].map(|()| programme.draw_area(rng));
            let start = [vec![0xee; skew_bytes], areas.concat()].concat();
            programme.before.push(start.clone());
            programme.after.push(start);
            for area in 0..AREAS {
                programme.draw_steps(rng, ranks, target, skew_bytes + area * areas[0].len())?;
            }
        }
        Ok(programme)
    }

    fn draw_area(&self, rng: &mut Rng) -> Vec<u8> {
        let samples: [_; SAMPLES] = std::array::from_fn(|i| Reference::of(self.element).sample(i));
        Vec::from_iter((0..self.side.pow(2)).map(|_| &samples[rng.usize(..SAMPLES)][..])).concat()
    }

    /// Either one origin does anything to the area, or several reduce it with one operation.
    fn draw_steps(
        &mut self,
        rng: &mut Rng,
        ranks: usize,
        target: usize,
        area_offset_bytes: usize,
    ) -> Result<()> {
        let contested = Some(pick(rng, &Reference::of(self.element).ops()))
            .filter(|op| !matches!(op, Op::Replace | Op::NoOp) && rng.u8(..3) == 0);
        let (only_origin, mut previous) = (rng.usize(..ranks), None::<Action>);
        for _ in 0..rng.usize(1..=STEPS_AN_AREA_MAX) {
            let (origin, action) = match contested {
                Some(op) => (rng.usize(..ranks), Action::Accumulate(op)),
                None => (only_origin, self.draw_action(rng)),
            };
            let size = match action {
                Action::FetchAndOp(_) | Action::CompareAndSwap(_) => [1, 1],
                _ => [(); 2].map(|()| rng.usize(1..=self.side / 2)),
            };
            let select =
                |rng: &mut Rng| Selection::draw(rng, size, self.side, self.element.bytes());
            let mut step = Step {
                origin,
                target,
                action,
                needs_flush: previous.is_some_and(|p| !(p.is_atomic() && action.is_atomic())),
                waits_for_request: rng.u8(..4) == 0,
                overwrites: pick(rng, &[None, Some(Ordering::Order), Some(Ordering::LocalFlush)])
                    .filter(|_| matches!(action, Action::Put)),
                area_offset_bytes,
                place: select(rng)?,
                operands: Local { bytes: self.draw_area(rng), selection: select(rng)? },
                result: Local { bytes: self.draw_area(rng), selection: select(rng)? },
                right_result: Vec::new(),
            };
            step.right_result = self.model(&step, size[0] * size[1]);
            self.steps.push(step);
            previous = Some(action);
        }
        Ok(())
    }

    fn draw_action(&self, rng: &mut Rng) -> Action {
        let reference = Reference::of(self.element);
        let op = pick(rng, &reference.ops());
        match rng.u8(..6) {
            0 => Action::Put,
            1 => Action::Get,
            2 if op != Op::NoOp => Action::Accumulate(op),
            3 if reference.can_swap() => Action::CompareAndSwap(rng.usize(..SAMPLES)),
            4 => Action::FetchAndOp(op),
            _ => Action::GetAccumulate(op),
        }
    }

    /// Applies a step of `count` elements to the model, and gives its result's area.
    fn model(&mut self, step: &Step, count: usize) -> Vec<u8> {
        let (reference, mut result) = (Reference::of(self.element), step.result.bytes.clone());
        for index in 0..count {
            let area = &mut self.after[step.target][step.area_offset_bytes..];
            let held = &mut area[step.place.bytes_of(index)];
            if !matches!(step.action, Action::Put | Action::Accumulate(_)) {
                result[step.result.selection.bytes_of(index)].copy_from_slice(held);
            }
            let op = match step.action {
                Action::Put => Op::Replace,
                Action::CompareAndSwap(expected) if reference.sample(expected) == held => {
                    Op::Replace
                }
                Action::Get | Action::CompareAndSwap(_) => Op::NoOp,
                Action::Accumulate(op) | Action::GetAccumulate(op) | Action::FetchAndOp(op) => op,
            };
            let operand = &step.operands.bytes[step.operands.selection.bytes_of(index)];
            held.copy_from_slice(&reference.combine(op, held, operand));
        }
        result
    }
}
