//! One origin's atomics on one element apply in the order of their calls.

use crate::random::memory::{CELLS, Memory};

pub(crate) fn check_fetched(target: usize, found: u64, expected: u64) {
    assert_eq!(found, expected, "order: an atomic on rank {target} was applied out of turn");
}

/// Once `origin`'s operations on `target` are complete.
pub(crate) fn check_cells(memory: &Memory, target: usize, origin: usize, expected: &[u64]) {
    for (cell, element) in CELLS.into_iter().enumerate() {
        let value = memory.value(target, memory.cell(origin, cell), element);
        assert_eq!(value, expected[cell], "order: rank {origin}'s cell {cell} at rank {target}");
    }
}
