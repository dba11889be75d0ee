//! The kinds of window that cases run on, and the sets of them that a case can ask for.

use farside::{Hints, MemoryModel};

/// Where a window's memory comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Memory {
    Allocated,
    /// Such a window cannot span nodes, so each node runs the case by itself.
    Shared,
    Heap,
    Stack,
    Static,
    /// From the heap, to a dynamic window.
    Attached,
}

pub(crate) struct Variant {
    pub(crate) name: &'static str,
    pub(crate) memory: Memory,
    /// How far the memory starts past an aligned address.
    pub(crate) skew_bytes: usize,
    model: MemoryModel,
    cpu_atomics: bool,
}

pub(crate) const ALL: &[Variant] = &[
    Variant::new("allocate", Memory::Allocated),
    Variant::new("shared", Memory::Shared),
    Variant::new("create on the heap", Memory::Heap),
    Variant::new("create on the stack, odd", Memory::Stack).skewed(3),
    Variant::new("create on a static, odd", Memory::Static).skewed(5),
    Variant::new("dynamic", Memory::Attached),
    Variant::new("allocate, separate", Memory::Allocated).separate(),
    Variant::new("create on the heap, odd, separate", Memory::Heap).skewed(1).separate(),
    Variant::new("dynamic, odd, separate", Memory::Attached).skewed(7).separate(),
    Variant::new("allocate, CPU atomics", Memory::Allocated).cpu_atomics(),
    Variant::new("create on the heap, odd, CPU atomics", Memory::Heap).skewed(1).cpu_atomics(),
];

impl Variant {
    const fn new(name: &'static str, memory: Memory) -> Self {
        Self { name, memory, skew_bytes: 0, model: MemoryModel::Unified, cpu_atomics: false }
    }

    const fn skewed(self, skew_bytes: usize) -> Self {
        Self { skew_bytes, ..self }
    }

    const fn separate(self) -> Self {
        Self { model: MemoryModel::Separate, ..self }
    }

    const fn cpu_atomics(self) -> Self {
        Self { cpu_atomics: true, ..self }
    }

    pub(crate) fn hints(&self) -> Hints {
        // In a contiguous one, opening an epoch waits. The cases on shared windows make those.
        let lies_apart = self.memory == Memory::Shared;
        Hints::default().model(self.model).cpu_atomics(self.cpu_atomics).non_contiguous(lies_apart)
    }
}

/// Only an allocated window with no hints.
pub(crate) fn plain(variant: &Variant) -> bool {
    variant.memory == Memory::Allocated && unified(variant)
}

/// For the typed API, whose cases choose their own memory: once in each memory model.
pub(crate) fn both_models(variant: &Variant) -> bool {
    variant.memory == Memory::Allocated && every_flavour(variant)
}

/// Every flavour, in both memory models.
pub(crate) fn every_flavour(variant: &Variant) -> bool {
    !variant.cpu_atomics
}

/// Every flavour, and also with atomics kept from the adapter.
pub(crate) fn every_actor(_: &Variant) -> bool {
    true
}

pub(crate) fn unified(variant: &Variant) -> bool {
    every_flavour(variant) && !separate(variant)
}

pub(crate) fn separate(variant: &Variant) -> bool {
    variant.model == MemoryModel::Separate
}

/// Once on each node, for a case that makes its own windows there.
pub(crate) fn each_node(variant: &Variant) -> bool {
    variant.memory == Memory::Shared
}

pub(crate) fn dynamic(variant: &Variant) -> bool {
    variant.memory == Memory::Attached
}
