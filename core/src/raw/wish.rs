//! What each rank asks of a new window, and the hints that follow from all they ask.

use serde::{Deserialize, Serialize};

use super::make::check_alignment;
use crate::engine::{Block, BlockOffset};
use crate::error::error;
use crate::site::Card;
use crate::{Flavour, Group, Hints, MemoryModel, Result};

/// What a rank asks for.
#[derive(Serialize, Deserialize)]
pub(super) struct Wish {
    pub(super) bytes: usize,
    pub(super) unit_bytes: u32,
    pub(super) block: BlockOffset,
    alignment: usize,
    is_separate: bool,
    pub(super) no_locks: bool,
    same_size: bool,
    same_unit: bool,
    non_contiguous: bool,
    cpu_atomics: bool,
    is_typed: bool,
    /// For the handles of a dynamic window, from its first rank.
    pub(super) key: Option<[u8; 16]>,
    pub(super) has_neighbours: bool,
    /// If its memory depends on no other rank's wish.
    pub(super) card: Option<Card>,
}

impl Wish {
    pub(super) fn new(
        group: &Group,
        flavour: Flavour,
        bytes: usize,
        unit_bytes: usize,
        hints: &Hints,
    ) -> Result<(Block, Self)> {
        let Hints {
            alignment,
            model,
            no_locks,
            same_size,
            same_unit,
            non_contiguous,
            cpu_atomics,
            is_typed,
            ..
        } = *hints;
        let Ok(unit_bytes @ 1..) = u32::try_from(unit_bytes) else {
            return Err(error!(
                Argument,
                "the displacement unit is {unit_bytes}; use 1 to 2^32 - 1"
            ));
        };
        check_alignment(alignment)?;
        let mut key = (flavour == Flavour::Dynamic && group.rank() == 0).then_some([0; 16]);
        if let Some(key) = &mut key {
            getrandom::fill(key).map_err(|cause| error!(System, "no random numbers: {cause}"))?;
        }
        let block = Block::allocate(group.engine(), group.size())?;
        let wish = Self {
            bytes,
            unit_bytes,
            block: block.offset(),
            alignment,
            is_separate: model == MemoryModel::Separate,
            no_locks,
            same_size,
            same_unit,
            non_contiguous,
            cpu_atomics,
            is_typed,
            key,
            has_neighbours: group.neighbours().len() > 1,
            card: None,
        };
        Ok((block, wish))
    }

    /// Whether memory that was allocated to this wish is sure to have that alignment.
    pub(super) fn gives(&self, alignment: usize) -> bool {
        const SMALLEST_PAGE_BYTES: usize = 4096;
        alignment <= self.alignment.max(SMALLEST_PAGE_BYTES)
    }
}

/// The hints in force. Every rank sees the same wishes, and so refuses alike.
pub(super) fn settle_hints(
    own: &Hints,
    wishes: &[Wish],
    flavour: Flavour,
    spans_nodes: bool,
) -> Result<Hints> {
    let any = |is_so: &dyn Fn(&Wish) -> bool| wishes.iter().any(is_so);
    let first = &wishes[0];
    if any(&|wish| wish.is_separate != first.is_separate) {
        return Err(error!(Mismatch, "the ranks ask for different memory models; use the same"));
    }
    // A typed rank's slices rely on rules that only the typed API makes its peers keep.
    if any(&|wish| wish.is_typed != first.is_typed) {
        return Err(error!(
            Mismatch,
            "some ranks make a raw window and some a typed one; use one API"
        ));
    }
    if any(&|wish| wish.same_size) && any(&|wish| wish.bytes != first.bytes) {
        return Err(error!(Argument, "the ranks' sizes differ; drop the same_size hint"));
    }
    if any(&|wish| wish.same_unit) && any(&|wish| wish.unit_bytes != first.unit_bytes) {
        return Err(error!(
            Argument,
            "the ranks' displacement units differ; drop the same_unit hint"
        ));
    }
    if flavour == Flavour::Shared && spans_nodes {
        return Err(error!(Argument, "a shared window cannot span nodes; use split_by_node first"));
    }
    if flavour == Flavour::Shared && first.is_separate {
        return Err(error!(Argument, "a shared window has only one copy; use the unified model"));
    }
    Ok(Hints {
        alignment: wishes.iter().map(|wish| wish.alignment).fold(16, usize::max),
        non_contiguous: !any(&|wish| !wish.non_contiguous),
        cpu_atomics: any(&|wish| wish.cpu_atomics),
        is_typed: false,
        ..own.clone()
    })
}
