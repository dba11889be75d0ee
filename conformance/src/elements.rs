//! Every element with every operation.

use farside::raw::{Assert, Element};
use farside::{ErrorKind, Op, Result};

use crate::fixture::Cells;
use crate::reference::{Reference, SAMPLES};
use crate::support::Check;

crate::cases!(
    every_defined_operation: 1 on every_actor,
    undefined_operations_are_refused: 1,
    long_doubles_keep_all_their_bits: 1 on every_flavour,
);

/// Lies around each trial's elements. Its length keeps them aligned if the window is.
const GUARD: [u8; 16] = [0xee; 16];

#[derive(Clone, Copy, Debug)]
enum Call {
    Accumulate(Op),
    GetAccumulate(Op),
    FetchAndOp(Op),
    CompareAndSwap { expected: usize },
}

/// One call on elements of its own.
struct Trial {
    element: Element,
    call: Call,
    before: Vec<u8>,
    operands: Vec<u8>,
    after: Vec<u8>,
}

impl Trial {
    /// Each pair names the sample that an element holds, and its operand.
    fn new(element: Element, call: Call, pairs: &[(usize, usize)]) -> Self {
        let reference = Reference::of(element);
        let [mut before, mut operands, mut after] = [const { Vec::new() }; 3];
        for &(old, operand) in pairs {
            let (old, operand) = (reference.sample(old), reference.sample(operand));
            let op = match call {
                Call::Accumulate(op) | Call::GetAccumulate(op) | Call::FetchAndOp(op) => op,
                Call::CompareAndSwap { expected } if reference.sample(expected) == old => {
                    Op::Replace
                }
                Call::CompareAndSwap { .. } => Op::NoOp,
            };
            after.extend(reference.combine(op, &old, &operand));
            before.extend(old);
            operands.extend(operand);
        }
        fill_holes(element, &mut before, 0x11);
        fill_holes(element, &mut after, 0x11);
        fill_holes(element, &mut operands, 0x22);
        Self { element, call, before, operands, after }
    }

    fn all_of(element: Element) -> Vec<Self> {
        let reference = Reference::of(element);
        let pairs = (0..SAMPLES * SAMPLES).map(|pair| (pair / SAMPLES, pair % SAMPLES));
        let pairs: Vec<_> = pairs.step_by(if reference.is_word() { 5 } else { 1 }).collect();
        let mut trials = Vec::new();
        for op in reference.ops() {
            if op != Op::NoOp {
                trials.push(Self::new(element, Call::Accumulate(op), &pairs));
            }
            trials.push(Self::new(element, Call::GetAccumulate(op), &pairs));
            trials.push(Self::new(element, Call::FetchAndOp(op), &[(4, 1)]));
        }
        if reference.can_swap() {
            // Sample 3 of an integer differs from sample 0 in the top bit alone.
            let swap = |expected| Self::new(element, Call::CompareAndSwap { expected }, &[(3, 4)]);
            trials.extend([3, 0].map(swap));
        }
        trials
    }

    fn issue(&self, cells: &Cells, result: &mut [u8]) -> Result<()> {
        match self.call {
            Call::Accumulate(op) => cells.accumulate(op, &self.operands),
            Call::GetAccumulate(op) => cells.get_accumulate(op, &self.operands, result),
            Call::FetchAndOp(op) => cells.fetch_and_op(op, &self.operands, result),
            Call::CompareAndSwap { expected } => {
                cells.swap_if(&Reference::of(self.element).sample(expected), &self.operands, result)
            }
        }
    }
}

/// The bytes between a pair's members belong to the program, on every side.
fn fill_holes(element: Element, elements: &mut [u8], byte: u8) {
    if element == Element::I16I32 {
        elements.chunks_mut(element.bytes()).for_each(|pair| pair[2..4].fill(byte));
    }
}

fn guarded(elements: &[u8]) -> Vec<u8> {
    let mut bytes = [&GUARD, elements].concat();
    bytes.resize(bytes.len().next_multiple_of(GUARD.len()) + GUARD.len(), GUARD[0]);
    bytes
}

