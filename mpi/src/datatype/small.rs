//! The plain types of which some copies fill a word, as the fast paths look them up.

use std::ffi::c_int;
use std::sync::atomic::{AtomicPtr, Ordering};

use farside::raw::Element;

use super::Plain;
use crate::handle_cache::{SLOTS, free_key, slot_of};
use crate::host::Handle;

pub(crate) struct Small {
    key: usize,
    pub(crate) per_word: c_int,
    /// `U64` for an integer that fills the word alone, and `F64` for such a real.
    pub(crate) number: Option<Element>,
}

static FREE: [Small; 2] = [Small::free(0), Small::free(1)];

/// Like a [`HandleCache`](crate::handle_cache::HandleCache). Since no entry is ever freed or
/// changed, each can hold its own key, which saves a load.
static CACHE: [AtomicPtr<Small>; SLOTS] = {
    let mut slots = [const { AtomicPtr::new((&raw const FREE[1]).cast_mut()) }; SLOTS];
    slots[0] = AtomicPtr::new((&raw const FREE[0]).cast_mut());
    slots
};

impl Small {
    const fn free(slot: usize) -> Self {
        Self { key: free_key(slot), per_word: 0, number: None }
    }

    /// The type, if it is small and has been met before.
    #[inline(always)]
    pub(crate) fn of<const IS_INT: bool>(handle: Handle) -> Option<&'static Self> {
        // Acquire pairs with the Release in `offer`.
        // SAFETY: a slot always leads to an entry that stays.
        let small = unsafe { &*CACHE[slot_of(handle)].load(Ordering::Acquire) };
        handle.is::<IS_INT>(Handle::of_key(small.key)).then_some(small)
    }

    pub(super) fn offer(handle: Handle, &Plain { bytes, basic }: &Plain) {
        let number = match basic.element {
            Element::I64 | Element::U64 if basic.is_integer() => Some(Element::U64),
            element => (element == Element::F64).then_some(element),
        };
        if let 1 | 2 | 4 | 8 = bytes {
            let small = Self { key: handle.key(), per_word: 8 / bytes as c_int, number };
            // Release pairs with the Acquire load in `of`.
            CACHE[slot_of(handle)].store(Box::leak(Box::new(small)), Ordering::Release);
        }
    }
}
