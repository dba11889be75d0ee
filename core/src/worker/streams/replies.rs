//! The places in which replies wait to be read.

use std::ptr::NonNull;

use crate::message::envelope::append_padded;
use crate::{Error, Result};

/// A reply's bytes, in a buffer that is used again.
#[derive(Default)]
struct Answer {
    words: Vec<u64>,
    bytes: usize,
}

enum State {
    Awaited,
    /// Its handle has gone, so the place is free once the reply has come.
    Abandoned,
    Done(Result<()>),
}

#[derive(Default)]
pub(crate) struct Replies {
    places: Vec<(State, Answer)>,
    free: Vec<usize>,
    /// How many have yet to come.
    pub(super) awaited: usize,
}

impl Replies {
    #[inline]
    pub(super) fn reserve(&mut self) -> usize {
        self.awaited += 1;
        let place = self.free.pop().unwrap_or_else(|| {
            self.places.push((State::Awaited, Answer::default()));
            self.places.len() - 1
        });
        self.places[place].0 = State::Awaited;
        place
    }

    /// Stores a reply. An error that nobody is left to read comes back.
    #[inline(always)]
    pub(super) fn fill(&mut self, place: usize, reply: Result<&[u8]>) -> Option<Error> {
        self.awaited -= 1;
        let (state, answer) = &mut self.places[place];
        if matches!(state, State::Abandoned) {
            self.free.push(place);
            return reply.err();
        }
        *state = State::Done(reply.map(|bytes| {
            answer.words.clear();
            answer.bytes = bytes.len();
            append_padded(&mut answer.words, bytes);
        }));
        None
    }

    #[inline]
    pub(crate) fn has_come(&self, place: usize) -> bool {
        matches!(self.places[place].0, State::Done(_))
    }

    /// A reply that has come. Its bytes stay where they are until its place is released.
    #[inline(always)]
    pub(crate) fn take(&mut self, place: usize) -> Option<Result<NonNull<[u8]>>> {
        let (State::Done(outcome), answer) = &mut self.places[place] else { return None };
        let bytes = &bytemuck::cast_slice(&answer.words)[..answer.bytes];
        Some(std::mem::replace(outcome, Ok(())).map(|()| bytes.into()))
    }

    /// Gives up a place. An unread error comes back.
    #[inline(always)]
    pub(crate) fn release(&mut self, place: usize) -> Option<Error> {
        let (state, _) = &mut self.places[place];
        let State::Done(outcome) = std::mem::replace(state, State::Abandoned) else { return None };
        self.free.push(place);
        outcome.err()
    }
}
