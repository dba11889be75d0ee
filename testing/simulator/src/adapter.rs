//! What lies between a target's adapter and its memory: writes that are not visible yet, and
//! atomics that have read their word but not written it.

use std::ptr::with_exposed_provenance_mut;

use crate::network::{Message, State};
use crate::operation::{Action, Operation};

/// A write that has been acknowledged, and that nobody can see yet.
pub(super) struct Hidden {
    write: Operation,
    drains_at: u64,
}

impl State {
    /// Takes in a write's data, to be stored later.
    ///
    /// # Safety
    /// The origin's buffer must still be lent.
    pub(super) unsafe fn hide(&mut self, port: usize, write: &Operation) {
        let mut data = vec![0; write.action.bytes()];
        // SAFETY: there is room, and the caller vouches for the buffer.
        unsafe { write.action.apply(data.as_mut_ptr()) };
        let drains_at = self.tick + self.random.u64(1..=self.conditions.delay_ticks_worst());
        let hidden = &mut self.ports[port].hidden;
        let write = Operation { action: Action::WriteInline(data), ..*write };
        hidden.push(Hidden { write, drains_at });
    }

    /// Stores the hidden writes whose time has come.
    pub(super) fn drain(&mut self) {
        let tick = self.tick;
        (0..self.ranks).for_each(|port| self.reveal(port, |hidden| hidden.drains_at <= tick));
    }

    /// Stores all that `origin` has written, and nothing of any other endpoint's.
    pub(super) fn push_through(&mut self, port: usize, origin: usize) {
        self.reveal(port, |hidden| hidden.write.origin == origin);
    }

    fn reveal(&mut self, port: usize, is_due: impl Fn(&Hidden) -> bool) {
        let mut hidden = std::mem::take(&mut self.ports[port].hidden);
        for Hidden { write, .. } in hidden.extract_if(.., |hidden| is_due(hidden)) {
            // SAFETY: the bytes are registered, and the write owns its data.
            unsafe { write.action.apply(self.locate(port, &write)) };
        }
        self.ports[port].hidden = hidden;
    }

    /// Has the atomics of the next tick read their words now, before the ranks' turns.
    pub(super) fn begin_atomics(&mut self) {
        let read = |word: usize| {
            // SAFETY: the word is registered.
            (word, unsafe { with_exposed_provenance_mut::<u64>(word).read_unaligned() })
        };
        self.latched = self.atomics_at(self.tick + 1).map(read).collect();
    }

    /// Has them go on from what they read, which undoes what a processor has stored since. The
    /// adapter's own operations still see each other.
    pub(super) fn resume_atomics(&mut self) {
        for word in self.atomics_at(self.tick) {
            if let Some(&(_, value)) = self.latched.iter().find(|latched| latched.0 == word) {
                // SAFETY: the word is registered.
                unsafe { with_exposed_provenance_mut::<u64>(word).write_unaligned(value) };
            }
        }
    }

    /// The addresses of the words that atomics will update in that tick.
    fn atomics_at(&self, tick: u64) -> impl Iterator<Item = usize> {
        self.under_way.get(&tick).into_iter().flatten().filter_map(|(port, message)| {
            let Message::Operation(operation) = message else { return None };
            let is_live = !self.ports[*port].is_aborted && !self.ports[operation.origin].is_aborted;
            let is_atomic = matches!(operation.action, Action::Atomic(..));
            (is_live && is_atomic).then(|| self.locate(*port, operation).addr())
        })
    }
}