fn every_defined_operation(check: &Check) -> Result<()> {
    let trials: Vec<_> = Element::ALL.iter().copied().flat_map(Trial::all_of).collect();
    let (mut start, mut places) = (Vec::new(), Vec::new());
    for trial in &trials {
        let at = start.len();
        start.extend(guarded(&trial.before));
        places.push(at..start.len());
    }
    let (window, mut results) = (check.window::<u8>(start.len())?, vec![GUARD[0]; start.len()]);
    window.poke(&start);
    window.fence(Assert::NONE)?;
    for (trial, place) in trials.iter().zip(&places) {
        check.trying((trial.element, trial.call));
        let at = place.start + GUARD.len();
        let result = &mut results[at..][..trial.before.len()];
        trial.issue(&window.cells(trial.element, check.next(), at), result)?;
    }
    window.fence(Assert::NO_SUCCEED)?;
    let end = window.peek::<u8>();
    for (trial, place) in trials.iter().zip(places) {
        check.trying((trial.element, trial.call));
        check.same(&end[place.clone()], &guarded(&trial.after));
        if !matches!(trial.call, Call::Accumulate(_)) {
            let mut fetched = trial.before.clone();
            fill_holes(trial.element, &mut fetched, GUARD[0]);
            check.same(&results[place], &guarded(&fetched));
        }
    }
    window.free()
}

fn undefined_operations_are_refused(check: &Check) -> Result<()> {
    let (window, mut result) = (check.window::<u8>(32)?, [7_u8; 32]);
    window.fence(Assert::NONE)?;
    for &element in Element::ALL {
        let (reference, cell) = (Reference::of(element), window.cells(element, check.next(), 0));
        let operand = reference.sample(1);
        let result = &mut result[..operand.len()];
        for &op in Op::ALL {
            check.trying((element, op));
            let is_defined = reference.ops().contains(&op);
            check.equal((element.bytes(), element.supports(op)), (operand.len(), is_defined));
            if !is_defined {
                check.refused(cell.accumulate(op, &operand), ErrorKind::Argument);
                check.refused(cell.get_accumulate(op, &operand, result), ErrorKind::Argument);
                check.refused(cell.fetch_and_op(op, &operand, result), ErrorKind::Argument);
            }
        }
        if !reference.can_swap() {
            check.refused(cell.swap_if(&[0; 32], &operand, result), ErrorKind::Argument);
        }
    }
    window.fence(Assert::NO_SUCCEED)?;
    check.equal((window.peek::<u8>(), result), (vec![0; 32], [7; 32]));
    window.free()
}

/// Neither 1 + 2⁻⁶³ nor 2²⁰⁰⁰ fits an `f64`.
fn long_doubles_keep_all_their_bits(check: &Check) -> Result<()> {
    let [one, tiny, one_and_tiny, huge, huge_and_more]: [u128; 5] = if cfg!(target_arch = "x86_64")
    {
        [
            0x3fff_8000_0000_0000_0000,
            0x3fc0_8000_0000_0000_0000,
            0x3fff_8000_0000_0000_0001,
            0x47cf_8000_0000_0000_0000,
            0x47cf_8000_0000_0000_0001,
        ]
    } else {
        [
            0x3fff << 112,
            0x3fc0 << 112,
            0x3fff << 112 | 1 << 49,
            0x47cf << 112,
            0x47cf << 112 | 1 << 49,
        ]
    };
    let (window, mut seen) = (check.window::<u128>(1)?, [[0]; 3]);
    let cell = window.cells(Element::LongDouble, check.next(), 0);
    window.poke(&[one]);
    window.fence(Assert::NONE)?;
    cell.accumulate(Op::Sum, &[tiny])?;
    cell.fetch_and_op(Op::Product, &[huge], &mut seen[0])?;
    cell.fetch_and_op(Op::Min, &[huge], &mut seen[1])?;
    cell.fetch_and_op(Op::Max, &[huge_and_more], &mut seen[2])?;
    window.fence(Assert::NO_SUCCEED)?;
    check.equal(seen, [[one_and_tiny], [huge_and_more], [huge]]);
    check.same(&window.peek::<u128>(), &[huge_and_more]);
    window.free()
}
