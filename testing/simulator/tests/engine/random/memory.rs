//! What lies where in each rank's part of the window, and looking at it behind the library's back.

use std::cell::Cell;
use std::ops::Range;

use farside::raw::Element;

/// Each origin has so many slots at each target, of rising size. Every write to one raises its
/// *version*, which all its bytes hold.
pub(crate) const SLOTS: usize = 4;
pub(crate) type Versions = [u8; SLOTS];

/// A word that only the holder of the exclusive lock changes.
pub(crate) const GUARDED: usize = 0;
/// The offsets of the rows that all origins update at once. The last is not aligned.
pub(crate) const ROWS: [(usize, Element); 3] =
    [(8, Element::U64), (40, Element::U32), (60, Element::U64)];
pub(crate) const ROW_ELEMENTS: usize = 4;
/// So many of a row's first elements take any atomic that fetches. The rest take only sums.
pub(crate) const MIXED_ELEMENTS: usize = 2;
const COMMON_BYTES: usize = 96;
/// The types of the cells that an origin has to itself at each target.
pub(crate) const CELLS: [Element; 2] = [Element::U64, Element::U32];
/// The window ends in so many bytes that only refused calls name.
pub(crate) const CANARY_BYTES: usize = 16;

pub(crate) struct Memory {
    slot_bytes: [usize; SLOTS],
    bases: Vec<Cell<*mut u8>>,
    /// For windows over the program's own memory.
    brought: Vec<Vec<Cell<u64>>>,
}

impl Memory {
    pub(crate) fn new(ranks: usize, large_bytes: usize) -> Self {
        let bases = vec![Cell::new(std::ptr::null_mut()); ranks];
        let memory = Self { slot_bytes: [8, 56, 304, large_bytes], bases, brought: Vec::new() };
        Self { brought: vec![vec![Cell::new(0); memory.bytes() / 8]; ranks], ..memory }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.canary() + CANARY_BYTES
    }

    pub(crate) fn canary(&self) -> usize {
        self.signal(self.bases.len())
    }

    /// The word in which `origin` signals. Its cells and slots follow.
    pub(crate) fn signal(&self, origin: usize) -> usize {
        COMMON_BYTES + origin * (8 + 8 * CELLS.len() + self.slot_bytes.iter().sum::<usize>())
    }

    pub(crate) fn cell(&self, origin: usize, cell: usize) -> usize {
        self.signal(origin) + 8 + 8 * cell
    }

    pub(crate) fn slot(&self, origin: usize, slot: usize) -> Range<usize> {
        let start = self.cell(origin, CELLS.len()) + self.slot_bytes[..slot].iter().sum::<usize>();
        start..start + self.slot_bytes[slot]
    }

    pub(crate) fn brought(&self, rank: usize) -> *mut u8 {
        self.brought[rank].as_ptr().cast_mut().cast()
    }

    pub(crate) fn base(&self, rank: usize) -> *mut u8 {
        self.bases[rank].get()
    }

    /// # Safety
    /// `base` must be valid for [`bytes`](Self::bytes) whenever anyone peeks at it.
    pub(crate) unsafe fn set_base(&self, rank: usize, base: *mut u8) {
        self.bases[rank].set(base);
    }

    /// Shows `look` what a load would see now. It must not call the library.
    pub(crate) fn peek<T>(
        &self,
        rank: usize,
        bytes: Range<usize>,
        look: impl FnOnce(&[u8]) -> T,
    ) -> T {
        assert!(bytes.end <= self.bytes() && !self.base(rank).is_null());
        // SAFETY: the bytes lie in the window, and no rank or network runs meanwhile.
        look(unsafe { std::slice::from_raw_parts(self.base(rank).add(bytes.start), bytes.len()) })
    }

    pub(crate) fn value(&self, rank: usize, offset: usize, element: Element) -> u64 {
        self.peek(rank, offset..offset + element.bytes(), number)
    }

    /// The oldest and the newest version among a slot's bytes.
    pub(crate) fn versions(&self, target: usize, origin: usize, slot: usize) -> (u8, u8) {
        self.peek(target, self.slot(origin, slot), |bytes| {
            if bytes[1..] == bytes[..bytes.len() - 1] {
                return (bytes[0], bytes[0]);
            }
            bytes.iter().fold((u8::MAX, 0), |(old, new), &byte| (old.min(byte), new.max(byte)))
        })
    }

    /// Whether all of `origin`'s slots have reached these versions.
    pub(crate) fn shows(&self, target: usize, origin: usize, versions: &Versions) -> bool {
        let shows = |slot| self.versions(target, origin, slot).0 >= versions[slot];
        (0..SLOTS).all(|slot| versions[slot] == 0 || shows(slot))
    }
}

/// The value of an element of up to 8 bytes.
pub(crate) fn number(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}
