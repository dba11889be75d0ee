//! Atomics on one element exclude each other, whoever issues them and whatever they do.
//!
//! If they do, every value that one leaves is found by exactly one other, or is there at the end.

use std::collections::BTreeMap;

use crate::random::memory::{MIXED_ELEMENTS, Memory, ROW_ELEMENTS, ROWS};
use crate::random::script::Change;
use farside::Op;
use farside::raw::Element;

/// An atomic on one element.
#[derive(Clone, Copy)]
pub(crate) struct Update {
    pub(crate) change: Change,
    pub(crate) element: Element,
    pub(crate) operand: u64,
    pub(crate) expected: u64,
}

fn narrow(value: u64, element: Element) -> u64 {
    value & (u64::MAX >> (64 - 8 * element.bytes()))
}

impl Update {
    pub(crate) fn new(element: Element, change: Change, operand: u64, expected: u64) -> Self {
        Self { element, change, operand: narrow(operand, element), expected }
    }

    pub(crate) fn applied_to(&self, before: u64) -> u64 {
        match self.change {
            Change::Op(Op::Sum) => narrow(before.wrapping_add(self.operand), self.element),
            Change::Op(Op::BitXor) => before ^ self.operand,
            Change::Op(Op::Max) => before.max(self.operand),
            Change::Op(Op::Replace) => self.operand,
            Change::CompareSwap if before == self.expected => self.operand,
            Change::CompareSwap | Change::Op(Op::NoOp) => before,
            Change::Op(op) => unreachable!("no script has {op:?}"),
        }
    }
}

#[derive(Default)]
struct History {
    found: Vec<u64>,
    left: Vec<u64>,
    /// What those found that changed nothing.
    read: Vec<u64>,
    sum: u64,
}

/// By target and offset.
#[derive(Default)]
pub(crate) struct Atomicity(BTreeMap<(usize, usize), History>);

impl Atomicity {
    pub(crate) fn fetched(&mut self, element: (usize, usize), update: &Update, found: u64) {
        let history = self.0.entry(element).or_default();
        let left = update.applied_to(found);
        if left == found {
            history.read.push(found);
        } else {
            history.found.push(found);
            history.left.push(left);
        }
    }

    pub(crate) fn summed(&mut self, element: (usize, usize), update: &Update) {
        let history = self.0.entry(element).or_default();
        history.sum = update.applied_to(history.sum);
    }

    /// Once every operation on `target` is complete.
    pub(crate) fn judge(&mut self, memory: &Memory, target: usize) {
        for (start, element) in ROWS {
            for place in 0..ROW_ELEMENTS {
                let offset = start + place * element.bytes();
                let History { mut found, mut left, read, sum } =
                    self.0.remove(&(target, offset)).unwrap_or_default();
                let last = memory.value(target, offset, element);
                if place >= MIXED_ELEMENTS {
                    assert_eq!(last, sum, "atomicity: the sum at byte {offset} of rank {target}");
                    continue;
                }
                // It starts as zero.
                left.push(0);
                let stray = read.iter().find(|value| !left.contains(value));
                assert_eq!(stray, None, "atomicity: byte {offset} of rank {target} never held it");
                found.push(last);
                found.sort_unstable();
                left.sort_unstable();
                assert_eq!(found, left, "atomicity: the values at byte {offset} of rank {target}");
            }
        }
    }
}
